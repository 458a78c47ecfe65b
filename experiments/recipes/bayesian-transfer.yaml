description: DenseNet201 as a frozen feature extractor under two hidden layers (the Bayesian transfer paper)
# The values are those that the paper's search found (its Table 4); the space is tuning/bayesian-transfer.yaml.
# It draws new views in every epoch, and names rotation, flipping, cropping and translation but no ranges.
# The ranges are ours, with zoom for cropping. `--set augment.views=1` lets the features be cached.
augment: {views: fresh, flip: true, rotation: 10, shift: 0.1, zoom: 0.1}
branches:
  - backbone: densenet201 # it does not say how the last map becomes a vector; we average it
head: {layers: 2, units: 128, activation: elu}
stages:
  - trainable: head
    optimizer: adam
    learning_rate: 1.0e-5
    batch_size: 32
    epochs: 75
    monitor: accuracy
    patience: 5
space: bayesian-transfer
search: held-out
oracle: keras-tuner

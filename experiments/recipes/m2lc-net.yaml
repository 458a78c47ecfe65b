description: ResNet18 with CBAM on a fundus image and on an OCT scan, then a class-balanced stage (M2LC-Net)
augment:
  views: fresh
  probability: 0.5
  rotation: 30 # the paper's 0 to 30 degrees, taken in either direction
  brightness: 0.5 # factors of 0.5 to 1.5
  contrast: 0.5
  sharpness: 0.5
  colour: 0.5
# The paper does not say how its ResNets start; ours start from ImageNet. Its fundus images are infrared.
branches:
  - {backbone: resnet18, modality: fundus, attention: cbam, projection: 512}
  - {backbone: resnet18, modality: oct, attention: cbam, projection: 512}
stages:
  - trainable: all
    batch_norm: train
    optimizer: sgd
    learning_rate: 0.01
    momentum: 0.9
    batch_size: 32
    epochs: 200
    schedule: {kind: step, epochs: 20, factor: 0.1}
  # Only the dense layers, to epoch 300. The schedule starts again: it would otherwise be at 1e-12 by now.
  # The class weights are (1 - beta) / (1 - beta^n), scaled to sum to the number of classes.
  - trainable: head
    loss: {beta: 0.9999, gamma: 2}
    optimizer: sgd
    learning_rate: 0.01
    momentum: 0.9
    batch_size: 32
    epochs: 100
    schedule: {kind: step, epochs: 20, factor: 0.1}

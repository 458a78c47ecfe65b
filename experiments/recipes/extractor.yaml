description: What `tune` searches around; the default on a frozen DenseNet201, and then a hidden layer
extends: default
branches.0.backbone: densenet201
head: {layers: 1, units: 64, activation: relu, dropout: 0.3}
search: cross-validated
# Cross-validation trains the hidden layer beside the probe, for all its epochs.
# In `train` and a held-out search it learns a correction to the probe, and stops early.
stages:
  - {solver: probe, balance: true}
  - {optimizer: adam, learning_rate: 1.0e-3, momentum: 0.9, balance: true, epochs: 20, patience: 3, min_gain: 0.002}

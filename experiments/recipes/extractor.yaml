description: What `tune` searches around; the default on a frozen DenseNet201, and then a hidden layer
extends: default
branches.0.backbone: densenet201
head: {layers: 1, units: 64, activation: relu, dropout: 0.3}
# The hidden layer learns a correction to the probe, so that a search never ends worse than that on validation.
stages:
  - {solver: probe, balance: true}
  - {optimizer: adam, learning_rate: 3.0e-4, momentum: 0.9, balance: true, epochs: 20, patience: 3, min_gain: 0.002}

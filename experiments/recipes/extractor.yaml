description: What `tune` searches around; the default's preparation and pooling on a frozen DenseNet201, one hidden layer
extends: default
branches.0.backbone: densenet201
head: {layers: 1, units: 64, activation: relu, dropout: 0.3}
stages:
  - {optimizer: adam, learning_rate: 3.0e-4, momentum: 0.9, balance: true, epochs: 20, patience: 3, min_gain: 0.002}

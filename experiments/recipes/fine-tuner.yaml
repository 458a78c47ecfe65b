description: What `finetune` runs; the default's probe on DenseNet201, then the backbone's top with BatchNorm frozen
extends: default
branches.0.backbone: densenet201
space: finetune
stages:
  - {solver: probe, balance: true}
  - trainable: top
    optimizer: adam
    learning_rate: 1.0e-5
    momentum: 0.9
    balance: true
    epochs: 10
    patience: 2
    min_gain: 0.002

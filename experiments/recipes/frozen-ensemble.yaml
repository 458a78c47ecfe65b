description: Frozen ResNet18, DenseNet121 and InceptionV3 under one small head (the frozen ensemble paper)
# The paper has no augmentation.
branches:
  - backbone: resnet18
  - backbone: densenet121
  - {backbone: inceptionv3, size: 224}
head:
  layers: 1
  units: 1024 # not stated, but it gives the paper's 3.677 M trainable parameters
  batch_norm: true
  activation: relu
  dropout: 0.5 # not stated; the default of PyTorch, which the paper uses
stages:
  - trainable: head
    optimizer: adam
    learning_rate: 1.0e-4
    batch_size: 32 # not stated
    epochs: 50

description: Two small residual networks at 224 and 448 px, from scratch (MS-SRN)
# The paper's data is multi-label. The data decides: 0/1 columns give sigmoids, one label an image a softmax.
# It rotates and flips both ways, and gives no angle; 15 degrees is ours.
augment: {views: fresh, flip: true, flip_vertical: true, rotation: 15}
# Multi-scale learning is one unshared branch a size, around any backbone.
# The SRN's stem strides by 2 with no pooling after it: 1.13 G multiply-accumulates at 224 px, the paper 1.17 G.
branches:
  - {backbone: srn12, size: 224}
  - {backbone: srn12, size: 448}
stages:
  - trainable: all
    batch_norm: train
    optimizer: sgd
    learning_rate: 0.003
    momentum: 0.9
    l2: 5.0e-5 # PyTorch's weight decay of 1e-4 is the gradient of half that times the sum of squares
    batch_size: 64
    epochs: 200
phantoms: findings

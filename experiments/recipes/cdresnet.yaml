description: ResNet101V2 on one channel at 299 px, all of it trained (CDResNet101-V2)
# The paper's shear of 0.2 is in degrees, as in the Keras generator whose argument names it uses.
augment: {views: fresh, flip: true, rotation: 20, shift: 0.2, shear: 0.2, zoom: 0.2}
branches:
  - backbone: resnet101v2
    size: 299
    single_channel: true # starts from ImageNet, with the first kernel summed over its channels
    normalization: unit # the paper's pixels / 255, in place of the weights' own -1..1
stages:
  - trainable: all
    batch_norm: train
    optimizer: adam
    learning_rate: 1.0e-4 # its text gives both 1e-3 and 1e-5; this is the best of its ablation
    # It does not say on which kernels. On all of ResNet50's, the loss would start at 10,000; the paper's starts at 25.
    l2: 0.01
    l2_on: head
    batch_size: 32
    epochs: 20
    schedule: {kind: plateau, epochs: 5, factor: 0.1, floor: 1.0e-7}

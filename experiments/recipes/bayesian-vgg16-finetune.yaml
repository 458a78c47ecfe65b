extends: bayesian-transfer
description: VGG16 with its top retrained, with the Bayesian transfer paper's tuned values
# The paper retrains "a few top layers". Here they are block 5.
branches.0.backbone: vgg16
head: {layers: 2, units: 512, activation: tanh}
stages.0: {trainable: top, optimizer: adam, learning_rate: 1.0e-4}

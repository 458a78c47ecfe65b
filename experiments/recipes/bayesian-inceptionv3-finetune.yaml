extends: bayesian-transfer
description: InceptionV3 with its top retrained, with the Bayesian transfer paper's tuned values
# The paper retrains "a few top layers". Here they are the last mixed block.
# BatchNorm stays frozen.
branches.0.backbone: inceptionv3
head: {layers: 1, units: 512, activation: relu}
stages.0: {trainable: top, optimizer: rmsprop, learning_rate: 1.0e-4}

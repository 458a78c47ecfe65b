extends: bayesian-transfer
description: DenseNet201 with its top retrained, with the Bayesian transfer paper's tuned values
# The paper retrains "a few top layers". Here they are the last six dense layers, 1.6 M parameters as in the paper.
# BatchNorm stays frozen.
head: {layers: 2, units: 128, activation: relu}
stages.0: {trainable: top, optimizer: adam, learning_rate: 1.0e-5}

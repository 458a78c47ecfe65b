extends: bayesian-transfer
description: Xception with its top retrained, with the Bayesian transfer paper's tuned values
# The paper retrains "a few top layers". Here they are the exit flow.
# BatchNorm stays frozen.
branches.0.backbone: xception
head.layers: 0 # so the activation and the neurons in its Table 4 have no effect
stages.0: {trainable: top, optimizer: adam, learning_rate: 1.0e-4}

extends: bayesian-transfer
description: InceptionV3 as a frozen feature extractor, with the Bayesian transfer paper's tuned values
branches.0.backbone: inceptionv3
head: {layers: 1, units: 64, activation: tanh}
stages.0: {trainable: head, optimizer: rmsprop, learning_rate: 1.0e-5}

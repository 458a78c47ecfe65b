extends: bayesian-transfer
description: VGG16 as a frozen feature extractor, with the Bayesian transfer paper's tuned values
branches.0.backbone: vgg16
head: {layers: 2, units: 256, activation: tanh}
stages.0: {trainable: head, optimizer: adam, learning_rate: 1.0e-4}

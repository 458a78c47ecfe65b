extends: bayesian-transfer
description: Xception as a frozen feature extractor, with the Bayesian transfer paper's tuned values
branches.0.backbone: xception
head.layers: 0 # so the activation and the neurons in its Table 4 have no effect
stages.0: {trainable: head, optimizer: adam, learning_rate: 1.0e-3}

description: The space of the Bayesian transfer paper, starting from its values for the DenseNet201 extractor
settings:
  stages.last.optimizer: [adam, rmsprop, sgd, adadelta]
  stages.last.learning_rate: [1.0e-5, 1.0e-3, 1.0e-4, 1.0e-6]
  head.activation: [elu, relu, tanh, leaky_relu]
  head.units: [128, 64, 256, 512, 1024] # the paper's "56" is a misprint of 256
  stages.last.batch_size: [32, 64, 128]

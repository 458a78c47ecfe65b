description: A head, and the stage that trains the backbone's top with it
settings:
  stages.last.optimizer: [adam, rmsprop, sgd]
  stages.last.learning_rate: [3.0e-6, 1.0e-5, 3.0e-5, 1.0e-4]
  head.activation: [relu, elu, tanh, leaky_relu]
  head.units: [32, 64, 128, 256]
  stages.last.batch_size: [16, 32, 64]

description: A head on frozen features
settings:
  stages.last.optimizer: [adam, rmsprop, sgd]
  stages.last.learning_rate: [3.0e-5, 1.0e-4, 3.0e-4, 1.0e-3, 3.0e-3]
  head.activation: [relu, elu, tanh, leaky_relu]
  head.units: [32, 64, 128, 256]
  stages.last.batch_size: [32, 64, 128]

description: What `tune` searches on a frozen backbone; the head, the probe's penalty and the pooling
settings:
  stages.last.optimizer: [adam, rmsprop, sgd]
  stages.last.learning_rate: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2, 3.0e-2]
  head.activation: [relu, elu, tanh, leaky_relu]
  head.units: [32, 64, 128]
  stages.last.batch_size: [32, 64, 128]
  stages.0.penalty: [0.3, 0.1, 1.0, 3.0, 10.0]
  branches.0.pooling.depths: [3, 2]
  branches.0.pooling.max_depths: [1, 0]

description: CDResNet101-V2 with each optimizer and learning rate of its paper
metric: mean_one_vs_rest_accuracy
published_on: OCT-C8, with its given split
vary: {setting: stages.0.learning_rate, values: [1.0e-3, 1.0e-4, 1.0e-5, 1.0e-6]}
rows:
  - {name: adam, recipe: cdresnet, published: [0.7811, 0.9928, 0.9925, 0.9783]}
  - {name: sgd, recipe: cdresnet, settings: {stages.0.optimizer: sgd}, published: [0.991, 0.983, 0.9312, 0.8063]}
  - name: rmsprop
    recipe: cdresnet
    settings: {stages.0.optimizer: rmsprop}
    published: [0.9274, 0.9924, 0.9924, 0.9804]

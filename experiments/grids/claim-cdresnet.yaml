description: CDResNet101-V2's claim, that it beats ResNet50; both from scratch, at 32 x 96
seeds: [0]
settings:
  branches.0.weights: none
  branches.0.size: [32, 96]
  augment.views: 2
  # From scratch, at the paper's rate and with fresh views, ResNet50 has only 81% on validation data after nine epochs.
  stages.0.learning_rate: 4.0e-4
  stages.0.schedule: {kind: cosine, warmup: 0.1}
  stages.0.epochs: 10
external: {other_patients: true}
rows:
  - {name: resnet50, recipe: cdresnet, settings: {branches.0.backbone: resnet50}}
  - {name: resnet101v2, recipe: cdresnet}

description: CDResNet101-V2's claim, that it beats ResNet50; both from scratch, at 32 x 96
seeds: [0]
settings: {branches.0.weights: none, branches.0.size: [32, 96], stages.0.epochs: 20, stages.0.patience: 6}
external: {other_patients: true}
rows:
  - {name: resnet50, recipe: cdresnet, settings: {branches.0.backbone: resnet50}}
  - {name: resnet101v2, recipe: cdresnet}

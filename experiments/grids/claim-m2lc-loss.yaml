description: M2LC-Net's claim, that its loss finds more of the rare classes; on scans with few of DME and DRUSEN
metric: balanced_accuracy
further_metrics: [classes.DME.sensitivity, classes.DRUSEN.sensitivity]
settings:
  branches: [{backbone: resnet18, size: 64, attention: cbam, projection: 512}]
  augment.views: 8
  stages.0.epochs: 30
  stages.1.epochs: 40
  split.method: given
rows:
  - {name: cross-entropy, recipe: m2lc-net, settings: {stages.1.loss: {beta: 0, gamma: 0}}}
  - {name: class-balanced focal, recipe: m2lc-net}

description: The default recipe with each of its parts taken away, at 20 labels a class
seeds: [0, 1, 2]
settings: {split.method: third, split.shots: 20}
rows:
  - {name: default, recipe: default}
  - {name: fill kept, recipe: default, settings: {prepare: [flatten, crop, normalize]}}
  - {name: not flattened, recipe: default, settings: {prepare: [remove-fill, crop, normalize]}}
  - {name: not cropped, recipe: default, settings: {prepare: [remove-fill, flatten, normalize]}}
  - {name: not normalized, recipe: default, settings: {prepare: [remove-fill, flatten, crop]}}
  - {name: square input, recipe: default, settings: {branches.0.size: 224}}
  - {name: one depth, recipe: default, settings: {branches.0.pooling.depths: 1}}
  - {name: one band, recipe: default, settings: {branches.0.pooling.bands: 1}}
  - {name: whole width, recipe: default, settings: {branches.0.pooling.centre: 1}}
  - {name: no maximum, recipe: default, settings: {branches.0.pooling.max_depths: 0}}
  - {name: no root, recipe: default, settings: {branches.0.pooling.root: false}}
  - {name: gradient descent for the probe, recipe: default, settings: {stages.0: {solver: gradient, patience: 5}}}
external:
  map: {CNV: no DME, DRUSEN: no DME, NORMAL: no DME}
  metric: classes.DME.auroc
  third: true

description: The default recipe against the frozen ensemble by number of labels, and at a second hospital
seeds: [0, 1, 2, 3, 4]
settings: {split.method: third}
vary: {setting: split.shots, values: [5, 20, 50, null]}
rows:
  - {name: frozen-ensemble, recipe: frozen-ensemble}
  - {name: default, recipe: default}
# With --external: Kermany's classes against the DME grades of the oct-and-fundus data set.
external:
  map: {CNV: no DME, DRUSEN: no DME, NORMAL: no DME}
  metric: classes.DME.auroc
  third: true

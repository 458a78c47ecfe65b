description: The frozen ensemble's claim, that three backbones beat each one; all frozen, under the same head
settings: {split.method: third, split.train_shots: 20}
rows:
  - {name: all three, recipe: frozen-ensemble}
  - {name: resnet18, recipe: frozen-ensemble, settings: {branches: [{backbone: resnet18}]}}
  - {name: densenet121, recipe: frozen-ensemble, settings: {branches: [{backbone: densenet121}]}}
  - {name: inceptionv3, recipe: frozen-ensemble, settings: {branches: [{backbone: inceptionv3, size: 224}]}}

description: The frozen ensemble against each pair of its backbones and each alone, with few training images
published_on: a sample of 10,000 Kermany scans, split by image
vary: {setting: split.train_shots, values: [20, 30, 50, 125]} # the last is the paper's 500 images of four classes
rows:
  - {name: all three, recipe: frozen-ensemble, published: [0.8131, 0.8584, 0.8807, 0.9206]}
  - name: resnet18 + densenet121
    recipe: frozen-ensemble
    settings: {branches: [&resnet {backbone: resnet18}, &densenet {backbone: densenet121}]}
    published: [0.7916, 0.8402, 0.8563, 0.9021]
  - name: resnet18 + inceptionv3
    recipe: frozen-ensemble
    settings: {branches: [*resnet, &inception {backbone: inceptionv3, size: 224}]}
    published: [0.7799, 0.8089, 0.8601, 0.8915]
  - name: densenet121 + inceptionv3
    recipe: frozen-ensemble
    settings: {branches: [*densenet, *inception]}
    published: [0.7769, 0.8242, 0.8550, 0.8931]
  # By their parameter counts, the paper's single backbones are trained whole, under a plain classifier.
  - name: resnet18
    recipe: frozen-ensemble
    settings:
      branches: [*resnet]
      head: &plain {layers: 0, dropout: 0}
      stages.0: &whole {trainable: all, batch_norm: train}
    published: [0.7370, 0.7562, 0.8218, 0.8502]
  - name: densenet121
    recipe: frozen-ensemble
    settings: {branches: [*densenet], head: *plain, stages.0: *whole}
    published: [0.7334, 0.7923, 0.8193, 0.8525]
  - name: inceptionv3
    recipe: frozen-ensemble
    settings: {branches: [*inception], head: *plain, stages.0: *whole}
    published: [0.6859, 0.7308, 0.7603, 0.8283]

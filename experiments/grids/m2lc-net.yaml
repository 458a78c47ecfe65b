description: M2LC-Net against each modality alone, and without its attention or its balanced loss
metric: kappa # for the rare classes, `octkeras compare --metric classes.NAME.sensitivity` on the runs
published_on: its private data of 12 classes
rows:
  - {name: both, recipe: m2lc-net, published: 0.868}
  - name: oct alone
    recipe: m2lc-net
    settings: {branches: [{backbone: resnet18, modality: oct, attention: cbam, projection: 512}]}
    published: 0.793
  - name: fundus alone
    recipe: m2lc-net
    settings: {branches: [{backbone: resnet18, modality: fundus, attention: cbam, projection: 512}]}
    published: 0.774
  - {name: no cbam, recipe: m2lc-net, settings: {branches.all.attention: none}}
  - {name: no balanced loss, recipe: m2lc-net, settings: {stages.1.loss: {beta: 0, gamma: 0}}}
  - name: neither
    recipe: m2lc-net
    settings: {branches.all.attention: none, stages.1.loss: {beta: 0, gamma: 0}}
    published: 0.841
  - {name: resnet34 from scratch, recipe: m2lc-net, settings: {branches.all.backbone: resnet34}}

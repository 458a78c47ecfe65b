description: M2LC-Net's claim, that scan and photograph together beat each alone; at 128 px
metric: kappa
# After 60 epochs its schedule is at a thousandth of the first rate.
settings: {stages.0.epochs: 60, stages.1.epochs: 40, split.test: 0.3}
rows:
  - name: both
    recipe: m2lc-net
    settings:
      branches:
        - &fundus {backbone: resnet18, size: 128, modality: fundus, attention: cbam, projection: 512}
        - &oct {backbone: resnet18, size: 128, modality: oct, attention: cbam, projection: 512}
  - {name: oct alone, recipe: m2lc-net, settings: {branches: [*oct]}}
  - {name: fundus alone, recipe: m2lc-net, settings: {branches: [*fundus]}}

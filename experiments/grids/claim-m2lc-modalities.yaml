description: M2LC-Net's claim, that scan and photograph together beat each alone; at 64 px
metric: kappa
seeds: [0]
# After 20 epochs its schedule is at a tenth of the first rate.
settings: {augment.views: 8, stages.0.epochs: 30, stages.1.epochs: 40, split.test: 0.3}
rows:
  - name: both
    recipe: m2lc-net
    settings:
      branches:
        - &fundus {backbone: resnet18, size: 64, modality: fundus, attention: cbam, projection: 512}
        - &oct {backbone: resnet18, size: 64, modality: oct, attention: cbam, projection: 512}
  - {name: oct alone, recipe: m2lc-net, settings: {branches: [*oct]}}
  - {name: fundus alone, recipe: m2lc-net, settings: {branches: [*fundus]}}

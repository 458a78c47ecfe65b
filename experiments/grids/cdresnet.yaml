description: CDResNet101-V2 against its paper's five baselines
metric: mean_one_vs_rest_accuracy # what the paper calls accuracy; `octkeras compare` on the runs gives top-1
published_on: Kermany's OCT2017, with its given split
rows:
  - {name: resnet101v2, recipe: cdresnet, published: 0.9990}
  - {name: mobilenetv2, recipe: cdresnet, settings: {branches.0.backbone: mobilenetv2}, published: 0.9969}
  - {name: efficientnetb0, recipe: cdresnet, settings: {branches.0.backbone: efficientnetb0}, published: 0.9959}
  - {name: efficientnetb3, recipe: cdresnet, settings: {branches.0.backbone: efficientnetb3}, published: 0.9685}
  - {name: nasnetmobile, recipe: cdresnet, settings: {branches.0.backbone: nasnetmobile}, published: 0.9948}
  - {name: resnet50, recipe: cdresnet, settings: {branches.0.backbone: resnet50}, published: 0.9954}

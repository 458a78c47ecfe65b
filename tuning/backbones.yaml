description: The backbones that plain `tune` also chooses among
settings:
  branches.0.backbone: # after the default's own, each gets one trial in this order: the cheapest first
    - efficientnetb0
    - resnet18

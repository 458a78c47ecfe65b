description: The backbones that plain `tune` also tries. Networks of other kinds make other mistakes, so their mean gains
settings:
  branches.0.backbone: # after the default's own, each gets one trial in this order: the cheapest first
    - densenet121
    - convnext-tiny
    - dinov2-small

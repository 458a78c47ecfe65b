description: What `finetune` runs; the default's probe, then the backbone trains, and the probe is fitted again
extends: default
space: finetune
search: held-out
stages:
  - {solver: probe, balance: true}
  - trainable: top # `finetune` makes it `all` where the time allows
    optimizer: adam
    learning_rate: 3.0e-4
    weight_scale: 0.07 # so ResNet18 learns at 1e-3 and DenseNet121 at 1e-4; at a third of that, both gain less
    layer_decay: 0.3
    schedule: {kind: cosine, warmup: 0.1}
    momentum: 0.9
    smoothing: 0.1
    average: 0.3
    balance: true
    batch_size: 16
    epochs: 10
    refit: true
    augment:
      {views: fresh, flip: true, shift: 0.1, zoom: 0.2, axial_scale: 0.15, brightness: 0.3, contrast: 0.3, sharpness: 0.9, speckle: 0.4}

description: The Bayesian transfer paper's four backbones, each as feature extractor and as fine-tuner
published_on: OCT-C8, split by image
rows:
  - {name: densenet201 extractor, recipe: bayesian-transfer, published: 0.9381}
  - {name: densenet201 fine-tuner, recipe: bayesian-densenet201-finetune, published: 0.9971}
  - {name: vgg16 extractor, recipe: bayesian-vgg16-extract, published: 0.7936}
  - {name: vgg16 fine-tuner, recipe: bayesian-vgg16-finetune, published: 0.9525}
  - {name: inceptionv3 extractor, recipe: bayesian-inceptionv3-extract, published: 0.8973}
  - {name: inceptionv3 fine-tuner, recipe: bayesian-inceptionv3-finetune, published: 0.9678}
  - {name: xception extractor, recipe: bayesian-xception-extract, published: 0.9099}
  - {name: xception fine-tuner, recipe: bayesian-xception-finetune, published: 0.9792}

description: The Bayesian transfer paper's claim, that DenseNet201's fine-tuner beats its extractor once both are searched
seeds: [0]
settings: {branches.all.size: 96, augment.views: 4, split.method: third}
rows:
  - {name: extractor, recipe: bayesian-transfer, trials: 20}
  - {name: fine-tuner, recipe: bayesian-densenet201-finetune, trials: 20}

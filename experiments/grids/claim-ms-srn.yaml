description: MS-SRN's claims, that two scales beat one and that its shortcuts gain; at a quarter of the paper's sizes
seeds: [0]
settings: {stages.0.epochs: 40, stages.0.patience: 10}
external: {other_patients: true}
rows:
  - {name: srn12 112, recipe: ms-srn, settings: {branches: [&large {backbone: srn12, size: 112}]}}
  - {name: srn12 56+112, recipe: ms-srn, settings: {branches: [&small {backbone: srn12, size: 56}, *large]}}
  - {name: srn12 56, recipe: ms-srn, settings: {branches: [*small]}}
  - {name: plain12 112, recipe: ms-srn, settings: {branches: [{backbone: plain12, size: 112}]}}

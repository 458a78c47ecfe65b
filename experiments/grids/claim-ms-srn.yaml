description: MS-SRN's claims, that two scales beat one and that its shortcuts gain; at half the paper's sizes
seeds: [0]
settings: {stages.0.epochs: 100, stages.0.patience: 15}
external: {other_patients: true}
rows:
  - {name: srn12 224, recipe: ms-srn, settings: {branches: [&large {backbone: srn12, size: 224}]}}
  - {name: srn12 112+224, recipe: ms-srn, settings: {branches: [&small {backbone: srn12, size: 112}, *large]}}
  - {name: srn12 112, recipe: ms-srn, settings: {branches: [*small]}}
  - {name: plain12 224, recipe: ms-srn, settings: {branches: [{backbone: plain12, size: 224}]}}

description: MS-SRN's claims, that two scales beat one and that its shortcuts gain; at a seventh of the paper's sizes
seeds: [0]
settings: {stages.0.epochs: 30, stages.0.patience: 8}
external: {other_patients: true}
rows:
  - {name: srn12 64, recipe: ms-srn, settings: {branches: [&large {backbone: srn12, size: 64}]}}
  - {name: srn12 32+64, recipe: ms-srn, settings: {branches: [&small {backbone: srn12, size: 32}, *large]}}
  - {name: srn12 32, recipe: ms-srn, settings: {branches: [*small]}}
  - {name: plain12 64, recipe: ms-srn, settings: {branches: [{backbone: plain12, size: 64}]}}

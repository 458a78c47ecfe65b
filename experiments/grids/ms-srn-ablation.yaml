description: MS-SRN by depth, by scale and without shortcuts
metric: mean_one_vs_rest_accuracy # for findings, this is the paper's micro accuracy
seeds: [0, 1, 2, 3, 4]
published_on: its private multi-label data
rows:
  - {name: srn12 224+448, recipe: ms-srn, published: 0.9740}
  - name: srn12 112
    recipe: ms-srn
    settings: {branches: [{backbone: srn12, size: 112}]}
    published: 0.9651
  - name: srn12 224
    recipe: ms-srn
    settings: {branches: [{backbone: srn12, size: 224}]}
    published: 0.9728
  - name: srn12 448
    recipe: ms-srn
    settings: {branches: [{backbone: srn12, size: 448}]}
    published: 0.9722
  - name: srn12 112+224
    recipe: ms-srn
    settings: {branches: [{backbone: srn12, size: 112}, {backbone: srn12, size: 224}]}
    published: 0.9732
  - name: srn12 112+448
    recipe: ms-srn
    settings: {branches: [{backbone: srn12, size: 112}, {backbone: srn12, size: 448}]}
    published: 0.9727
  - name: srn12 112+224+448
    recipe: ms-srn
    settings: {branches: [{backbone: srn12, size: 112}, {backbone: srn12, size: 224}, {backbone: srn12, size: 448}]}
    published: 0.9739
  - name: srn10 224
    recipe: ms-srn
    settings: {branches: [{backbone: srn10, size: 224}]}
    published: 0.9727
  - name: srn10 224+448
    recipe: ms-srn
    settings: {branches: [{backbone: srn10, size: 224}, {backbone: srn10, size: 448}]}
    published: 0.973
  - name: srn8 224
    recipe: ms-srn
    settings: {branches: [{backbone: srn8, size: 224}]}
    published: 0.9708
  - name: srn8 224+448
    recipe: ms-srn
    settings: {branches: [{backbone: srn8, size: 224}, {backbone: srn8, size: 448}]}
    published: 0.9725
  - name: plain12 224
    recipe: ms-srn
    settings: {branches: [{backbone: plain12, size: 224}]}
    published: 0.9712

description: MS-SRN against VGG16 and ResNets from scratch, each at one scale and at two
metric: mean_one_vs_rest_accuracy # for findings, this is the paper's micro accuracy
seeds: [0, 1, 2, 3, 4]
published_on: its private multi-label data
rows:
  - {name: srn12 224+448, recipe: ms-srn, published: 0.9740}
  - name: vgg16 224
    recipe: ms-srn
    settings: {branches: [{backbone: vgg16, weights: none, size: 224}]}
    published: 0.9668
  - name: vgg16 224+448
    recipe: ms-srn
    settings: {branches: [{backbone: vgg16, weights: none, size: 224}, {backbone: vgg16, weights: none, size: 448}]}
    published: 0.9692
  - name: resnet18 224
    recipe: ms-srn
    settings: {branches: [{backbone: resnet18, weights: none, size: 224}]}
    published: 0.9684
  - name: resnet18 224+448
    recipe: ms-srn
    settings: {branches: [{backbone: resnet18, weights: none, size: 224}, {backbone: resnet18, weights: none, size: 448}]}
    published: 0.9714
  - name: resnet50 224
    recipe: ms-srn
    settings: {branches: [{backbone: resnet50, weights: none, size: 224}]}
    published: 0.9705
  - name: resnet50 224+448
    recipe: ms-srn
    settings: {branches: [{backbone: resnet50, weights: none, size: 224}, {backbone: resnet50, weights: none, size: 448}]}
    published: 0.9727

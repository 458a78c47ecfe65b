description: Retinal OCT-C8, B-scans in eight classes with no patient ids
source: https://www.kaggle.com/datasets/obulisainaren/retinal-oct-c8
licence: check the source
layout: RetinalOCT_Dataset/RetinalOCT_Dataset/{train,val,test}/<CLASS>/; no patient ids
recognize: '(?P<root>/RetinalOCT_Dataset/)(train|val|test)/'
classes: {AMD: AMD, CNV: CNV, CSR: CSR, DME: DME, DR: DR, DRUSEN: DRUSEN, MH: MH, NORMAL: NORMAL}
healthy: NORMAL
known_flaws:
  - It has no patient ids, so one patient may be on both sides of any split.
  - The test split holds augmented copies of other images.

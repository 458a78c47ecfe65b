description: Kermany OCT2017, Spectralis B-scans of CNV, DME, drusen and normal eyes
source: https://www.kaggle.com/datasets/paultimothymooney/kermany2018
licence: CC BY 4.0 on Mendeley Data (Kermany, Zhang and Goldbaum, 2018); check the terms of the copy on Kaggle
layout: OCT2017/{train,val,test}/<CLASS>/<CLASS>-<patient>-<n>.jpeg
recognize: '(?P<root>/OCT2017 ?/|/CellData/OCT/)(train|val|test)/\w+/(CNV|DME|DRUSEN|NORMAL)-\d'
pattern: '(CNV|DME|DRUSEN|NORMAL)-(?P<patient>\d+)-\d+'
classes: {CNV: CNV, DME: DME, DRUSEN: DRUSEN, NORMAL: NORMAL}
healthy: NORMAL
known_flaws:
  - The Kaggle download holds the whole set twice, and its validation split has 32 images.
  - 900 of the 968 test images on Kaggle have a patient id that is also in the training set of the later release.
  - One patient id can appear under several classes.
  - Many scans have white fill at their edges.

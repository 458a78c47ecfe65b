description: Duke (Srinivasan 2014), Spectralis volumes of dry AMD, DME and normal eyes
source: https://people.duke.edu/~sf59/Srinivasan_BOE_2014_dataset.htm
licence: check the source
layout: Publication_Dataset/<CLASS><n>/TIFFs/8bitTIFFs/<slice>.tif; one volume for each patient
recognize: '(?P<root>/)(AMD|DME|NORMAL)\d+/TIFFs/'
pattern: '(?P<volume>(?P<patient>(?P<label>AMD|DME|NORMAL)\d+))/TIFFs/'
classes: {AMD: AMD, DME: DME, NORMAL: NORMAL}
healthy: NORMAL
known_flaws:
  - The label belongs to the volume, and many slices of a diseased eye look normal. Evaluate by patient.

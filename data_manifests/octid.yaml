description: OCTID, B-scans of AMD, CSR, diabetic retinopathy, macular hole and normal eyes
source: https://borealisdata.ca/dataverse/OCTID
licence: check the source
layout: one folder for each class, with files such as AMRD1.jpeg, and a hidden .Segmentation folder; no patient ids
recognize: '(?P<root>/)[^/]+/AMRD\d+\.jpe?g$'
known_flaws:
  - It has no patient ids, so one patient may be on both sides of any split.
  - The size of an image nearly gives away the class AMD.

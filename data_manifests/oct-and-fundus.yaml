description: OCT and Eye Fundus (Hughes Cano et al.), B-scans and photographs graded for DME and DR
source: https://github.com/Traslational-Visual-Health-Laboratory/OCT-AND-EYE-FUNDUS-DATASET
licence: not stated
layout: OCT.csv and EYE FUNDUS.csv, each with a folder of <patient>_<OD or OI>_<o or f>_<n>.jpg
recognize: '(?P<root>/)(OCT|EYE FUNDUS)\.csv$'
oct: {table: OCT.csv, folder: OCT}
fundus: {table: EYE FUNDUS.csv, folder: EYE FUNDUS}
use: oct
pattern: '(?P<patient>\d+)_(?P<eye>OD|OI)_'
label: DME
missing: "-"
classes: {0: no DME, 1: DME}
healthy: no DME
known_flaws:
  - Some identical files appear under different patient numbers.
  - The patient number alone predicts DME (AUC 0.91).
  - More than half of the scans have no DR grade.

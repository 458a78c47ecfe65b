description: OCTDL, B-scans in seven classes with a table of patients and eyes
source: https://data.mendeley.com/datasets/sncdhf53xc
licence: check the source
layout: OCTDL_labels.csv, and OCTDL/<CLASS>/<file_name>.jpg
recognize: '(?P<root>/)OCTDL_labels\.csv$'
oct: {table: OCTDL_labels.csv}
label: disease
classes: {AMD: AMD, DME: DME, ERM: ERM, "NO": "NO", RAO: RAO, RVO: RVO, VID: VID}
healthy: "NO"
known_flaws:
  - The classes are far from equal in size, so read balanced accuracy before accuracy.

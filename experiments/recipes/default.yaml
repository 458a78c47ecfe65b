description: The best that we know with few labels; a flattened retina, retina-small and a cross-validated linear probe
prepare: [find-scan, remove-fill, flatten, crop, normalize]
branches:
  - backbone: retina-small
    size: [128, 384] # about the pixels of 224 x 224, in the shape of a cropped retina
    pooling:
      depths: 3
      bands: 2 # the inner and the outer retina
      centre: 0.67 # the macula; the ends hold the optic disc and most of what differs between scanners
      max_depths: 1 # over the whole width, so that a lesion near an end still counts
      root: true
head: {standardize: true}
stages:
  - {solver: probe, balance: true}
relabel_slices: true
augment:
  views: 2 # the scan, and its mirror as a noisy slice beside the fovea would look
  flip: true
  off_centre: 0.34
  shadows: 0.7
  noise: 0.14
  # These change only further views, if you ask for some.
  zoom: 0.2
  axial_scale: 0.15
  brightness: 0.3
  contrast: 0.3
  sharpness: 0.9
  speckle: 0.15

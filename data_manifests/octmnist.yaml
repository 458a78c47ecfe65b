description: OCTMNIST, the Kermany scans at 28 to 224 pixels in one .npz file
source: https://medmnist.com
licence: CC BY 4.0
layout: octmnist.npz or octmnist_<size>.npz, with {train,val,test}_{images,labels}; no patient ids
recognize: '(?P<root>/)octmnist[^/]*\.npz$'
root: octmnist.npz
classes: {0: CNV, 1: DME, 2: DRUSEN, 3: NORMAL}
healthy: NORMAL
known_flaws:
  - The default file has 28 x 28 pixels, too few to show small lesions; octmnist_224.npz has 224 x 224.
  - It has no patient ids, so its split cannot be checked by patient.

"""Small files for the tests of the readers."""

import numpy as np
from PIL import Image


def noise(seed=0, shape=(12, 16)):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def tree(root, *names):
    """A different picture under each name."""
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(seed)).save(root / name)
    return root


def pages(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest)
    return path


def text(path, *lines, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}\n" for line in lines).encode(encoding))
    return path


def left_out(dataset):
    return {(item.image, item.reason) for item in dataset.omitted}


def by_id(dataset, field):
    return {case.id: getattr(case, field) for case in dataset.cases}

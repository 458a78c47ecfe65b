"""A MedMNIST archive. Only the labels and the arrays' headers are read here, and nothing is unpickled."""

import zipfile
from pathlib import Path

import numpy as np

from ...support.errors import UserError
from ..dataset import Case, ImageRef
from ..formats.arrays import array_header
from ..formats.contents import Refused, check_size
from ..formats.images import reading
from .tables.sheets import MAX_ROWS

_SPLITS = {"train": "train", "val": "validation", "test": "test"}
_MAX_FINDINGS = 100


def read_archive(path: Path, modality: str) -> tuple[list[Case], tuple[str, ...]]:
    """The cases, and the findings if there is a 0/1 column for each. Classes and findings are named by number."""
    cases: list[Case] = []
    findings: tuple[str, ...] = ()
    with reading(path), zipfile.ZipFile(path) as archive:
        held = [name.removesuffix(".npy") for name in archive.namelist()]
        for prefix, split in _SPLITS.items():
            member = f"{prefix}_images"
            if member not in held:
                continue
            labels = _labels(archive, prefix)
            if labels.shape[1] > 1:
                findings = tuple(map(str, range(labels.shape[1])))
            for row, values in enumerate(labels.tolist()):
                names = tuple(findings[n] for n, value in enumerate(values) if value) if findings else (str(values[0]),)
                cases.append(Case(f"{member}#{row}", {modality: ImageRef(path, row, member)}, names, split=split))
    if not cases:
        raise UserError(
            f"'{path}' is not a MedMNIST archive: it holds {', '.join(held[:8]) or 'nothing'}. "
            "Save the arrays as train_images and train_labels, and likewise for val and test."
        )
    return cases, findings


def _labels(archive: zipfile.ZipFile, prefix: str) -> np.ndarray:
    """One row for each image, once both arrays have passed their checks."""
    if f"{prefix}_labels.npy" not in archive.namelist():
        raise Refused(f"it has {prefix}_images but no {prefix}_labels", "Save a label for each image")
    with archive.open(f"{prefix}_images.npy") as images, archive.open(f"{prefix}_labels.npy") as file:
        shape, label_shape = array_header(images)[0], array_header(file)[0]
        if len(shape) < 3 or shape[3:] not in ((), (1,), (3,)):
            raise Refused(
                f"{prefix}_images has the shape {shape}", "Save it as N x height x width, with or without x 3"
            )
        check_size(*shape[1:3])
        if shape[0] > MAX_ROWS:
            raise Refused(f"{prefix}_images is over the limit of {MAX_ROWS:,} rows", "Save fewer images")
        if label_shape[:1] != shape[:1] or len(label_shape) > 2 or sum(label_shape[1:]) > _MAX_FINDINGS:
            raise Refused(
                f"{prefix}_labels has the shape {label_shape} for {shape[0]:,} images",
                f"Save one row for each image, with at most {_MAX_FINDINGS} columns",
            )
        file.seek(0)
        labels = np.lib.format.read_array(file, allow_pickle=False)
    if not np.isfinite(labels).all() or (labels % 1).any():
        raise Refused(f"{prefix}_labels holds values that are not whole numbers", "Number the classes from 0")
    return (labels[:, None] if labels.ndim == 1 else labels).astype(np.int64)

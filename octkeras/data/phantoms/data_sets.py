"""Whole data sets of phantoms, in the layouts that users bring."""

import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Literal, get_args

import cv2
import numpy as np

from ...support import files
from ...support.errors import UserError, unknown
from ...support.spreadsheet import to_csv
from ..dataset import SYNTHETIC_MARKER
from .drawing import FINDINGS, draw_fundus, draw_scan, random_eye

Kind = Literal["classes", "findings", "paired"]
VERSION = 1  # raise it when the pictures or the layout change, so that cached sets are drawn again
TABLE = "labels.csv"
_NOTICE = "These pictures are synthetic phantoms from octkeras. None is of a person.\n"
_COLUMNS = {
    "findings": ("image", "patient", *FINDINGS),
    "paired": ("image", "fundus", "label", "patient", "eye", "sex"),
}


@dataclass(frozen=True)
class PhantomScan:
    """One synthetic B-scan, with its labels and the mask of its lesions."""

    name: str  # its path in the data set, which is its case's id
    patient: str
    eye: str
    sex: str
    labels: tuple[str, ...]  # one class, or any number of findings
    pixels: np.ndarray  # uint8 (H, W)
    mask: np.ndarray  # bool (H, W): the lesions
    fundus: np.ndarray | None  # uint8 (H, H, 3), RGB, in a paired set


def phantom_scans(
    kind: Kind = "classes", patients: int = 120, scans: int = 3, seed: int = 0, size: tuple[int, int] = (256, 384)
) -> Iterator[PhantomScan]:
    """The scans that `write_phantoms` writes for the same arguments. Classes, or sets of findings, are balanced."""
    _check(kind, patients, scans, seed, size)
    most = len(FINDINGS) if kind == "findings" else 1
    diagnoses = [findings for count in range(most + 1) for findings in combinations(FINDINGS, count)]
    rng = np.random.default_rng(seed)
    for position, code in enumerate(1_000_000 + rng.choice(9_000_000, patients, replace=False)):
        findings = diagnoses[position % len(diagnoses)]
        labels = findings if kind == "findings" else findings or ("NORMAL",)
        eye, sex = random_eye(findings, (seed, code)), str(rng.choice(["F", "M"]))
        prefix = f"{labels[0]}/{labels[0]}-" if kind == "classes" else "oct/"
        for number in range(1, scans + 1):
            pixels, mask = draw_scan(eye, number, size)
            fundus = draw_fundus(eye, number, size[0]) if kind == "paired" else None
            yield PhantomScan(f"{prefix}{code}-{number}.png", str(code), eye.side, sex, labels, pixels, mask, fundus)


def write_phantoms(
    folder: Path,
    kind: Kind = "classes",
    patients: int = 120,
    scans: int = 3,
    seed: int = 0,
    size: tuple[int, int] = (256, 384),
) -> Path:
    """Write a data set into a new or empty folder, and return what to pass as DATA."""
    _check(kind, patients, scans, seed, size)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"'{folder}' is in use, and phantoms must not mix with other files. Name a new folder.")
    files.write(folder / SYNTHETIC_MARKER, _NOTICE)
    rows = []
    for scan in phantom_scans(kind, patients, scans, seed, size):
        _write_png(folder / scan.name, scan.pixels)
        row = {"image": scan.name, "patient": scan.patient, "eye": scan.eye, "sex": scan.sex}
        if scan.fundus is not None:
            row |= {"fundus": f"fundus/{Path(scan.name).name}", "label": scan.labels[0]}
            _write_png(folder / row["fundus"], cv2.cvtColor(scan.fundus, cv2.COLOR_RGB2BGR))
        rows.append(row | {name: int(name in scan.labels) for name in FINDINGS})
    if kind != "classes":
        files.write(folder / TABLE, to_csv(rows, _COLUMNS[kind]))
    return _data_in(folder, kind)


def demo_phantoms(cache: Path, kind: Kind = "classes") -> Path:
    """DATA for the default set, drawn on first use. Its folder appears whole or not at all."""
    folder = cache / "phantoms" / f"{kind}-v{VERSION}"
    if not folder.is_dir():
        partial = folder.with_name(f"{files.PARTIAL}{uuid.uuid4().hex}")
        try:
            write_phantoms(partial, kind)
            files.rename(partial, folder)
        except OSError:
            if not folder.is_dir():  # else another process has published the same set
                raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return _data_in(folder, kind)


def _check(kind: Kind, patients: int, scans: int, seed: int, size: tuple[int, int]) -> None:
    if kind not in get_args(Kind):
        raise unknown("kind of phantom", kind, get_args(Kind))
    limits = [("patients", patients, 1, 1_000_000), ("scans", scans, 1, 1000), ("seed", seed, 0, 2**31 - 1)]
    for name, value, least, most in [*limits, ("height", size[0], 32, 2048), ("width", size[1], 32, 2048)]:
        if not least <= value <= most:
            raise UserError(f"Cannot draw phantoms with {name} {value}. Give a number from {least} to {most:,}.")


def _data_in(folder: Path, kind: Kind) -> Path:
    return folder if kind == "classes" else folder / TABLE


def _write_png(path: Path, pixels: np.ndarray) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(cv2.imencode(".png", pixels)[1].tobytes())

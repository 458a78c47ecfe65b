"""A folder of scans as clinics save them: as screenshots, as negatives and on their sides.

python experiments/altered_copies.py FOLDER OUT
"""

import argparse
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from octkeras.data.dataset import ImageRef
from octkeras.data.formats.images import read_image
from octkeras.data.phantoms.drawing import draw_fundus, random_eye
from octkeras.data.readers.discovery import list_folder

KINDS = ("screenshots", "negatives", "sideways")
PLACES = ("left", "right", "small")  # of the photograph
FRAMES = (0, 60, 200, 255)
_GREEN = (0, 255, 0)


def write_altered_copies(folder: Path, out: Path, seed: int = 0, photographs: Sequence[Path] = ()) -> dict[str, Path]:
    """A copy of the folder's pictures for each of `KINDS`, under the same names. Other files are not copied.

    Each screenshot draws its own layout. Its photograph is one of those given, or else a phantom.
    """
    for number, name in enumerate(list_folder(folder).scans):
        rng, scan = np.random.default_rng([seed, number]), Image.fromarray(read_image(ImageRef(folder / name)))
        grey = np.asarray(scan.convert("L"))
        photograph = (
            read_image(ImageRef(photographs[number % len(photographs)])) if photographs else _phantom(number % 8)
        )
        altered = screenshot(grey, photograph, rng)[0], 255 - grey, np.rot90(grey, rng.choice((1, 3)))
        for kind, pixels in zip(KINDS, altered, strict=True):
            (out / kind / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(out / kind / name, quality=90)
    return {kind: out / kind for kind in KINDS}


def screenshot(
    scan: np.ndarray, photograph: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, tuple[int, int]]:
    """RGB pixels in a random layout, and the row and column at which the scan begins."""
    height, width = scan.shape
    place, frame = rng.choice(PLACES), int(rng.choice(FRAMES))
    margin, gap, header = (int(rng.choice(sizes)) for sizes in ((0, 12), (0, 4, 20), (0, 40)))
    side = height // 2 if place == "small" else height
    page = np.full((header + height + 2 * margin + 90, side + gap + width + 2 * margin, 3), frame, np.uint8)
    top = margin + header
    left, beside = (margin, margin + width + gap) if place == "right" else (margin + side + gap, margin)
    page[top : top + height, left : left + width] = scan[..., None]
    page[top : top + side, beside : beside + side] = _marked(cv2.resize(photograph, (side, side)), rng)
    if rng.random() < 0.3:
        cursor = left + int(rng.integers(width // 4, 3 * width // 4))
        cv2.line(page, (cursor, top), (cursor, top + height - 1), _GREEN)
    ink = (255 * (frame < 128),) * 3
    for row in (top + height + 30, top + height + 60, *([top - 12] if header else [])):
        cv2.putText(page, "01/02/2020, OD   IR&OCT 30 ART [HS] Q: 31", (margin + 5, row), 0, 0.6, ink, 1, cv2.LINE_AA)
    return page, (top, left)


def _marked(photograph: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """In colour or grey, with the lines of the scan pattern."""
    if photograph.ndim == 3 and rng.random() < 0.5:
        photograph = cv2.cvtColor(photograph, cv2.COLOR_RGB2GRAY)
    marked = photograph if photograph.ndim == 3 else cv2.cvtColor(photograph, cv2.COLOR_GRAY2RGB)
    side = len(marked)
    for row in np.linspace(0.2 * side, 0.8 * side, rng.choice((0, 3, 25))).astype(int).tolist():
        cv2.line(marked, (side // 6, row), (5 * side // 6, row), _GREEN)
    return marked


@cache
def _phantom(number: int) -> np.ndarray:
    return draw_fundus(random_eye((), [number]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    print(*write_altered_copies(options.folder, options.out).values(), sep="\n")

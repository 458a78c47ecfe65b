"""What the teachers and the student are shown. A view, and a batch, is decided wholly by its number."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from octkeras.data.augment.other_slices import off_centre, with_noise, with_shadows
from octkeras.data.dataset import ImageRef
from octkeras.data.formats.images import read_image
from octkeras.data.phantoms.drawing import FINDINGS, draw_scan, random_eye
from octkeras.data.prepare import Input, prepare
from octkeras.evaluation.healthy import inferred_healthy
from octkeras.recipe import load_recipe
from octkeras.support.threads import in_threads

from .lesions import HEIGHT, KINDS, SIZE, WIDTH, Rng, boundaries, ripple, with_lesions

PHANTOMS = 400
SOURCES = {"drawn": 0.45, "healthy": 0.2, "diseased": 0.3, "phantom": 0.05}  # each one's share of the views
CELL = 8  # pixels a side, of the grid on which drawn lesions are marked


@dataclass(frozen=True)
class Pool:
    """Prepared scans, uint8 (H, W). Each healthy one comes with its `boundaries`."""

    healthy: list[tuple[np.ndarray, np.ndarray]]
    diseased: list[np.ndarray]
    phantoms: list[np.ndarray]

    @classmethod
    def of(cls, folder: Path, prepared: bool, phantoms: int = PHANTOMS) -> Self:
        """From a folder of class folders, one of them healthy, such as NORMAL."""
        default = Input("oct", SIZE, load_recipe("default").prepare)
        spec = Input("oct", SIZE) if prepared else default
        paths = sorted(path for path in folder.glob("*/*") if not path.name.startswith("."))
        scans = list(in_threads(lambda path: prepare(read_image(ImageRef(path)), spec)[..., 0], paths))
        healthy_class = inferred_healthy(sorted({path.parent.name for path in paths}))
        is_healthy = [path.parent.name == healthy_class for path in paths]
        healthy = [(scan, boundaries(scan)) for scan, keep in zip(scans, is_healthy, strict=True) if keep]
        diseased = [scan for scan, skip in zip(scans, is_healthy, strict=True) if not skip]
        if not healthy or not diseased:
            raise SystemExit(f"'{folder}' needs a folder of healthy scans, such as NORMAL, and one of diseased scans.")

        def phantom(number: int) -> np.ndarray:
            return prepare(draw_scan(random_eye(FINDINGS[number % 4 :][:1], [number]))[0], default)[..., 0]

        return cls(
            [pair for pair in healthy if pair[1] is not None], diseased, list(in_threads(phantom, range(phantoms)))
        )

    def batch(self, seed: int, step: int, size: int, views: int) -> dict[str, np.ndarray]:
        """The student's batch: poorer copies of some of the first `views` views, half of them mirrored."""
        epoch, position = divmod(step, views // size)
        numbers = np.random.default_rng([seed, epoch, 1]).permutation(views)[position * size :][:size]
        copies = []
        for number in numbers:
            view, rng = self.view(seed, number), np.random.default_rng([seed, number, step, 2])
            is_mirrored = rng.random() < 0.5
            across = slice(None, None, -1 if is_mirrored else 1)
            pixels = _as_another_scanner(view["pixels"][..., 0], rng)[:, across, None]
            changed = {"pixels": pixels, "lesions": view["lesions"][:, across]}
            copies.append(view | changed | {"number": number, "mirrored": is_mirrored})
        return {name: np.stack([copy[name] for copy in copies]) for name in copies[0]}

    def view(self, seed: int, number: int) -> dict[str, np.ndarray]:
        """A scan as the teachers see it, and what is known of it."""
        rng = np.random.default_rng([seed, number])
        source = rng.choice(list(SOURCES), p=list(SOURCES.values()))
        mask = np.zeros(SIZE, np.uint8)
        if source in ("healthy", "drawn"):
            scan, edges = self.healthy[rng.integers(len(self.healthy))]
            if rng.random() < 0.4:  # the boundaries ride along as two more rows
                scan, edges = np.vsplit(off_centre(np.vstack([scan, edges]), 0.34, True, rng), [HEIGHT])
            if source == "drawn":
                scan, mask = with_lesions(scan, edges, rng)
        else:
            scans = self.diseased if source == "diseased" else self.phantoms
            scan = scans[rng.integers(len(scans))]
        scan, mask = _moved(scan, mask, rng)
        grid = WIDTH // CELL, HEIGHT // CELL
        cells = [
            cv2.resize(cv2.inRange(mask, n, n), grid, interpolation=cv2.INTER_AREA) for n in range(1, len(KINDS) + 1)
        ]
        return {
            "pixels": scan[..., None],
            "lesions": np.stack(cells, axis=-1),  # how much of each cell each of the KINDS fills, from 0 to 255
            "marked": np.float32([source in ("healthy", "drawn")]),  # whether those are all its lesions
            "diseased": np.float32([source == "diseased"]),
        }


def _moved(scan: np.ndarray, mask: np.ndarray, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """Both mirrored, zoomed and shifted alike, and bent as an imperfect flattening leaves a scan."""
    across = (np.arange(WIDTH) - WIDTH / 2) * rng.choice([-1, 1]) * rng.uniform(0.65, 1.3)
    across += WIDTH * (0.5 + rng.uniform(-0.12, 0.12))
    down = (np.arange(HEIGHT)[:, None] - 93) * rng.uniform(0.88, 1.2) + 93 + rng.uniform(-6, 6)
    down = down + 10 * rng.random() ** 3 * ripple(4, rng)
    down = np.where(down < 0, down % 4, down)  # vitreous, and no reflection of the retina
    maps = np.tile(across.astype(np.float32), (HEIGHT, 1)), down.astype(np.float32)
    return (
        cv2.remap(scan, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT),
        cv2.remap(mask, *maps, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT),
    )


def _as_another_scanner(scan: np.ndarray, rng: Rng) -> np.ndarray:
    """The scan with other greys, and often with shadows, fewer pixels, speckle or noise."""
    greys = np.linspace(0, 1, 256) ** np.exp(rng.uniform(-0.4, 0.45)) * rng.uniform(0.85, 1.15) + rng.uniform(
        -0.04, 0.04
    )
    scan = cv2.LUT(scan, (255 * greys).clip(0, 255).astype(np.uint8))
    if rng.random() < 0.3:
        scan = with_shadows(scan, 0.7, rng)
    if rng.random() < 0.45:
        scan = cv2.GaussianBlur(scan, (0, 0), rng.uniform(0.3, 1.3), sigmaY=rng.uniform(0.3, 1.4))
    if rng.random() < 0.4:
        grid = round(HEIGHT * rng.uniform(0.45, 1)), round(WIDTH * rng.uniform(0.6, 1))
        grain = cv2.resize(rng.standard_normal(grid, np.float32), (WIDTH, HEIGHT))
        scan = (scan * (1 + float(rng.uniform(0.05, 0.3)) * grain)).clip(0, 255).astype(np.uint8)
    return with_noise(scan, 0.12, rng) if rng.random() < 0.4 else scan

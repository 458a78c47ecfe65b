"""Drawing lesions into real, healthy scans, so that the student meets kinds that its scans lack.

A scan is prepared: flattened, 128 x 384, with its pigment epithelium near row 93. Lengths are in its pixels.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from octkeras.data.prepare.retina import find_retina

SIZE = HEIGHT, WIDTH = 128, 384
KINDS = ("cyst", "subretinal fluid", "drusen", "exudate", "hole", "atrophy")  # a mask holds 1 + the position
_HEADROOM = 96  # rows above the scan, into which a retina can swell
_BELOW_EPITHELIUM = slice(88, 104)
_ROWS = np.arange(_HEADROOM + HEIGHT, dtype=np.float32)[:, None]
_COLUMNS = np.arange(WIDTH, dtype=np.float32)
_SAME_COLUMN = np.tile(_COLUMNS, (len(_ROWS), 1))

Rng = np.random.Generator


def boundaries(scan: np.ndarray) -> np.ndarray | None:
    """From a healthy scan to the rows of its surface and of its epithelium's lower edge, uint8 (2, W), if found."""
    retina = find_retina(scan)
    if retina is None:
        return None
    darkening = -np.gradient(cv2.GaussianBlur(scan.astype(np.float32), (0, 0), 8, sigmaY=1), axis=0)
    floor = _BELOW_EPITHELIUM.start + darkening[_BELOW_EPITHELIUM].argmax(axis=0)
    rows = np.stack([retina.base - retina.thickness, floor]).clip(0, HEIGHT - 1).astype(np.uint8)
    return np.stack([cv2.medianBlur(row[None], width)[0] for row, width in zip(rows, (21, 61), strict=True)])


@dataclass
class Canvas:
    """A scan that is being drawn on, the mask of what was drawn, and three boundaries by column."""

    pixels: np.ndarray
    mask: np.ndarray
    surface: np.ndarray
    receptors: np.ndarray  # their tips, where the retina comes off the epithelium
    floor: np.ndarray  # the lower edge of the epithelium

    def depth(self, share: float) -> np.ndarray:
        """The rows that lie this share of the way from the surface to the receptors."""
        return self.surface + share * (self.receptors - self.surface)

    def lift(self, top: np.ndarray, bottom: np.ndarray, rise: np.ndarray) -> None:
        """Stretch the tissue between two boundaries by `rise`, which carries up all that lies above."""
        source = _ROWS + rise * np.clip((bottom - _ROWS) / np.maximum(bottom - top + rise, 0.5), 0, 1)
        maps = _SAME_COLUMN, source.astype(np.float32)
        self.pixels = cv2.remap(self.pixels, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        self.mask = cv2.remap(self.mask, *maps, cv2.INTER_NEAREST)
        for name in ("surface", "receptors"):
            rows = getattr(self, name)
            setattr(self, name, rows - rise * np.clip((bottom - rows) / np.maximum(bottom - top, 0.5), 0, 1))

    def paint(self, kind: str | None, shape: np.ndarray, level: float, rng: Rng) -> None:
        """Fill a shape, given as each pixel's share in it, with speckle about a grey level."""
        opacity = cv2.GaussianBlur(shape.astype(np.float32), (5, 5), rng.uniform(0.55, 1.4))
        opacity *= float(rng.uniform(0.8, 1))
        grain = cv2.resize(rng.standard_normal((64, 96), np.float32), shape.shape[::-1]) * 0.6
        grain += np.tile(rng.standard_normal((56, 96), np.float32), (4, 4))
        self.pixels += opacity * (level + grain * float(rng.uniform(2, 5) + 0.06 * level) - self.pixels)
        if kind:
            self.mask[shape > 0.5] = 1 + KINDS.index(kind)

    def light(self, below: np.ndarray, factor: np.ndarray) -> None:
        """Shade or brighten each column under a boundary."""
        self.pixels *= (1 + (factor - 1) * np.clip((_ROWS - below) / 3, 0, 1)).astype(np.float32)


def with_lesions(scan: np.ndarray, edges: np.ndarray, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """From a healthy scan and its `boundaries`, to the scan with one of the DISEASES drawn in, and its mask."""
    surface, floor = cv2.blur(edges.astype(np.float32), (9, 1)) + _HEADROOM
    vitreous = np.tile(scan[:8], (_HEADROOM // 8, 1))
    pixels = np.vstack([rng.permutation(vitreous, axis=1), scan]).astype(np.float32)
    canvas = Canvas(pixels, np.zeros(pixels.shape, np.uint8), np.minimum(surface, floor - 16), floor - 6, floor)
    middle = slice(WIDTH // 4, 3 * WIDTH // 4)
    pit = middle.start + surface[middle].argmax()
    place = pit + rng.normal(0, 12) if rng.random() < 0.65 else rng.uniform(0.1, 0.9) * WIDTH
    disease = rng.choice(len(DISEASES), p=[share for share, _ in DISEASES])
    for draw, chance in DISEASES[disease][1]:
        if rng.random() < chance:
            draw(canvas, place, rng)
    top = int(np.clip(canvas.surface.min() - 8, 0, _HEADROOM))  # as the preparation's crop would follow it
    pixels = cv2.resize(canvas.pixels[top:], (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    mask = cv2.resize(canvas.mask[top:], (WIDTH, HEIGHT), interpolation=cv2.INTER_NEAREST)
    return pixels.clip(0, 255).astype(np.uint8), mask


def ripple(knots: int, rng: Rng) -> np.ndarray:
    """A smooth random curve across the scan, mostly within -1 and 1."""
    return cv2.resize(rng.uniform(-1, 1, (1, knots)).astype(np.float32), (WIDTH, 1), interpolation=cv2.INTER_CUBIC)[0]


def _bell(place: float, width: float, power: float = 2) -> np.ndarray:
    return np.exp(-(np.minimum(np.abs(_COLUMNS - place) / width, 4) ** power)).astype(np.float32)


def _between(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.clip(np.minimum(_ROWS + 0.5, bottom) - np.maximum(_ROWS - 0.5, top), 0, 1)


def _blob(shape: np.ndarray, x: float, y: float, across: float, down: float, rng: Rng) -> None:
    """Add a rounded, uneven outline to `shape`."""
    angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    radius = 1 + sum(rng.uniform(0, 0.3 / n) * np.cos(n * angles + rng.uniform(0, 7)) for n in (2, 3, 4))
    outline = np.column_stack([x + across * radius * np.cos(angles), y + down * radius * np.sin(angles)])
    cv2.fillPoly(shape, [(16 * outline).astype(np.int32)], (1,), shift=4)


def _oedema(canvas: Canvas, place: float, rng: Rng) -> None:
    severity = rng.random() ** 1.5
    reach = rng.uniform(12, 40) + 60 * severity
    rise = (3 + 60 * severity) * _bell(place, 1.3 * reach) * (1 + 0.12 * ripple(14, rng))
    canvas.lift(canvas.depth(0.3), canvas.depth(0.8), rise)
    canvas.pixels *= 1 - float(rng.uniform(0, 0.4)) * _between(canvas.depth(0.5), canvas.depth(0.8)) * _bell(
        place, reach
    )
    cysts, thickness = np.zeros(canvas.mask.shape, np.float32), canvas.receptors - canvas.surface
    for level, size in ((0.36, 0.1), (0.62, 0.16)) if rng.random() < 0.7 else ((0.5, 0.3),):
        x, filled = place - reach * rng.uniform(0.2, 1), rng.uniform(0.4, 1)
        while x < place + reach:
            column, scale = int(np.clip(x, 0, WIDTH - 1)), rng.uniform(0.45, 1.2)
            down = size * thickness[column] * scale * (0.4 + 0.7 * np.exp(-(((x - place) / reach) ** 2)))
            across = max(down * rng.uniform(0.35, 0.9), 1.2)
            if rng.random() < filled:
                y = canvas.surface[column] + thickness[column] * (level + rng.normal(0, 0.03))
                _blob(cysts, x + across, y, across, max(down, 1.5), rng)
            x += 2 * across + rng.uniform(0.5, 4)
    canvas.paint("cyst", cysts * _between(canvas.depth(0.08), canvas.depth(0.9)), rng.uniform(3, 38), rng)


def _exudates(canvas: Canvas, place: float, rng: Rng) -> None:
    spots, shade, centre = np.zeros(canvas.mask.shape, np.float32), np.ones(WIDTH), place + rng.normal(0, 45)
    spread, thickness = rng.uniform(8, 50), canvas.receptors - canvas.surface
    for _ in range(rng.integers(2, 22)):
        x, radius = np.clip(rng.normal(centre, spread), 0, WIDTH - 1), 0.6 + 2.8 * rng.random() ** 4
        y = canvas.surface[int(x)] + thickness[int(x)] * rng.uniform(0.3, 0.75)
        _blob(spots, x, y, radius, radius * rng.uniform(0.8, 1.5), rng)
        shade *= 1 - 0.2 * (radius - 0.6) * _bell(x, radius)
    canvas.light(canvas.depth(0.72), shade)
    canvas.paint("exudate", spots, rng.uniform(170, 255), rng)


def _detachment(canvas: Canvas, place: float, rng: Rng) -> None:
    height = 4 + 48 * rng.random() ** 2
    width = rng.uniform(10, 30) + height * rng.uniform(0.7, 2.2)
    rise, bed = height * np.maximum(1.1 * _bell(place, width, rng.uniform(1.8, 3)) - 0.1, 0), canvas.receptors
    canvas.lift(bed - 1, bed, rise)
    canvas.paint(None, _between(bed - rise - 6, bed - rise + 2) * np.clip(rise / 6, 0, 0.7), rng.uniform(80, 150), rng)
    shaggy = rng.uniform(0, 3) * (1 + ripple(90, rng))
    canvas.paint("subretinal fluid", _between(bed - rise + shaggy, bed), rng.uniform(3, 35), rng)


def _drusen(canvas: Canvas, place: float, rng: Rng) -> None:
    rise, tallest = np.zeros(WIDTH, np.float32), 3.5 + 20 * rng.random() ** 2.5
    for _ in range(rng.integers(1, 9)):
        height = tallest * rng.uniform(0.45, 1)
        bump = _bell(place + rng.normal(0, 42), 2 + height * rng.uniform(0.4, 1.3), rng.uniform(2, 3))
        rise = np.maximum(rise, height * bump)
    canvas.lift(canvas.floor - 1, canvas.floor, rise)
    yielding = np.minimum(rise, 0.3 * (canvas.receptors - canvas.surface)) * rng.uniform(0.6, 1)
    canvas.lift(canvas.depth(0.3), canvas.depth(0.82), -yielding)  # the nuclear layers give way
    canvas.paint("drusen", _between(canvas.floor - rise, canvas.floor - 0.7), rng.uniform(40, 150), rng)


def _hole(canvas: Canvas, place: float, rng: Rng) -> None:
    radius, level = rng.uniform(4, 26), float(np.median(canvas.pixels[:_HEADROOM:8]))
    canvas.lift(canvas.depth(0.3), canvas.depth(0.8), rng.uniform(5, 30) * _bell(place, radius + 30))
    down = np.clip((_ROWS - canvas.surface) / (canvas.receptors - canvas.surface), -0.1, 1)
    half = radius * rng.uniform(0.4, 1) + radius * rng.uniform(1, 5) * (down - rng.uniform(0.3, 0.55)) ** 2
    bottom = canvas.receptors if rng.random() < 0.8 else canvas.depth(0.6)  # or a lamellar one
    shape = np.clip(half - np.abs(_COLUMNS - place), 0, 1) * _between(canvas.surface - 5, bottom)
    canvas.paint("hole", shape, level + 3, rng)
    canvas.light(canvas.floor, 1 + rng.uniform(0, 0.6) * _bell(place, radius, 4))


def _atrophy(canvas: Canvas, place: float, rng: Rng) -> None:
    extent = _bell(place + rng.normal(0, 30), rng.uniform(10, 70), 4)
    canvas.paint("atrophy", _between(canvas.receptors - 8, canvas.floor - 2) * extent, rng.uniform(50, 110), rng)
    lost = rng.uniform(0.1, 0.3) * extent * (canvas.receptors - canvas.surface)
    canvas.lift(canvas.depth(0.55), canvas.receptors, -lost)
    canvas.light(canvas.floor, 1 + rng.uniform(0.3, 1) * extent * (1 + 0.3 * ripple(60, rng)))


def _membrane(canvas: Canvas, place: float, rng: Rng) -> None:
    """A thin line on or over the surface: an epiretinal membrane, or the back of the vitreous."""
    taut = cv2.blur(cv2.erode(canvas.surface[None], np.ones((1, 61))), (61, 1))[0]
    line = taut - rng.choice([0, 3, 15]) * (1 + ripple(4, rng))
    shown = _bell(place + rng.normal(0, 60), rng.uniform(60, 200), 4)
    canvas.paint(None, _between(line - rng.uniform(1, 2), line) * shown, rng.uniform(70, 230), rng)


# Each disease's share of the drawings, and its signs with the chance of each.
DISEASES: list[tuple[float, list[tuple[Callable[[Canvas, float, Rng], None], float]]]] = [
    (0.36, [(_oedema, 1), (_exudates, 0.55), (_detachment, 0.18), (_membrane, 0.25)]),
    (0.08, [(_exudates, 1), (_membrane, 0.2)]),
    (0.26, [(_drusen, 1), (_atrophy, 0.12), (_detachment, 0.1), (_membrane, 0.15)]),
    (0.12, [(_detachment, 1), (_drusen, 0.15)]),
    (0.08, [(_oedema, 0.8), (_hole, 1), (_membrane, 0.4)]),
    (0.04, [(_atrophy, 1)]),
    (0.06, [(_membrane, 1)]),
]

"""Drawing a made-up eye: B-scans through its macula, and its fundus picture.

Lengths are fractions of the picture's width (across) or height (in depth), so any size shows the same eye.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

FINDINGS = ("CNV", "DME", "DRUSEN")

# From the vitreous down: share of the retina's thickness, reflectance, and how much the foveal pit thins it.
_LAYERS = {
    "nerve fibres": (0.08, 0.66, 0.9),
    "ganglion cells": (0.12, 0.31, 1.0),
    "inner plexiform": (0.13, 0.41, 1.0),
    "inner nuclear": (0.11, 0.23, 1.0),
    "outer plexiform": (0.09, 0.39, 0.9),
    "outer nuclear": (0.21, 0.17, -0.35),
    "limiting membrane": (0.025, 0.38, 0.0),
    "myoid zone": (0.045, 0.22, 0.0),
    "ellipsoid zone": (0.045, 0.84, 0.0),
    "outer segments": (0.045, 0.40, -0.4),
    "subretinal fluid": (0.0, 0.04, 0.0),
    "new vessels": (0.0, 0.62, 0.0),
    "pigment epithelium": (0.09, 0.88, 0.0),
    "deposit": (0.0, 0.38, 0.0),
    "Bruch's membrane": (0.015, 0.60, 0.0),
}
_Thickness = dict[str, np.ndarray]  # of each layer, in each column


@dataclass(frozen=True)
class Lesion:
    """Where a finding lies in an eye, and how severe it is."""

    place: float  # of its centre, across the scan
    severity: float  # from 0, subtle, to 1, obvious
    seed: int  # of its shape


@dataclass(frozen=True)
class Eye:
    """What all pictures of one eye share."""

    seed: int  # of its anatomy and the quality of its scans, which owe nothing to its lesions
    side: str  # "OD" or "OS"
    lesions: dict[str, Lesion]  # by finding


def random_eye(findings: Collection[str], seed: Sequence[int]) -> Eye:
    """An eye with some of the FINDINGS. One seed gives the same anatomy whatever they are."""
    rng = np.random.default_rng(seed)
    lesions = {name: Lesion(rng.uniform(0.22, 0.78), rng.random(), int(rng.integers(2**62))) for name in FINDINGS}
    return Eye(int(rng.integers(2**62)), str(rng.choice(["OD", "OS"])), {name: lesions[name] for name in findings})


def draw_scan(eye: Eye, number: int = 0, size: tuple[int, int] = (256, 384)) -> tuple[np.ndarray, np.ndarray]:
    """One of the eye's B-scans as uint8 (H, W), and the boolean mask of its lesions."""
    anatomy, visit = np.random.default_rng(eye.seed), np.random.default_rng([eye.seed, number, 1])
    across = (np.arange(size[1]) + 0.5) / size[1] + visit.uniform(-0.05, 0.05)
    depth = ((np.arange(size[0], dtype=np.float32) + 0.5) / size[0])[:, None]
    thickness = _healthy_layers(across, eye.side, anatomy, visit)
    floor = _floor(across, anatomy, visit)
    lesions = {name: _as_cut(lesion, number) for name, lesion in eye.lesions.items()}
    for name, lesion in lesions.items():
        _DEFORMATIONS[name](thickness, across, lesion)
    stacked = np.cumsum(list(thickness.values())[::-1], axis=0)[::-1]
    floor += max(0, 0.03 - (floor - stacked[0]).min())  # a swollen retina stays in view
    tops = dict(zip(thickness, (floor - stacked).astype(np.float32), strict=True))

    tissue = _retina(tops, floor, size[0], anatomy) + _choroid(depth - floor.astype(np.float32), anatomy, visit)
    tissue *= _vessel_shadows(across, depth - tops["inner plexiform"], anatomy, visit)
    mask = np.zeros(size, bool)
    if "CNV" in lesions or "DRUSEN" in lesions:
        lifted = thickness["subretinal fluid"] + thickness["new vessels"] + thickness["deposit"] > 0.003
        mask = lifted & (depth > tops["subretinal fluid"] - 0.5 / size[0]) & (depth < floor)
    if "CNV" in lesions:
        fibrous = (depth > tops["new vessels"]) & (depth < floor) & (thickness["new vessels"] > 0.003)
        tissue *= 1 + 0.22 * fibrous * _texture(size, (90, 50), np.random.default_rng([lesions["CNV"].seed, number]))
    if "DME" in lesions:
        pockets = _fluid_pockets(across, depth, tops, lesions["DME"], number)
        tissue *= 1 - 0.88 * pockets
        mask |= pockets > 0.5
    return _imaged(tissue, depth, anatomy, visit), mask


def _bell(distance: np.ndarray, width: float, power: int = 2) -> np.ndarray:
    return np.exp(-(np.minimum(np.abs(distance / width), 20 ** (1 / power)) ** power))


def _ripple(across: np.ndarray, cycles: float, rng: np.random.Generator) -> np.ndarray:
    """A smooth random curve within -1 and 1."""
    frequency, phase = rng.uniform(0.4, 1.6, (4, 1)) * cycles, rng.random((4, 1))
    return np.sin(2 * np.pi * (frequency * across + phase)).mean(axis=0)


def _texture(size: tuple[int, ...], cells: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    return cv2.resize(rng.standard_normal(cells, np.float32), (size[1], size[0]), interpolation=cv2.INTER_CUBIC)


def _healthy_layers(
    across: np.ndarray, side: str, anatomy: np.random.Generator, visit: np.random.Generator
) -> _Thickness:
    total, nasal = anatomy.uniform(0.14, 0.21), (across - 0.5) * (1 if side == "OD" else -1)
    pit = _bell(nasal - anatomy.uniform(-0.05, 0.05), anatomy.uniform(0.06, 0.1)) * visit.uniform(0.55, 1)
    rim = 0.8 + 0.3 * _bell(nasal, 0.35)
    thickness = {}
    for name, (share, _, thinning) in _LAYERS.items():
        own = anatomy.uniform(0.88, 1.12) + 0.12 * _ripple(across, 6, anatomy)
        thickness[name] = total * share * own * (1 - thinning * pit) * (rim if thinning else 1)
    thickness["nerve fibres"] *= np.exp(2 * nasal)  # they gather towards the disc
    return thickness


def _floor(across: np.ndarray, anatomy: np.random.Generator, visit: np.random.Generator) -> np.ndarray:
    """The depth of Bruch's membrane."""
    level = anatomy.uniform(0.48, 0.64) + visit.uniform(-0.05, 0.05)
    tilt = anatomy.uniform(-0.14, 0.14) + visit.uniform(-0.05, 0.05)
    offset = across - 0.5
    return level + tilt * offset - anatomy.uniform(-0.08, 0.4) * offset**2 + 0.006 * _ripple(across, 2, visit)


def _as_cut(lesion: Lesion, number: int) -> Lesion:
    """Each scan cuts a lesion in a slightly different place."""
    rng = np.random.default_rng([lesion.seed, number, 1])
    return Lesion(lesion.place + rng.uniform(-0.03, 0.03), lesion.severity * rng.uniform(0.7, 1), lesion.seed)


def _add_new_vessels(thickness: _Thickness, across: np.ndarray, lesion: Lesion) -> None:
    rng, offset = np.random.default_rng(lesion.seed), across - lesion.place
    width, height = (0.055 + 0.1 * lesion.severity) * rng.uniform(0.8, 1.2), 0.03 + 0.07 * lesion.severity
    mound, share = _bell(offset, width, 3), rng.uniform(0.4, 0.8)
    thickness["new vessels"] += height * share * mound * (1 + 0.7 * _ripple(across, 10, rng))
    thickness["deposit"] += height * (1 - share) * mound * (1 + 0.9 * _ripple(across, 8, rng))
    for name in ("ellipsoid zone", "outer segments", "outer nuclear"):
        thickness[name] *= 1 - 0.5 * mound
    if rng.random() < 0.75:
        beside = offset - rng.choice([-1, 1]) * width * rng.uniform(0.7, 1.1)
        thickness["subretinal fluid"] += height * rng.uniform(0.4, 0.75) * _bell(beside, 0.7 * width, 3)


def _add_swelling(thickness: _Thickness, across: np.ndarray, lesion: Lesion) -> None:
    swelling = (0.025 + 0.1 * lesion.severity) * _bell(across - lesion.place, 0.08 + 0.11 * lesion.severity)
    thickness["inner nuclear"] += 0.35 * swelling
    thickness["outer plexiform"] += 0.2 * swelling
    thickness["outer nuclear"] += 0.45 * swelling


def _add_drusen(thickness: _Thickness, across: np.ndarray, lesion: Lesion) -> None:
    rng, count = np.random.default_rng(lesion.seed), 2 + round(5 * lesion.severity)
    for position in range(count):
        place = lesion.place + 0.07 * (position - (count - 1) / 2 + rng.uniform(-0.3, 0.3))
        height = (0.022 + 0.03 * lesion.severity) * rng.uniform(0.6, 1.1)
        bump = _bell(across - place, 0.008 + height * rng.uniform(0.25, 0.45))
        thickness["deposit"] += height * bump
        for name in ("outer nuclear", "outer plexiform", "inner nuclear"):  # these give way, so the surface stays
            thickness[name] *= 1 - min(0.8, 13 * height) * bump


_DEFORMATIONS = {"CNV": _add_new_vessels, "DME": _add_swelling, "DRUSEN": _add_drusen}


def _retina(tops: dict[str, np.ndarray], floor: np.ndarray, height: int, anatomy: np.random.Generator) -> np.ndarray:
    """Reflectance, summed down from the step at each boundary. A step is shared between two rows, so none is jagged."""
    levels = [reflectance * anatomy.uniform(0.92, 1.08) for _, reflectance, _ in _LAYERS.values()]
    steps, columns = np.zeros((height + 2, len(floor)), np.float32), np.arange(len(floor))
    for boundary, step in zip([*tops.values(), floor], np.diff([0, *levels, 0]), strict=True):
        part, row = np.modf(np.clip(boundary * height, 0, height))
        steps[row.astype(int), columns] += step * (1 - part)
        steps[row.astype(int) + 1, columns] += step * part
    return steps[:height].cumsum(axis=0)


def _choroid(below: np.ndarray, anatomy: np.random.Generator, visit: np.random.Generator) -> np.ndarray:
    reach, inside = anatomy.uniform(0.07, 0.14), np.maximum(below, 0)
    lumens = np.clip(_texture(below.shape, (46, 52), visit), -0.4, 1) * _bell(below - 0.5 * reach, 0.4 * reach)
    glow = 0.3 * np.exp(-inside / (1.2 * reach)) + 0.14 * _bell(inside, 1.2 * reach)
    return np.clip(below * len(below) + 0.5, 0, 1) * glow * (1 - 0.42 * lumens)


def _vessel_shadows(
    across: np.ndarray, below: np.ndarray, anatomy: np.random.Generator, visit: np.random.Generator
) -> np.ndarray:
    shade = np.zeros(len(across), np.float32)
    for _ in range(anatomy.integers(2, 7)):
        place = 0.5 + anatomy.choice([-1, 1]) * anatomy.uniform(0.14, 0.5) + visit.uniform(-0.03, 0.03)
        shade = np.maximum(shade, visit.uniform(0.15, 0.6) * _bell(across - place, anatomy.uniform(0.003, 0.008)))
    return 1 - shade.astype(np.float32) * np.clip(below / 0.02, -0.5, 1)  # the vessel itself is bright


def _fluid_pockets(
    across: np.ndarray, depth: np.ndarray, tops: dict[str, np.ndarray], lesion: Lesion, number: int
) -> np.ndarray:
    """How much of each pixel is fluid: a row of upright cysts, largest in the middle."""
    rng, count = np.random.default_rng([lesion.seed, number, 2]), 2 + round(6 * lesion.severity)
    spacing, pockets = 0.028 + 0.014 * lesion.severity, np.zeros((len(depth), len(across)), np.float32)
    for position in np.arange(count) - (count - 1) / 2:
        offset = across - lesion.place - spacing * (position + rng.uniform(-0.12, 0.12))
        near = np.abs(offset) < spacing
        top, bottom = tops["inner nuclear"][near], tops["limiting membrane"][near]
        half = rng.uniform(0.22, 0.42) * (1 - abs(position) / count)
        level = rng.uniform(half, 0.9 - half) + offset[near] * rng.uniform(-3, 3)
        down = ((depth - top) / (bottom - top) - level) / half
        radius = np.hypot(offset[near] / (spacing * rng.uniform(0.32, 0.48)), down)
        pockets[:, near] = np.maximum(pockets[:, near], np.clip(0.5 + 4 * (1 - radius), 0, 1))
    return pockets


def _imaged(
    tissue: np.ndarray, depth: np.ndarray, anatomy: np.random.Generator, visit: np.random.Generator
) -> np.ndarray:
    """What the device makes of the tissue: blur, uneven gain, speckle, and noise that fades with depth."""
    gain, noise = anatomy.uniform(0.75, 1.15) * visit.uniform(0.92, 1.08), anatomy.uniform(0.025, 0.075)
    lighting = gain * (1 + 0.15 * _ripple(np.linspace(0, 1, tissue.shape[1]), 1.5, visit)).astype(np.float32)
    signal = cv2.GaussianBlur(tissue, (0, 0), 0.65 * len(depth) / 256) * lighting
    grain = cv2.GaussianBlur(visit.standard_normal(tissue.shape, np.float32), (3, 3), 0.6, sigmaY=0.45)
    background = anatomy.uniform(0.04, 0.14) * (1.1 - 0.8 * depth)
    picture = np.sqrt(signal**2 + background**2) + grain * (2.2 * noise * signal + noise * (1.2 - 0.7 * depth))
    return (255 * picture).clip(0, 255).astype(np.uint8)


def draw_fundus(eye: Eye, number: int = 0, side: int = 256) -> np.ndarray:
    """One of the eye's colour pictures, as square uint8 RGB. Its signs lie where the scans show the lesions."""
    anatomy, visit = np.random.default_rng([eye.seed, 0, 2]), np.random.default_rng([eye.seed, number, 3])
    y, x = (np.mgrid[:side, :side].astype(np.float32) + 0.5) / side
    nasal = 1 if eye.side == "OD" else -1
    macula = 0.5 + visit.uniform(-0.03, 0.03, 2)
    disc = macula + np.array([nasal * anatomy.uniform(0.27, 0.32), anatomy.uniform(-0.04, 0)])

    def spot(centre: np.ndarray, radius: float, power: int = 2) -> np.ndarray:
        return _bell(np.hypot(x - float(centre[0]), y - float(centre[1])), radius, power)

    coats = [
        ((95, 35, 20), 0.6 * spot(macula, 0.08)),
        ((250, 205, 130), spot(disc, anatomy.uniform(0.055, 0.07), 6)),
        ((255, 240, 200), spot(disc, 0.028, 4)),
        ((115, 22, 18), 0.75 * _vessel_tree(disc, nasal, side, anatomy)),
    ]
    for name, lesion in eye.lesions.items():
        rng, centre = np.random.default_rng(lesion.seed), macula + np.array([0.35 * (lesion.place - 0.5), 0])
        for colour, most, radius, spread in _FUNDUS_SIGNS[name]:
            places = centre + rng.normal(0, spread, (round(most * (0.3 + 0.7 * lesion.severity)), 2))
            spots = [spot(place, radius * rng.uniform(0.6, 1.3), 4) for place in places]
            coats.append((colour, (0.55 + 0.35 * lesion.severity) * np.max(spots, axis=0)))
    ground = anatomy.uniform((165, 72, 30), (215, 105, 55)).astype(np.float32)
    picture = ground * (1 + 0.025 * _texture(x.shape, (28, 28), anatomy))[..., None]
    for colour, opacity in coats:
        picture += opacity[..., None] * (np.array(colour, np.float32) - picture)
    picture += 3 * visit.standard_normal((side, side, 1), np.float32)
    distance = np.hypot(x - 0.5, y - 0.5)
    lighting = visit.uniform(0.8, 1.15) * (1 - 1.6 * distance**2) * np.clip((0.485 - distance) * side, 0, 1)
    return (picture * lighting[..., None]).clip(0, 255).astype(np.uint8)


# Colour, greatest number, radius and scatter of the spots.
_FUNDUS_SIGNS = {
    "CNV": [((170, 160, 115), 5, 0.035, 0.018), ((90, 10, 10), 5, 0.024, 0.035)],  # membrane, haemorrhage
    "DME": [((255, 240, 150), 26, 0.006, 0.04), ((105, 10, 10), 20, 0.008, 0.11)],  # exudates, dot haemorrhages
    "DRUSEN": [((235, 185, 95), 24, 0.012, 0.055)],
}


def _vessel_tree(disc: np.ndarray, nasal: int, side: int, rng: np.random.Generator) -> np.ndarray:
    """The opacity of vessels that leave the disc and arch around the macula."""
    canvas, along = np.zeros((512, 512), np.uint8), np.linspace(0, 1, 40)
    for reach, rise in ((0.7, 0.2), (0.65, 0.3), (0.4, 0.45), (-0.25, 0.35), (-0.3, 0.12)):
        for sign in (-1, 1):
            down = sign * rise * rng.uniform(0.85, 1.15) * np.sin(1.9 * along) + 0.03 * along * _ripple(along, 4, rng)
            trunk = disc + np.column_stack([-nasal * reach * along**1.8, down])
            paths = [(trunk[:22], 4 if reach > 0.5 else 2), (trunk, 2)]
            for fork in rng.integers(14, 34, 2):
                twig = np.outer(along, (-nasal * reach * 0.2, rng.uniform(-0.12, 0.12)))
                paths.append((trunk[fork] + twig + 0.015 * (along * _ripple(along, 2, rng))[:, None], 1))
            for path, width in paths:
                cv2.polylines(canvas, [np.rint(path * 512).astype(np.int32)], False, (255,), width, cv2.LINE_AA)
    return cv2.resize(canvas, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32) / 255

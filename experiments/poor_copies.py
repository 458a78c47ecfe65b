"""Scans as they come on a bad day: each flaw at a random strength, place and angle."""

from collections.abc import Callable

import cv2
import numpy as np

from octkeras.data.prepare.retina import fill_mask

Flaw = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]  # of a scan, given another of its size


def spoiled(flaw: str, scan: np.ndarray, other: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A grey scan with one of the `FLAWS`. The other scan is for the pictures that hold two."""
    first, second = (_without_fill(each) for each in (scan, cv2.resize(other, scan.shape[::-1])))
    return FLAWS[flaw](first, second, rng).clip(0, 255).astype(np.uint8)


def _without_fill(scan: np.ndarray) -> np.ndarray:
    return np.where(fill_mask(scan), np.percentile(scan, 25), scan).astype(np.float32)


def _darkness(scan: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.abs(rng.normal(rng.uniform(0, 15), rng.uniform(0, 10), scan.shape))


def _stretch(scan: np.ndarray, widths: tuple[float, float], rng: np.random.Generator) -> np.ndarray:
    width = rng.uniform(*widths)
    return np.abs(np.linspace(0, 1, scan.shape[1]) - rng.uniform(width / 2, 1 - width / 2)) < width / 2


def _blink(scan: np.ndarray, _: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.where(_stretch(scan, (0.08, 0.5), rng), _darkness(scan, rng), scan)


def _shadow(scan: np.ndarray, _: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shade = cv2.GaussianBlur(_stretch(scan, (0.15, 0.4), rng)[None].astype(np.float32), (0, 0), scan.shape[1] / 60)
    return scan * (1 - rng.uniform(0.7, 0.9) * shade) + shade * _darkness(scan, rng)


def _dim(scan: np.ndarray, _: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return scan * rng.uniform(0.06, 0.3) + _darkness(scan, rng)


def _noise(scan: np.ndarray, _: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return scan + rng.normal(0, rng.uniform(50, 90), scan.shape)


def _blur(scan: np.ndarray, _: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return cv2.GaussianBlur(scan, (0, 0), len(scan) * rng.uniform(0.008, 0.02))


def _tilt(scan: np.ndarray, _: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    height, width = scan.shape
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), rng.choice((-1, 1)) * rng.uniform(20, 45), 1)
    return cv2.warpAffine(scan, turn, (width, height), borderValue=(float(rng.choice((0, 10, 255))),))


def _middle(scan: np.ndarray) -> int:
    """A row within the retina."""
    smooth = cv2.blur(scan, (15, 15))
    return int(np.median(np.nonzero(smooth > np.percentile(smooth, 92))[0]))


def _moved(scan: np.ndarray, down: int) -> np.ndarray:
    move = np.array([[1, 0, 0], [0, 1, down]], np.float32)
    return cv2.warpAffine(scan, move, scan.shape[::-1], borderValue=(float(np.percentile(scan, 25)),))


def _cut_off(scan: np.ndarray, _: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _moved(scan, int(rng.choice((0, len(scan)))) - _middle(scan))


def _folded(scan: np.ndarray, _: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.maximum(_moved(scan, -_middle(scan)), _moved(scan[::-1], _middle(scan) - len(scan)))


def _jump(scan: np.ndarray, _: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    down = round(rng.choice((-1, 1)) * rng.uniform(0.04, 0.12) * len(scan))
    return np.where(np.linspace(0, 1, scan.shape[1]) > rng.uniform(0.15, 0.85), _moved(scan, down), scan)


def _joined(axis: int, dividers: tuple[int, ...]) -> Flaw:
    def flaw(scan: np.ndarray, other: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        divider = np.full_like(scan, rng.choice((0, 128, 255))).take(range(rng.choice(dividers)), axis)
        return np.concatenate([scan, divider, other], axis)

    return flaw


FLAWS: dict[str, Flaw] = {
    "blink": _blink,
    "shadow": _shadow,
    "dim": _dim,
    "noise": _noise,
    "blur": _blur,
    "tilt": _tilt,
    "cut off": _cut_off,
    "folded": _folded,
    "jump": _jump,
    "stacked": _joined(0, (0,)),
    "stacked, divided": _joined(0, (2, 10, 40)),
    "side by side": _joined(1, (0,)),
    "side by side, divided": _joined(1, (2, 10, 40)),
}

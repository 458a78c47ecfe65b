"""Random changes to a picture, decided wholly by a seed."""

from collections.abc import Callable, Mapping, Sequence

import cv2
import numpy as np

from ...recipe import Augmentation
from .other_slices import off_centre, with_noise, with_shadows

_SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13  # Pillow's SMOOTH filter


def augmented(
    pixels: np.ndarray, settings: Augmentation, seed: Sequence[int], mirror: bool | None = None
) -> np.ndarray:
    """A changed copy of uint8 (H, W, 1 or 3) pixels. `mirror` forces the horizontal flip on or off.

    Geometry is measured on the picture as if it were square, so one seed moves every size of it alike.
    What comes into view from outside is black.
    """
    rng = np.random.default_rng(seed)
    heads = rng.random(2) < 0.5
    amounts = _drawn_amounts(settings, rng)
    mirror = settings.flip and heads[0] if mirror is None else mirror
    picture = pixels.copy()
    for name, plain in _PLAIN_VERSIONS.items():
        if amount := amounts[name]:
            picture = cv2.addWeighted(picture, 1 + amount, plain(picture), -amount, 0).reshape(pixels.shape)
    picture = _warped(picture, _motion(amounts, mirror, settings.flip_vertical and heads[1]))
    if deviation := abs(amounts["speckle"]):  # after the warp, which would smooth it
        gain = 1 + deviation * rng.standard_normal((*pixels.shape[:2], 1), np.float32)
        picture = np.rint(picture * gain).clip(0, 255).astype(np.uint8)
    return picture


def as_other_slice(pixels: np.ndarray, settings: Augmentation, seed: Sequence[int], healthy: bool) -> np.ndarray:
    """From a B-scan, uint8 (H, W, 1), to a copy that is off centre, shadowed and noisy as the settings say."""
    scan, rngs = np.ascontiguousarray(pixels[..., 0]), np.random.default_rng(seed).spawn(3)
    if settings.off_centre:
        scan = off_centre(scan, settings.off_centre, healthy, rngs[0])
    if settings.shadows:
        scan = with_shadows(scan, settings.shadows, rngs[1])
    if settings.noise:
        scan = with_noise(scan, settings.noise, rngs[2])
    return scan[..., None]


def _drawn_amounts(settings: Augmentation, rng: np.random.Generator) -> dict[str, float]:
    """A signed amount for each change. All are always drawn, so that one setting never alters another's draw."""
    amounts = {}
    for name in ("rotation", "shear", "shift", "zoom", "axial_scale", *_PLAIN_VERSIONS, "speckle"):
        limit = getattr(settings, name) if rng.random() < settings.probability else 0
        amounts[name] = limit * rng.uniform(-1, 1)
        if name == "shift":
            amounts["shift_down"] = limit * rng.uniform(-1, 1)
    return amounts


def _motion(amounts: Mapping[str, float], mirror: bool, upside_down: bool) -> np.ndarray:
    """The affine map of (x, y, 1), on a picture of side 1 whose centre is the origin."""
    angle, shear = np.radians([amounts["rotation"], amounts["shear"]])
    cos, sin, zoom = np.cos(angle), np.sin(angle), 1 + amounts["zoom"]
    flip = np.diag([-1 if mirror else 1, -1 if upside_down else 1, 1])
    turn_and_shift = np.array([[cos, -sin, amounts["shift"]], [sin, cos, amounts["shift_down"]], [0, 0, 1]])
    slant = np.array([[1, np.tan(shear), 0], [0, 1, 0], [0, 0, 1]])
    return flip @ turn_and_shift @ slant @ np.diag([zoom, zoom * (1 + amounts["axial_scale"]), 1])


def _warped(picture: np.ndarray, motion: np.ndarray) -> np.ndarray:
    if np.array_equal(motion, np.eye(3)):
        return picture
    height, width = picture.shape[:2]
    to_pixels = np.array([[width, 0, (width - 1) / 2], [0, height, (height - 1) / 2], [0, 0, 1]])
    matrix = to_pixels @ motion @ np.linalg.inv(to_pixels)
    return cv2.warpAffine(picture, matrix[:2], (width, height), flags=cv2.INTER_LINEAR).reshape(picture.shape)


def _grey(picture: np.ndarray) -> np.ndarray:
    if picture.shape[2] == 1:
        return picture
    return cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _mean_grey(picture: np.ndarray) -> np.ndarray:
    return np.full_like(picture, round(cv2.mean(_grey(picture))[0]))


def _smoothed(picture: np.ndarray) -> np.ndarray:
    smooth = picture.copy()
    smooth[1:-1, 1:-1] = cv2.filter2D(picture, -1, _SMOOTHING).reshape(picture.shape)[1:-1, 1:-1]
    return smooth


# As in Pillow's ImageEnhance, a factor of 0 gives the picture without the quality, and 1 the picture itself.
_PLAIN_VERSIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "brightness": np.zeros_like,
    "contrast": _mean_grey,
    "sharpness": _smoothed,
    "colour": _grey,
}

"""Making a clean scan through the fovea look like the other slices of a volume, as a clinic's device takes them.

A model that has seen only scans through the fovea takes the lack of a pit, noise and vessels for disease.
Scans are uint8 (H, W), flattened and cropped.
"""

import cv2
import numpy as np

_MOST_VESSELS = 6


def middle_kept(healthy: bool) -> tuple[float, float]:
    """The least and the most of its width that a scan's middle keeps. A lesion must stay; a healthy pit may go."""
    return (0.0, 0.9) if healthy else (0.5, 1.0)


def off_centre(scan: np.ndarray, shift: float, healthy: bool, rng: np.random.Generator) -> np.ndarray:
    """From a scan to one whose middle third is narrowed and moved by up to `shift`, among its ends' reflections."""
    height, width = scan.shape
    end = round(width * rng.uniform(0.28, 0.36))
    left, middle, right = scan[:, :end], scan[:, end:-end], scan[:, -end:]
    narrowed = max(round(middle.shape[1] * rng.uniform(*middle_kept(healthy))), 1)
    middle = cv2.resize(middle, (narrowed, height), interpolation=cv2.INTER_AREA)
    before = np.pad(left, ((0, 0), (2 * width, 0)), "symmetric")
    after = np.pad(right, ((0, 0), (0, 2 * width)), "symmetric")
    centre = 2 * width + end + narrowed // 2 + round(width * shift * rng.uniform(-1, 1))
    half = round(width / 2 * rng.uniform(0.85, 1.2))
    return cv2.resize(np.hstack([before, middle, after])[:, centre - half : centre + half], (width, height))


def with_shadows(scan: np.ndarray, darkest: float, rng: np.random.Generator) -> np.ndarray:
    """From a scan to the same with thin shadows, as vessels in the inner retina cast on all below them."""
    height, width = scan.shape
    across, light = np.linspace(0, 1, width), np.ones(width)
    for _ in range(rng.integers(_MOST_VESSELS + 1)):
        place, radius = rng.random(), rng.uniform(0.0026, 0.0078)
        light *= 1 - darkest * rng.uniform(0.3, 1) * np.exp(-(((across - place) / radius) ** 2))
    below_vessels = np.interp(np.linspace(0, 1, height), (0.35, 0.5), (0, 1))[:, None]
    return (scan * (1 - below_vessels * (1 - light))).astype(np.uint8)


def with_noise(scan: np.ndarray, strongest: float, rng: np.random.Generator) -> np.ndarray:
    """From a scan to the same with noise of up to `strongest` of the grey range, most of it in the dark."""
    height, width = scan.shape
    grid = round(height * rng.uniform(0.7, 1)), round(width * rng.uniform(0.7, 1))
    grain = cv2.resize(rng.standard_normal(grid, np.float32), (width, height))
    deviation = 255 * strongest * rng.uniform(0.15, 1) * np.clip(1.15 - scan / 200, 0.25, 1)
    return (scan + deviation * grain / grain.std()).clip(0, 255).astype(np.uint8)

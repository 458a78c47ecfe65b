"""Pictures that are small enough to embed in a page."""

import cv2
import numpy as np


def thumbnail(picture: np.ndarray, longest_side: int) -> bytes:
    """A JPEG of grey or RGB pixels. A smaller picture is not enlarged."""
    scale = min(1, longest_side / max(picture.shape[:2]))
    height, width = (max(1, round(side * scale)) for side in picture.shape[:2])
    small = cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
    _, jpeg = cv2.imencode(".jpg", small[..., ::-1] if small.ndim == 3 else small, [cv2.IMWRITE_JPEG_QUALITY, 80])
    return jpeg.tobytes()

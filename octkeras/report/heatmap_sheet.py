"""A heat map as a figure: the clean image, the map beside it, and the class and probability that it explains."""

import io
from base64 import b64encode
from html import escape

import numpy as np
from PIL import Image

from .wording import percent

_WIDTH, _GAP, _CAPTION = 480, 8, 36  # of one picture, between the two, and below them


def heatmap_sheet(picture: np.ndarray, overlaid: np.ndarray, name: str, probability: float | None, remark: str) -> str:
    """An SVG of a picture and its heat map, over a caption. Unlike a PNG, it shows a class's name in any script."""
    height, width = round(_WIDTH * picture.shape[0] / picture.shape[1]), 2 * _WIDTH + _GAP
    images = [
        f'<image x="{x}" width="{_WIDTH}" height="{height}" xlink:href="data:image/png;base64,{_png(pixels)}"/>'
        for x, pixels in ((0, picture), (_WIDTH + _GAP, overlaid))
    ]
    likelihood = "" if probability is None else f", probability {percent(probability)}"
    caption = f"Evidence for {name}{likelihood}. {remark}"
    text = escape("".join(letter if letter.isprintable() else " " for letter in caption.strip()))
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" '
        f'viewBox="0 0 {width} {height + _CAPTION}"><rect width="100%" height="100%" fill="white"/>{"".join(images)}'
        f'<text x="4" y="{height + 24}" font-family="Helvetica, Arial, sans-serif" font-size="16">{text}</text></svg>\n'
    )


def _png(pixels: np.ndarray) -> str:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG", compress_level=1)
    return b64encode(content.getvalue()).decode()

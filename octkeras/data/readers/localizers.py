"""What a Heidelberg export holds beside a volume's slices: its photograph, their lines on it, and the thickness."""

import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from ..dataset import Case, ImageRef
from ..formats import heidelberg_vol, heidelberg_xml
from ..formats.contents import read_at
from ..formats.images import Unreadable, read_image, reading
from .xml_exports import picture_key

_VOL_HEADER = struct.Struct("<12x3I24x2I2d28xI104x2i")
_VOL_GRID = struct.Struct("<4xd32xf12xf")  # the innermost circle's diameter, the centre point, and that circle's mean


@dataclass(frozen=True)
class Thickness:
    """The retina's thickness as the device measured it, in micrometres."""

    diameter: float  # of the grid's innermost circle, in mm
    mean: int  # in that circle
    centre: int | None  # at its centre point


@dataclass(frozen=True)
class Localizer:
    """A volume's infrared photograph, with each slice's line as x, y, x, y from 0 to 1, by its position."""

    photograph: np.ndarray | None = None
    lines: Mapping[int | None, list[float]] = field(default_factory=dict)
    thickness: Thickness | None = None


def localizer_of(case: Case) -> Localizer:
    """From any slice of a volume to what its export holds. What is absent or damaged is left out."""
    if "oct" not in case.images:
        return Localizer()
    path = case.images["oct"].path
    if path.suffix.lower() in heidelberg_vol.SUFFIXES:
        with suppress(Unreadable), reading(path):
            return _of_vol(path)
    elif case.volume and (name := Path(case.volume).name.rsplit(".", 1))[-1].lower().startswith("xml"):
        export = path.with_name(f"{name[0]}.{name[-1][:3]}")  # a volume has its export's name, and maybe a number
        with suppress(Unreadable), reading(export):
            return _of_xml(export, picture_key(path.name))
    return Localizer()


def _of_vol(path: Path) -> Localizer:
    with path.open("rb") as file:
        header = _VOL_HEADER.unpack(read_at(file, 0, _VOL_HEADER.size))
        columns, slices, rows, width, height, scale_x, scale_y, slice_header, grid_type, grid_start = header
        pixels = np.frombuffer(read_at(file, 2048, width * height), np.uint8).reshape(height, width)
        starts = (2048 + pixels.size + number * (slice_header + 4 * columns * rows) for number in range(slices))
        ends = [struct.unpack("<4d", read_at(file, start + 16, 32)) for start in starts]
        thickness = None
        with suppress(ValueError):
            diameter, centre, mean = _VOL_GRID.unpack(read_at(file, grid_start, _VOL_GRID.size))
            thickness = _thickness(diameter, mean, centre) if 1 <= grid_type <= 3 else None  # others have no circles
    lines = _lines(dict(enumerate(ends)), width * scale_x, height * scale_y)
    return Localizer(pixels if pixels.size else None, lines | {None: lines[0]} if len(lines) == 1 else lines, thickness)


def _of_xml(export: Path, key: str) -> Localizer:
    positions = {picture_key(each.name): each.position for each in heidelberg_xml.pictures(export)}
    for series in ElementTree.parse(export).iter("Series"):  # `pictures` has refused what is too large or has entities
        images = {_key_of(image): image for image in series.iterfind("Image")}
        if key in images:
            break
    else:
        return Localizer()
    grid = ("Diameter1", "Zone[Name='C0']/AvgThickness", "CentralThickness")
    thickness = _thickness(*(_number(series, f"ThicknessGrid/{name}") for name in grid))
    photographs = (image for image in images.values() if image.findtext("ImageType/Type", "").strip() == "LOCALIZER")
    if (photograph := next(photographs, None)) is None:
        return Localizer(thickness=thickness)
    ends = {
        positions[own]: tuple(_number(image, f"*/{end}/Coord/{axis}") for end in ("Start", "End") for axis in "XY")
        for own, image in images.items()
        if own in positions and image is not photograph
    }
    width, height = (
        _number(photograph, f"*/{side}") * _number(photograph, f"*/Scale{axis}")
        for side, axis in (("Width", "X"), ("Height", "Y"))
    )
    wanted = _key_of(photograph)
    for path in export.parent.iterdir():
        if picture_key(path.name) == wanted and path != export:
            with suppress(Unreadable):
                return Localizer(read_image(ImageRef(path)), _lines(ends, width, height), thickness)
    return Localizer(thickness=thickness)


def _key_of(image: ElementTree.Element) -> str:
    return picture_key(PureWindowsPath(image.findtext("ImageData/ExamURL", "").strip()).name)


def _number(parent: ElementTree.Element, path: str) -> float:
    with suppress(ValueError):
        return float(parent.findtext(path, "").replace(",", "."))
    return np.nan


def _lines(ends: Mapping[int, tuple[float, ...]], width: float, height: float) -> dict[int | None, list[float]]:
    """From millimetres to shares of the photograph."""
    if not (width > 0 and height > 0):
        return {}
    shares = {position: np.divide(line, [width, height] * 2) for position, line in ends.items()}
    return {position: line.round(4).tolist() for position, line in shares.items() if np.isfinite(line).all()}


def _thickness(diameter: float, mean: float, centre: float) -> Thickness | None:
    """From millimetres. A device writes 0 or the largest float where it found no layers."""
    if not (diameter > 0 and 0 < mean < 3):
        return None
    return Thickness(round(diameter, 2), round(1000 * mean), round(1000 * centre) if 0 < centre < 3 else None)

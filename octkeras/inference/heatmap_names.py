"""Where each image's heat map goes: under the image's own path, as far as every file system allows."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from ..data.names import folded
from ..support.cache import key_of

_LONGEST = 255 - len(".branch-10.png")  # bytes
_KEPT = 200  # bytes of a name that is followed by a hash
_FORBIDDEN = re.compile(r'[\\:*?"<>|\x00-\x1f]')


def map_names(images: Sequence[str]) -> list[str]:
    """From images' ids, their maps' relative paths, without an ending.

    No two are alike, even in letter case, and none leaves its folder.
    """
    paths = [_inside(image) for image in images]
    taken = Counter(folded(f"{path}.png") for path in paths)
    taken.update({folded(str(folder)) for path in paths for folder in path.parents})
    return [
        str(path if taken[folded(f"{path}.png")] == 1 else path.with_name(_marked(path.name, image)))
        for image, path in zip(images, paths, strict=True)
    ]


def _inside(image: str) -> PurePosixPath:
    without_drive = re.sub(r"^([A-Za-z]):/", r"\1/", image)
    return PurePosixPath(*(_allowed(part) for part in without_drive.split("/") if part))


def _allowed(part: str) -> str:
    if part == "..":
        return "_up_"
    if _FORBIDDEN.search(part) or len(os.fsencode(part)) > _LONGEST:
        return _marked(_FORBIDDEN.sub("_", part), part)
    return part


def _marked(name: str, original: str) -> str:
    return f"{os.fsencode(name)[:_KEPT].decode(errors='ignore')}~{key_of(original)[:12]}"

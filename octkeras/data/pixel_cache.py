"""The pixel cache: each image is decoded and prepared once, and its views are drawn from that."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import cv2
import numpy as np
import PIL

from ..recipe import Augmentation
from ..support.cache import DiskCache, has_room, key_of
from ..support.errors import UserError
from . import prepare as preparation
from .augment.other_slices import middle_kept
from .augment.transforms import as_other_slice, augmented
from .dataset import Case, ImageRef
from .formats import images
from .prepare import Input


@dataclass(frozen=True, slots=True)
class View:
    """A fixed view by its number, where 0 is the image itself, or a fresh one by its draw."""

    number: int = 0
    draw: tuple[int, ...] = ()


PLAIN = View()


class PixelCache:
    """The views of the cases at one input of a model."""

    def __init__(self, spec: Input, augment: Augmentation, digests: Mapping[ImageRef, str], cache: Path) -> None:
        self.spec = spec
        self.made_by = (astuple(spec), images.VERSION, preparation.VERSION, cv2.__version__, PIL.__version__)
        self._augment = augment
        self._changes = augment.model_dump(exclude={"views"})
        self._digests = digests
        self._disk = DiskCache(cache, "pixels", *self.made_by)
        self.storing = has_room(cache, len(digests) * int(np.prod(spec.shape)))

    def key(self, case: Case, view: View) -> str:
        """From a case and a fixed view to a key by content. No run's seed is in it, so runs share their views."""
        content = self._digests[case.images[self.spec.modality]]
        return key_of(content, view.number, self._changes, middle_kept(case.healthy)) if view.number else content

    def has(self, case: Case) -> bool:
        """Whether the case's prepared picture is stored."""
        return self._disk.has(self.key(case, PLAIN))

    def view(self, case: Case, view: View = PLAIN) -> np.ndarray:
        """From a case to one view of its prepared picture, as uint8 of `spec.shape`."""
        ref = case.images[self.spec.modality]
        pixels = self._prepared(ref)
        if view == PLAIN:
            return pixels
        seed = int(self._digests[ref][:8], 16), view.number, *view.draw
        if self.spec.modality == "oct":
            pixels = as_other_slice(pixels, self._augment, seed, case.healthy)
        if view == View(1) and self._augment.flip:
            return np.ascontiguousarray(pixels[:, ::-1])
        mirror = bool(view.number % 2) if self._augment.flip and not view.draw else None
        return augmented(pixels, self._augment, seed, mirror)

    def batch(self, cases: Sequence[Case], views: Sequence[View]) -> list[np.ndarray]:
        """From cases, and a view for each, to a list of one array: their stacked pixels."""
        return [np.stack([self.view(case, view) for case, view in zip(cases, views, strict=True)])]

    def _prepared(self, ref: ImageRef) -> np.ndarray:
        content = self._digests[ref]
        if (stored := self._disk.get(content)) is not None:
            return np.frombuffer(stored, np.uint8).reshape(self.spec.shape)
        pixels = preparation.prepare(images.read_image(ref), self.spec)
        if images.digest(ref) != content:
            raise UserError(f"'{ref.path}' changed during the run. Let the copy or edit finish, then run again.")
        if self.storing:
            self._disk.put(content, pixels.tobytes())
        return pixels

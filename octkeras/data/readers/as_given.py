"""Images under the names that the caller gave them, so that our tables join with theirs."""

from collections.abc import Iterable
from dataclasses import replace

from ..dataset import Case, Omission


class AsGiven:
    """Renames images, from pairs of the id that a reader gives a file or a folder and the caller's name for it."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._given: dict[str, str] = {}
        for own, name in pairs:
            self._given.setdefault(own, name)

    def name(self, image: str) -> str:
        """From an id to the caller's name. A frame or an inner file keeps the rest: `eye.dcm#3`, `visit/07.png`."""
        if (own := self.holder(image)) is None:
            return image
        name, rest = self._given[own], image.removeprefix(own)
        return name.rstrip("/\\") + rest if rest else name

    def holder(self, image: str) -> str | None:
        """The id of what was given: the image itself, its volume's file, or the nearest folder around it."""
        if image in self._given:
            return image
        if (file := image.rpartition("#")[0]) in self._given:
            return file
        while image := image.rpartition("/")[0]:
            if image in self._given:
                return image
        return None

    def cases(self, cases: Iterable[Case]) -> list[Case]:
        """The cases, with the caller's names for their ids and volumes."""
        return [replace(case, id=self.name(case.id), volume=case.volume and self.name(case.volume)) for case in cases]

    def omissions(self, omitted: Iterable[Omission]) -> list[Omission]:
        """The omissions, with the caller's names for their images."""
        return [replace(omission, image=self.name(omission.image)) for omission in omitted]

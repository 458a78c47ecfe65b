"""What the viewer shows of a worklist's scans: pictures, heat maps and photographs, small enough for one page."""

import io
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ..data.dataset import Case
from ..data.formats.images import Unreadable, read_image
from ..data.readers.localizers import Thickness, localizer_of
from ..evaluation.decisions import Policy
from ..evaluation.neighbours import FEWEST_SLICES
from ..inference.heat import QUIET, Explaining, explained_classes, heat_layer
from ..report.html_pages import shrunk, thumbnail
from ..report.wording import percent
from ..support.threads import in_threads
from .worklist import Entry, Scan

_PAGE_BYTES = 17_000_000  # of pictures in a saved page. As text they take a third more, and it can still be mailed.
_MOST_SHARES = 1700  # of those bytes. With less than one, a slice would show too little.
_FIRST_SHARES = 3  # for the scan on which an entry opens; any other picture has one
_LONGEST_SIDE, _PHOTOGRAPH_SIDE, _HEAT_SIDE = 1536, 512, 128
_BATCH = 32


@dataclass(frozen=True)
class View:
    """One picture of a scan as a JPEG, and its heat map as a transparent layer."""

    picture: bytes
    explained: str | None = None  # the class of its heat map, if one was drawn
    heat: bytes | None = None  # None also if that is empty


@dataclass(frozen=True)
class Surroundings:
    """A `Localizer`, with its photograph as a JPEG."""

    photograph: bytes | None = None
    lines: Mapping[int | None, list[float]] = field(default_factory=dict)
    thickness: Thickness | None = None


@dataclass
class Views:
    """The pictures of scans, which outlast their files."""

    scans: dict[str, dict[str, View]] = field(default_factory=dict)  # by id and modality
    volumes: dict[str, Surroundings] = field(default_factory=dict)

    def around(self, case: Case) -> Surroundings:
        return self.volumes.get(case.volume or case.id, Surroundings())

    def pictures(self) -> Iterator[bytes]:
        for own in self.scans.values():
            yield from (picture for view in own.values() for picture in (view.picture, view.heat) if picture)
        yield from (each.photograph for each in self.volumes.values() if each.photograph)


def for_one_page(entries: Sequence[Entry]) -> list[tuple[Scan, int]]:
    """The scans for which a saved page has room, with their shares of it: first the one on which each entry opens."""
    firsts = [(entry.first, _FIRST_SHARES) for entry in entries if entry.first]
    wanted = firsts + [(scan, 1) for entry in entries for scan in entry.scans if scan is not entry.first]
    totals = np.cumsum([shares for _, shares in wanted])
    return wanted[: np.searchsorted(totals, _MOST_SHARES, "right")]


def views_of(
    entries: Sequence[Entry],
    scans: Sequence[Scan],
    explainer: Explaining | None,
    branches: Sequence[str],
    policy: Policy,
) -> Views:
    """Read the pictures of some of the entries' `scans`. `branches` has the modality of each of the model's inputs.

    A heat map costs as much as an answer, so the plainly healthy slices of a dense volume get none.
    """
    cases = {scan.case.volume or scan.case.id: scan.case for entry in entries for scan in entry.scans}
    volumes = dict(zip(cases, in_threads(_surroundings, cases.values()), strict=True))
    views = dict(zip((scan.case.id for scan in scans), in_threads(_plain_views, scans), strict=True))
    worth = {
        scan.case.id
        for entry in entries
        for scan in entry.scans
        if scan is entry.first or scan.abnormal or scan.answer.unsure or len(entry.scans) < FEWEST_SLICES
    }
    explained = [scan for scan in scans if scan.case.id in worth and scan.answer.probabilities and views[scan.case.id]]
    if explainer:
        _add_heat(views, explained, explainer, branches, policy)
    return Views(views, {name: each for name, each in volumes.items() if each != Surroundings()})


def _add_heat(
    views: Mapping[str, dict[str, View]],
    explained: Sequence[Scan],
    explainer: Explaining,
    branches: Sequence[str],
    policy: Policy,
) -> None:
    """Where several branches see one picture, their maps are joined."""
    classes = policy.task.outputs
    for start in range(0, len(explained), _BATCH):
        some = explained[start : start + _BATCH]
        probabilities = np.array([[scan.answer.probabilities[name] for name in classes] for scan in some])
        columns = explained_classes(probabilities, policy.healthy, classes)
        for scan, column, maps in zip(some, columns, explainer.maps([s.case for s in some], columns), strict=True):
            own = views[scan.case.id]
            for modality, view in own.items():
                heats = [
                    heat for (_, heat), kind in zip(maps, branches, strict=True) if kind == modality or len(own) == 1
                ]
                if heats:
                    own[modality] = View(view.picture, policy.task.explained(column), _layer(np.max(heats, axis=0)))


def embedded(entries: Sequence[Entry], views: Views) -> dict[bytes, str]:
    """The `data:` address of each picture of a saved page, compressed as far as it must be."""
    chosen = for_one_page(entries)
    own = [(view, shares) for scan, shares in chosen for view in views.scans.get(scan.case.id, {}).values()]
    around = {scan.case.volume or scan.case.id: views.around(scan.case).photograph for scan, _ in chosen}
    jpegs = [(view.picture, shares) for view, shares in own] + [(each, 1) for each in around.values() if each]
    heats = [view.heat for view, _ in own if view.heat]
    share = (_PAGE_BYTES - sum(map(len, heats))) / max(sum(shares for _, shares in jpegs), 1)
    rooms = {jpeg: shares * share for jpeg, shares in jpegs}  # one that stands twice has the later, smaller room
    small = in_threads(lambda jpeg: _compressed(jpeg, rooms[jpeg]), rooms)
    addresses = {jpeg: _address("jpeg", content) for jpeg, content in zip(rooms, small, strict=True)}
    return addresses | {heat: _address("webp", heat) for heat in heats}


def for_viewer(entry: Entry, views: Views, addresses: Mapping[bytes, str]) -> list[dict[str, Any]]:
    """An entry's series as `static/viewer.js` takes them. The one to open first has `start`."""
    found = []
    for scans in entry.series:
        case = scans[0].case
        around = views.around(case)
        for modality in sorted(case.images, reverse=True):  # the scan before a paired photograph
            slices = [_slice(scan, views.scans.get(scan.case.id, {}).get(modality), addresses) for scan in scans]
            by_position = {scan.case.position: each for scan, each in zip(scans, slices, strict=True)}
            total = len(slices)
            if case.volume and None not in by_position:
                total = max(case.slices or 0, (scans[-1].case.position or 0) + 1)
                if entry.level != "scan":  # else the other slices have answers of their own
                    lost = {"mark": "cross", "title": "No answer for this slice"}
                    slices = [by_position.get(position, lost) for position in range(total)]
            for position, each in by_position.items():
                each["line"] = around.lines.get(position)
                each |= {"number": position + 1} if case.volume and position is not None else {}
            first = entry.first and entry.first.case.id
            found.append(
                {
                    "name": "Photograph" if modality != max(case.images) else case.volume or "Single scans",
                    "noun": "Slice" if case.volume else "Scan",
                    "slices": slices,
                    "total": total,
                    "start": next((n for n, each in enumerate(slices) if each.get("name") == first), None),
                    "photograph": around.photograph and addresses.get(around.photograph),
                }
            )
    return found


def _slice(scan: Scan, view: View | None, addresses: Mapping[bytes, str]) -> dict[str, Any]:
    answer = scan.answer
    said = "No diagnosis" if answer.predicted is None else ", ".join(answer.predicted) or "No finding"
    facts = {
        "name": scan.case.id,
        "title": said if answer.confidence is None else f"{said}, {percent(answer.confidence)}",
        "why": "; ".join(answer.why),
        "mark": "full" if scan.abnormal else "half" if answer.unsure else None,
    }
    if not view or view.picture not in addresses:
        return facts
    heat = view.heat and addresses[view.heat]
    return facts | {"picture": addresses[view.picture], "heat": heat, "explained": view.explained}


def _plain_views(scan: Scan) -> dict[str, View]:
    try:
        return {kind: View(thumbnail(read_image(ref), _LONGEST_SIDE, 90)) for kind, ref in scan.case.images.items()}
    except Unreadable:  # it has gone since it was answered, and the viewer says that it cannot be shown
        return {}


def _surroundings(case: Case) -> Surroundings:
    found = localizer_of(case)
    photograph = None if found.photograph is None else thumbnail(found.photograph, _PHOTOGRAPH_SIDE, 75)
    return Surroundings(photograph, {} if case.other_kind else found.lines, found.thickness)  # a circle has no line


def _layer(heat: np.ndarray) -> bytes | None:
    if heat.max() < QUIET:
        return None
    layer = cv2.cvtColor(heat_layer(shrunk(heat, _HEAT_SIDE)), cv2.COLOR_RGBA2BGRA)
    return cv2.imencode(".webp", layer, [cv2.IMWRITE_WEBP_QUALITY, 70])[1].tobytes()


def _compressed(jpeg: bytes, room: float) -> bytes:
    """Quality goes first, and size only once the blocks would show."""
    if len(jpeg) <= room:
        return jpeg
    pixels = np.asarray(Image.open(io.BytesIO(jpeg)))
    side = max(pixels.shape)
    for quality in (75, 55, 40, 33, 28):
        if len(jpeg := thumbnail(pixels, side, quality)) <= room:
            break
    while len(jpeg) > room and side > 64:
        side = int(side * min(0.95, (room / len(jpeg)) ** 0.5))
        jpeg = thumbnail(pixels, side, 35)
    return jpeg


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{b64encode(content).decode()}"

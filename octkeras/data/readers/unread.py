"""Whose scans the files were that gave no picture, so that the answer for that eye can say so."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ..dataset import Case, Omission
from .identity import with_identities
from .own_identity import with_missing_identities


def without_own_photographs(omitted: Sequence[Omission], cases: Sequence[Case]) -> list[Omission]:
    """The omissions that a reader must hear of: all but the photographs that a device puts beside these scans."""
    folders = {posixpath.dirname(case.id) for case in cases}
    return [
        each
        for each in omitted
        if not (each.detail.endswith("says that it is a photograph") and posixpath.dirname(each.image) in folders)
    ]


def unread_scans(cases: Sequence[Case], omitted: Sequence[Omission]) -> list[Case]:
    """A case for each scan that is unreadable or missing, once for each volume that it may belong to."""
    by_id = {case.id: case for case in cases}
    rows = {each.image: each.row for each in omitted if each.reason in ("unreadable", "missing")}
    found = [by_id[name] for name in rows if name in by_id]
    unlisted = [
        replace(row or Case("", {}), id=name.removeprefix("the rest of "))
        for name, row in rows.items()
        if name not in by_id
    ]
    if not unlisted:
        return found
    volumes: dict[str, dict[str, Case]] = defaultdict(dict)  # by their file, or by the folder of their files
    for case in cases:
        if case.volume:
            whole = all(ref.frame is None for ref in case.images.values())
            volumes[posixpath.dirname(case.id) if whole else case.id.rpartition("#")[0]][case.volume] = case
    for case in with_missing_identities(with_identities([*cases, *unlisted]))[len(cases) :]:
        beside = volumes.get(case.id) or volumes.get(posixpath.dirname(case.id), {})
        owners = [
            other
            for other in beside.values()
            if case.patient in (None, other.patient) and case.eye in (None, other.eye)
        ]
        found += [replace(other, id=case.id, images={}) for other in owners] or [case]
    return found

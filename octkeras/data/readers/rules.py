"""A manifest's rules, applied to cases: the pattern in file names, class merges and pairing."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cache

from ...support.errors import UserError, unknown
from ...support.grouping import grouped
from ...support.wording import listed
from ...tasks.task import Labels
from ..dataset import Case, Omission, Origin, label_counts
from ..gradings import was_graded_on_the_page
from ..names import commonest_spellings, eye_named, folded, means_no_label, split_named
from .manifest import Manifest
from .visits import is_same_visit, visits_in_cells

_PATTERN = Origin("a pattern in the paths")
_NUMBER = re.compile(r"[<>≤≥~]? ?[-+]?(\d+|\d*(?P<fraction>[.,/]\d+))( ?([µμum]m[23²³]?|%|dB|D|letters|y|years))?")
_MOST_GRADES, _MOST_FRACTIONS, _MOST_NUMBERED_CLASSES = 15, 5, 50


def with_pattern(cases: list[Case], pattern: str | None) -> list[Case]:
    """The cases, with what the pattern finds in their paths in place of what a table or a header said."""
    if not pattern or not cases:
        return cases
    search = re.compile(pattern, re.IGNORECASE).search
    matches = [search(case.id) for case in cases]
    if not any(matches):
        raise UserError(f"The manifest's pattern '{pattern}' fits no image, such as '{cases[0].id}'. Mend the pattern.")
    groups = [defaultdict(str, match.groupdict("") if match else {}) for match in matches]
    spelled = commonest_spellings(found["patient"] for found in groups)
    return [_with_groups(case, found, spelled[found["patient"]]) for case, found in zip(cases, groups, strict=True)]


def _with_groups(case: Case, groups: dict[str, str], patient: str) -> Case:
    owner, volume = patient or case.patient, groups["volume"]
    if volume and owner and folded(volume) != folded(owner):
        volume = f"{owner}/{volume}"  # volumes are often numbered anew for each patient
    return case.with_facts(
        _PATTERN,
        labels=(groups["label"],) if groups["label"] else (),
        patient=patient,
        eye=eye_named(groups["eye"]),
        visit=visits_in_cells([groups["visit"]])[0],
        volume=volume,
        split=split_named(groups["split"]),
    )


def require_classes(cases: list[Case], manifest: Manifest) -> None:
    """Refuse labels from a table that are measurements: numbers with more values than grades or codes have."""
    counts = label_counts(case for case in cases if case.origins.get("labels", _PATTERN).kind == "a table")
    numbers = {name: match for name in counts if (match := _NUMBER.fullmatch(name))}
    if manifest.regression or manifest.order or manifest.classes or 2 * len(numbers) <= len(counts):
        return
    in_a_row = any(numbers.keys() == set(map(str, range(first, first + len(numbers)))) for first in (0, 1))
    codes = in_a_row and len(numbers) <= _MOST_NUMBERED_CLASSES
    scattered = any(match["fraction"] for match in numbers.values()) or 2 * len(numbers) > counts.total()
    if not codes and len(numbers) > (_MOST_FRACTIONS if scattered else _MOST_GRADES):
        where = next(case.origins["labels"] for case in cases if case.labels)
        first = next(iter(numbers))
        raise UserError(
            f"There are {len(numbers):,} different numbers in {where} ({listed(list(numbers))}). A measurement cannot "
            "be learned as classes: add --regression, or pick a column of ranges, such as `thin` and `thick`. "
            f"If the numbers are classes, give a manifest that names one, as `classes: {{'{first}': '{first}'}}` does."
        )


def present_classes(manifest: Manifest, cases: list[Case], findings: Labels) -> dict[str, str | None]:
    """The manifest's `classes` that the data has. Any other is refused as misspelt, but in a public data set."""
    labels = {*findings, *label_counts(cases)}
    absent = [name for name in manifest.classes if labels and folded(name) not in set(map(folded, labels))]
    if absent and not manifest.recognize:
        raise unknown("label in the manifest's classes:", absent[0], sorted(labels))
    return {label: name for label, name in manifest.classes.items() if label not in absent}


def with_classes(
    cases: list[Case], findings: Labels, classes: dict[str, str | None], omitted: list[Omission]
) -> tuple[list[Case], Labels]:
    """The cases and findings, renamed by a manifest's `classes`. A case that loses its class goes to `omitted`.

    `no_label` and the like mean no label, unless `classes` names them or a grader chose them on the labelling page.
    """
    names = {folded(label): name for label, name in classes.items()}
    marks = {name for name in {*findings, *label_counts(cases)} if means_no_label(name) and folded(name) not in names}
    marks -= set(label_counts(case for case in cases if was_graded_on_the_page(case)))

    @cache
    def renamed(labels: Labels) -> Labels:
        return tuple(sorted({name for label in set(labels) - marks if (name := names.get(folded(label), label))}))

    kept = []
    for case in cases:
        labels = None if case.labels is None or marks.intersection(case.labels) else renamed(case.labels)
        if case.labels and labels == () and not findings:
            omitted.append(Omission(case.id, "excluded", f"the manifest leaves out the class '{case.labels[0]}'"))
        else:
            kept.append(case if labels == case.labels else replace(case, labels=labels))
    return kept, renamed(findings)


def paired(scans: list[Case], photographs: list[Case], omitted: list[Omission], *, labels_from: str) -> list[Case]:
    """Each scan with a photograph of the same eye, and of the same visit if there is one. Several take turns."""
    known = (case for case in sorted(photographs, key=lambda case: case.id) if case.patient and case.eye)
    by_eye = grouped(((folded(str(case.patient)), case.eye), case) for case in known)
    if photographs and not by_eye:
        raise UserError("Pairing needs the patient and the eye of each image. Give `columns` or a `pattern` for both.")
    turns: dict[tuple[str, str], int] = defaultdict(int)
    cases, used = [], set()
    for scan in sorted(scans, key=lambda case: case.id):
        eye = (folded(scan.patient or ""), scan.eye or "")
        if eye not in by_eye:
            omitted.append(Omission(scan.id, "unpaired", "there is no fundus photograph of this eye"))
            continue
        same_visit = [case for case in by_eye[eye] if is_same_visit(case.visit or "", scan.visit or "")]
        partners = same_visit or by_eye[eye]
        partner = partners[turns[eye] % len(partners)]
        turns[eye] += 1
        used.add(partner.id)
        labels = scan.labels if labels_from == "oct" else partner.labels
        images, columns = {**scan.images, **partner.images}, {**partner.columns, **scan.columns}
        cases.append(replace(scan, images=images, labels=labels, split=scan.split or partner.split, columns=columns))
    read = {name for case in scans + photographs for name in (case.id, case.id.rpartition("#")[0])}
    read |= {item.image for item in omitted if item.reason != "unlisted"}
    omitted[:] = [item for item in omitted if item.reason != "unlisted" or item.image not in read]  # by the other part
    left = (case for case in photographs if case.id not in used)
    omitted += [Omission(case.id, "unpaired", "no scan of this eye is left for it") for case in left]
    return cases

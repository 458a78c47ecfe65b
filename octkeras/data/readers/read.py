"""From DATA, as the user has it, to a `Dataset`: infer its manifest, and carry that out. No pixel is decoded here."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...support.errors import UserError
from ...support.grouping import grouped
from ...tasks.classes import Classes
from ...tasks.findings import Findings
from ...tasks.task import LABEL_SEPARATOR, Labels
from ..dataset import Case, Dataset, Omission, is_marked_synthetic, label_counts
from ..formats.registry import SCAN_SUFFIXES
from ..formats.slices import join_slices
from ..names import commonest_spellings, folded
from ..order import with_order
from . import medmnist
from .clues import paths_of, with_names
from .discovery import list_folder, suffix_of
from .folders import without_second_copies
from .identity import infer_names
from .infer.parts import infer_parts
from .manifest import MANIFEST_SUFFIXES, Manifest, Part, TableEntry, load_manifest, recognize, shipped_manifests
from .numbers import as_numbers
from .parts import PartReader
from .rules import paired, present_classes, require_classes, with_classes
from .tables.headers import header_for
from .tables.locating import Locator
from .tables.table import Table

# Archives, which hold a whole data set, by suffix. `reader(path, modality)` gives the cases and any findings' names.
READERS = {".npz": medmnist.read_archive}
_NO_DATA = SCAN_SUFFIXES | {".zip", ".gz", ".tar", ".7z", ".rar", ".xls", ".ods", ".numbers", ".npy", ".mat", ".json"}
_KINDS = f"Give class folders, a label table (CSV or XLSX), a manifest (.yaml) or an archive ({', '.join(READERS)})."


class Reading(NamedTuple):
    """A data set, with the manifest and the tables by which it was read."""

    dataset: Dataset
    manifest: Manifest  # complete, with an absolute root: as DATA it gives the same cases
    tables: Sequence[Table] = ()


def read_dataset(source: Path, label: str | None = None, *, labelled: bool = True, regression: bool = False) -> Dataset:
    """From a folder, a label table, an archive or a manifest to a `Dataset`. `label` names the target column.

    With `labelled=False`, images without a label are kept, and those that have one keep it.
    With `regression`, the labels are numbers.
    """
    return reading_of(source, label, labelled=labelled, regression=regression).dataset


def reading_of(
    source: Path,
    label: str | None = None,
    *,
    labelled: bool = True,
    regression: bool = False,
    covariates: Sequence[str] = (),
) -> Reading:
    """As `read_dataset`, with the manifest that was inferred and the tables that were read.

    The columns that a model reads as `covariates` are no labels, however like them they look.
    """
    require_present(source := Path(source))
    path = source.expanduser()
    # A link to a table or manifest stays where it is, beside the images that it names.
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    manifest, locator = _stated(path)
    manifest = _with_label(manifest, label)
    manifest = manifest.changed(regression=True) if regression else manifest
    return read_as_stated(path, manifest, locator, labelled=labelled, covariates=covariates)


def read_as_stated(
    source: Path, stated: Manifest, locator: Locator, *, labelled: bool, covariates: Sequence[str] = ()
) -> Reading:
    """From a manifest, whose gaps are inferred, to the `Reading` of the data under the locator's base."""
    root, notes = locator.base / stated.root, list[str]()
    if root.is_file():
        if stated.label:
            raise UserError(f"'{root}' is an archive with one set of labels, and has no column '{stated.label}'.")
        reader = PartReader(stated, locator, notes)
        cases, findings = READERS[root.suffix.lower()](root, next(iter(stated.parts)))
    else:
        inferred = infer_parts(stated, locator, notes, labelled=labelled)
        reader = PartReader(_without_labels_in(covariates, inferred) if covariates else inferred, locator, notes)
        cases, findings = _read_parts(reader, labelled)
    manifest, omitted = reader.manifest.changed(root=str(root)), [*locator.omitted, *reader.omitted]
    if labelled:
        require_classes(cases, manifest)
        manifest = manifest.changed(classes=present_classes(manifest, cases, findings))
    cases, findings = with_classes(cases, findings, manifest.classes, omitted)
    unlabelled = [case for case in cases if case.labels is None and labelled]
    omitted += [Omission(case.id, "unlabelled", "it has no label, or a finding is not graded") for case in unlabelled]
    if not cases and not omitted:
        raise UserError(f"'{source}' holds no image. {_KINDS}")
    is_the_table = not source.is_dir() and any(part.table for part in stated.parts.values())
    unlisted = sorted({item.image for item in omitted if is_the_table and item.reason == "unlisted"})
    omitted = [item for item in omitted if not is_the_table or item.reason != "unlisted"]
    dataset = replace(
        _assembled(source, [case for case in cases if case.labels is not None or not labelled], omitted, findings),
        synthetic=is_marked_synthetic(locator.base / folder for folder in manifest.folders),
        known_flaws=manifest.known_flaws,
        healthy=manifest.healthy,
        notes=tuple(dict.fromkeys(notes)),
        unlisted=unlisted,
        unlabelled=unlabelled,
    )
    if manifest.regression and labelled:
        dataset = as_numbers(dataset, manifest, reader.tables)
    dataset = with_order(dataset, manifest.order if labelled else (), "the manifest's `order`")
    return Reading(dataset, manifest, reader.tables)


def _without_labels_in(columns: Sequence[str], manifest: Manifest) -> Manifest:
    """The manifest, with none of these columns among its tables' labels or findings."""

    def without(entry: TableEntry) -> TableEntry:
        taken = {header_for(name, entry.targets) for name in columns}
        findings = tuple(name for name in entry.findings if name not in taken)
        return entry.changed(label=None if entry.label in taken else entry.label, findings=findings)

    listed = {modality: part for modality, part in manifest.parts.items() if part.tables}
    return manifest.changed(
        **{modality: part.changed(tables=tuple(map(without, part.tables or ()))) for modality, part in listed.items()}
    )


def _read_parts(reader: PartReader, labelled: bool) -> tuple[list[Case], Labels]:
    """The cases, in pairs if there are two parts, and any findings. Each part gains `names`, which its cases show."""
    parts, cases, findings = reader.manifest.parts, {}, {}
    graded = str(reader.manifest.labels_from) if len(parts) > 1 else next(iter(parts))
    for modality, part in parts.items():
        own, findings[modality] = reader.read(modality, part, labelled=labelled and modality == graded)
        paths = paths_of(own)
        names = part.names or infer_names(paths)
        cases[modality] = with_names(paths, names)
        reader.manifest = reader.manifest.changed(**{modality: part.changed(names=names)})
    if len(parts) > 1:
        cases[graded] = paired(cases["oct"], cases["fundus"], reader.omitted, labels_from=graded)
    return cases[graded], findings[graded]


def _assembled(source: Path, cases: Sequence[Case], omitted: list[Omission], findings: Sequence[str]) -> Dataset:
    """From cases to a data set: sorted, and with one spelling of each class and patient."""
    if not (cases := join_slices(cases, omitted)):
        raise UserError(f"'{source}' gives no usable image. {_why(omitted)}")
    if piped := next((name for name in findings if LABEL_SEPARATOR in name), None):
        raise UserError(f"The finding '{piped}' has a | in its name, which joins findings in our tables. Rename it.")
    classes = commonest_spellings(label_counts(cases).elements())
    patients = commonest_spellings(case.patient or "" for case in cases)

    def respelled(case: Case) -> Case:
        labels, patient = case.labels and tuple(map(classes.__getitem__, case.labels)), patients[case.patient or ""]
        return replace(case, labels=labels, patient=patient or None)

    names = tuple(sorted({*classes.values(), *(classes.get(name, name) for name in findings)}))
    once = {(item.image, item.reason): item for item in reversed(omitted)}  # an image may have several rows
    cases, task = sorted(map(respelled, cases), key=lambda case: case.id), (Findings if findings else Classes)(names)
    return Dataset(source, cases, task, omitted=[once[key] for key in sorted(once)])


def _why(omitted: Sequence[Omission]) -> str:
    groups = grouped((item.reason, item) for item in omitted)
    reasons = (f"{len(own):,} {reason}, such as '{own[0].image}' ({own[0].detail})" for reason, own in groups.items())
    return f"Left out: {'; '.join(reasons)}. Mend these, or check the path."


def require_present(source: Path) -> None:
    """Raise a `UserError` if DATA does not exist. For a public data set's name, it says where to get it."""
    if not os.path.exists(source.expanduser()):  # noqa: PTH110 (false, not an error, where the path cannot be looked up)
        public = shipped_manifests().get(str(source).lower())
        fix = f"Download that data set from {public.source} and give its folder." if public else "Check the path."
        raise UserError(f"There is no file or folder '{source}'. {fix}")


def _with_label(manifest: Manifest, label: str | None) -> Manifest:
    """The manifest with the column that --label asks for. Class names that it has for another column are dropped."""
    entries = [entry for part in manifest.parts.values() for entry in part.tables or ()]
    stated = manifest.targets or [name for entry in entries for name in entry.targets]
    if label and stated and set(map(folded, stated)) != {folded(label)}:
        manifest = manifest.changed(classes={}, healthy=None, order=(), regression=False)
    return manifest.changed(label=label, findings=()) if label else manifest


def _stated(source: Path) -> tuple[Manifest, Locator]:
    """What DATA states, as a manifest whose root is the locator's base, or an archive there."""
    suffix = source.suffix.lower()
    if source.is_dir():
        return _of_folder(source)
    if suffix in MANIFEST_SUFFIXES:
        manifest = load_manifest(source)
        root = source.parent / Path(manifest.root).expanduser()
        if root.is_file() and root.suffix.lower() in READERS:
            return manifest.changed(root=root.name), Locator(root.parent.resolve())
        if not root.is_dir():
            raise UserError(f"There is no folder '{root}'. Set `root` in '{source}' to the folder that holds the data.")
        return manifest.changed(root="."), Locator(root.resolve(), without_second_copies(list_folder(root.resolve())))
    public = recognize(source.parent, [source.name])
    if suffix in READERS:
        return (public or Manifest()).changed(root=source.name), Locator(source.parent)
    if suffix in _NO_DATA:
        raise UserError(f"A {suffix} file such as '{source}' cannot be DATA as it is. {_KINDS}")
    use = "fundus" if public and public.fundus and public.fundus.table == source.name else "oct"
    return public.changed(use=use) if public else Manifest(oct=Part(table=source.name)), Locator(source.parent)


def _of_folder(folder: Path) -> tuple[Manifest, Locator]:
    """Nothing is stated, unless the folder holds an archive or a public data set."""
    listing = without_second_copies(list_folder(folder))
    archives = [name for name in listing.others if suffix_of(name) in READERS]
    if archives and not listing.scans:
        if len(archives) > 1:
            raise UserError(f"'{folder}' holds several archives ({', '.join(archives[:8])}). Give one of them.")
        return _stated(folder / archives[0])
    manifest = recognize(folder, listing.scans + listing.others) or Manifest()
    if (root := manifest.root.rstrip("/")) != "." and not (folder / root).is_file():  # ids stay relative to `folder`
        outside = (name for name in listing.scans if not name.startswith(f"{root}/"))
        listing.omitted += [Omission(name, "unlisted", f"it lies outside '{root}'") for name in outside]
        parts = {
            modality: Part(table=part.table and f"{root}/{part.table}", folder=posixpath.join(root, part.folder or ""))
            for modality, part in manifest.changed(use="both").parts.items()
        }
        manifest = manifest.changed(root=".", **parts)
    return manifest, Locator(folder, listing)

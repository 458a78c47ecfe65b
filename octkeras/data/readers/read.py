"""From DATA, as the user has it, to a `Dataset`. No pixel is decoded here."""

import os
from dataclasses import replace
from pathlib import Path

from ...support.errors import UserError
from ..dataset import Dataset, Omission, label_counts
from ..formats.registry import SCAN_SUFFIXES
from ..names import folded
from ..order import with_order
from . import medmnist
from .assembly import assemble, is_marked_synthetic
from .discovery import Listing, list_folder, suffix_of
from .folders import without_second_copies
from .manifest import Manifest, Part, load_manifest, recognize, shipped_manifests
from .parts import Found, PartReader
from .rules import check_class_names, paired, renamed, require_classes, with_classes, without_placeholders
from .tables.label_tables import label_tables
from .tables.locating import Locator

# Archives, which hold a whole data set, by suffix. `reader(path, modality)` gives the cases and any findings' names.
READERS = {".npz": medmnist.read_archive}
_KINDS = f"Give class folders, a label table (CSV or XLSX), a manifest (.yaml) or an archive ({', '.join(READERS)})."


def read_dataset(source: Path, label: str | None = None, *, labelled: bool = True) -> Dataset:
    """Read a folder, a label table, an archive or a manifest. `label` names the table's target column.

    With `labelled=False`, images without a label are kept, and those that have one keep it.
    """
    source = _absolute(Path(source))
    manifest, base, listing = _describe(source)
    if label and folded(label) != folded(manifest.label or ""):
        if manifest.label or manifest.findings:  # its class names belong to the other column
            manifest = manifest.model_copy(update={"classes": {}, "healthy": None, "order": ()})
        manifest = manifest.model_copy(update={"label": label, "findings": ()})
    if not labelled:  # labels that are not learned need not be told from findings
        manifest = manifest.model_copy(update={"separator": manifest.separator})
    omitted = list(listing.omitted) if listing else []
    notes: list[str] = []
    if (archive := base / manifest.root).is_file():
        if manifest.label:
            raise UserError(f"'{archive}' is an archive with one set of labels, and has no column '{manifest.label}'.")
        found = Found(*READERS[archive.suffix.lower()](archive, next(iter(manifest.parts))))
    else:
        found = _read_parts(manifest, base, listing, omitted, notes, labelled)
    found.cases, found.findings = without_placeholders(found.cases, found.findings, manifest)
    if labelled:
        require_classes(found.cases, manifest)
    if labelled and not manifest.recognize:
        check_class_names(manifest.classes, {*found.findings, *label_counts(found.cases)})
    cases = with_classes(found.cases, manifest.classes, omitted, keep_emptied=bool(found.findings))
    unlabelled = [case for case in cases if case.labels is None and labelled]
    if labelled:
        omitted += [
            Omission(case.id, "unlabelled", "it has no label, or a finding is not graded") for case in unlabelled
        ]
        cases = [case for case in cases if case.labels is not None]
    if not cases and not omitted:
        raise UserError(f"'{source}' holds no image. {_KINDS}")
    synthetic = found.synthetic or is_marked_synthetic(base)
    unlisted = []
    if not source.is_dir() and any(part.table for part in manifest.parts.values()):  # the table is then the data
        unlisted = sorted({item.image for item in omitted if item.reason == "unlisted"})
        omitted = [item for item in omitted if item.reason != "unlisted"]
    dataset = assemble(source, cases, omitted, synthetic=synthetic, findings=renamed(found.findings, manifest.classes))
    if piped := next((name for name in dataset.classes if dataset.task.labels_in(name) != (name,)), None):
        raise UserError(f"The finding '{piped}' has a | in its name, which joins findings in our tables. Rename it.")
    dataset = replace(
        dataset,
        known_flaws=manifest.known_flaws,
        healthy=manifest.healthy,
        notes=tuple(dict.fromkeys(notes)),
        unlisted=unlisted,
        unlabelled=unlabelled,
    )
    return with_order(dataset, manifest.order, "the manifest's `order`") if labelled else dataset


def require_present(source: Path) -> None:
    if not os.path.exists(source.expanduser()):  # noqa: PTH110 (false, not an error, where the path cannot be looked up)
        public = shipped_manifests().get(str(source).lower())
        fix = f"Download that data set from {public.source} and give its folder." if public else "Check the path."
        raise UserError(f"There is no file or folder '{source}'. {fix}")


def _absolute(source: Path) -> Path:
    require_present(source)
    path = source.expanduser()
    # A link to a table or manifest stays where it is, beside the images that it names.
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _describe(source: Path) -> tuple[Manifest, Path, Listing | None]:
    """Any DATA as a manifest, with the folder that its root and all ids are relative to, and what lies there."""
    if source.is_dir():
        listing = without_second_copies(list_folder(source))
        archives = [name for name in listing.others if suffix_of(name) in READERS]
        if archives and not listing.scans:
            if len(archives) > 1:
                raise UserError(f"'{source}' holds several archives ({', '.join(archives[:8])}). Give one of them.")
            return _describe(source / archives[0])
        return recognize(source, listing.scans + listing.others) or Manifest(), source, listing
    suffix = source.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return _describe_by_manifest(source)
    public = recognize(source.parent, [source.name])
    if suffix in READERS:
        return (public or Manifest()).model_copy(update={"root": source.name}), source.parent, None
    if suffix in SCAN_SUFFIXES | {
        ".zip",
        ".gz",
        ".tar",
        ".7z",
        ".rar",
        ".xls",
        ".ods",
        ".numbers",
        ".npy",
        ".mat",
        ".json",
    }:
        raise UserError(f"A {suffix} file such as '{source}' cannot be DATA as it is. {_KINDS}")
    if public:
        use = "fundus" if public.fundus and public.fundus.table == source.name else "oct"
        return public.model_copy(update={"use": use}), source.parent, None
    return Manifest(oct=Part(table=source.name)), source.parent, None


def _describe_by_manifest(source: Path) -> tuple[Manifest, Path, Listing | None]:
    manifest = load_manifest(source)
    root = source.parent / Path(manifest.root).expanduser()
    if root.is_file() and root.suffix.lower() in READERS:
        return manifest.model_copy(update={"root": root.name}), root.parent.resolve(), None
    if not root.is_dir():
        raise UserError(f"There is no folder '{root}'. Set `root` in '{source}' to the folder that holds the data.")
    root = root.resolve()
    return manifest.model_copy(update={"root": "."}), root, without_second_copies(list_folder(root))


def _read_parts(
    manifest: Manifest, base: Path, listing: Listing | None, omitted: list[Omission], notes: list[str], labelled: bool
) -> Found:
    root = manifest.root.rstrip("/")
    if listing and root != ".":
        outside = (name for name in listing.scans if not name.startswith(f"{root}/"))
        omitted += [Omission(name, "unlisted", f"it lies outside '{root}'") for name in outside]
    reader = PartReader(Locator(base, listing), root, manifest, omitted, notes)
    tables = {modality: reader.tables_of(part) for modality, part in manifest.parts.items()}
    if len(tables) == 1:
        [(modality, part)] = manifest.parts.items()
        return reader.read(modality, part, tables[modality], labelled=labelled)
    graded = next((modality for modality, own in tables.items() if label_tables(own)), "oct")
    unlabelled = replace(reader, manifest=manifest.model_copy(update={"label": None, "findings": ()}))
    found = {
        modality: (reader if modality == graded else unlabelled).read(
            modality, part, tables[modality], labelled=labelled and modality == graded
        )
        for modality, part in manifest.parts.items()
    }
    # What one table does not name may be the other's.
    known = {case.id for part in found.values() for case in part.cases}
    known |= {name.rpartition("#")[0] for name in known} | {item.image for item in omitted if item.reason != "unlisted"}
    omitted[:] = [item for item in omitted if item.reason != "unlisted" or item.image not in known]
    return replace(found[graded], cases=paired(found["oct"].cases, found["fundus"].cases, omitted, labels_from=graded))

"""A manifest: how to read a data set. What it states is carried out, and what it leaves out is inferred."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BeforeValidator, Field, field_validator, model_validator

from ...recipe import Settings, validated
from ...support import yaml_files
from ...support.errors import UserError
from .clues import CLUES, Names

MISSING = ("-", "?", "NA", "N/A", "#N/A", "NaN", "null")  # not "None", which is a class in many studies
MANIFEST_SUFFIXES = (".yaml", ".yml")
_HEADING = """# How octkeras read this data. Correct what is wrong, then give this file as DATA.
# A key that you delete is inferred again, and null means none. The manual's page on data lists all keys.
"""
PATTERN_GROUPS = ("patient", "eye", "visit", "volume", "label", "split")


def _text(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("YAML reads yes, no, on and off as true or false; put the word in quotes")
    return str(value) if isinstance(value, int | float) else value


Text = Annotated[str, BeforeValidator(_text)]
Texts = Annotated[
    tuple[Text, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]


class _Keys(Settings):
    def states(self, key: str) -> bool:
        """Whether a key is given, be it as `null`. One that is not is inferred."""
        return key in self.model_fields_set

    def changed(self, **keys: Any) -> Self:
        return self.model_copy(update=keys)


class Columns(_Keys):
    """A table's names for its columns. `#3` is the third, and `null` says that there is none."""

    image: Text | None = None
    fundus: Text | None = None
    patient: Text | None = None
    links: Text | None = None  # ids that keep scans on one side of a split, and may not be patients
    eye: Text | None = None
    visit: Text | None = None
    volume: Text | None = None
    split: Text | None = None
    graded: Text | None = None  # 0 or no in a row that nobody has filled in


class _Labelled(_Keys):
    """The keys that a table's entry has, and that the manifest may give for all its tables."""

    columns: Columns = Columns()
    label: Text | None = None
    findings: Texts = ()  # the 0/1 columns of multi-label data

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if self.label and self.findings:
            raise ValueError("give label or findings, not both")
        return self

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.label,) if self.label else self.findings


class _Placed(_Keys):
    file: Text
    sheet: Text | None = None
    folder: Text | None = None  # where its images are
    split: Literal["train", "validation", "test"] | None = None  # of the rows that give none


class TableEntry(_Labelled, _Placed):
    """One table of a part: where it is, and what its columns mean."""


class Part(_Keys):
    """The images of one modality. All paths but `class_folders` are relative to the root."""

    table: Text | None = None  # the one table, which lists the data
    folder: Text | None = None  # where the images are; beside or below the table by default
    tables: tuple[TableEntry, ...] | None = None
    class_folders: Texts | None = None  # in `folder`, such as `{split}/{label}`; with `null`, tables list the images
    skip: Texts = ()  # the names of folders, among the class folders, that hold other pictures
    numbered_in_each_split: bool = False  # `train/CNV/1` is not the patient of `test/CNV/1`
    names: Names | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.table and (self.tables or self.class_folders):
            raise ValueError("give either table, or tables and class_folders")
        if not all("{label}" in template.split("/") for template in self.class_folders or ()):
            raise ValueError("each of class_folders needs a level {label}, as in '{split}/{label}'")
        if clues := [clue for clue in (self.names.ids if self.names else ()) if clue not in CLUES]:
            raise ValueError(f"'{clues[0]}' is no clue; choose from {', '.join(CLUES)}")
        return self


class Manifest(_Labelled):
    """How to read a data set: where its images and labels are, and what their names mean."""

    description: Text = ""
    source: Text = ""
    licence: Text = ""
    layout: Text = ""
    known_flaws: Texts = ()
    recognize: str | None = None  # fits the full path of a file in the download; the group `root` ends at the root

    root: Text = "."  # a folder or an .npz file; absolute, or relative to the manifest
    oct: Part | None = None
    fundus: Part | None = None
    use: Literal["oct", "fundus", "both"] = "both"  # of the two, where both are described
    labels_from: Literal["oct", "fundus"] | None = None  # of pairs
    healthy: Text | None = None  # the class that means no disease, by its name after `classes`
    order: Texts = ()  # the grades from the mildest to the worst, by their names after `classes`
    regression: bool = False  # the label is a number to predict, and no class
    pattern: str | None = None  # searched for in each image's path, whatever its letter case
    separator: Text | None = None  # between the findings in a label's cell; `null` says that a cell is one class
    missing: Texts = MISSING  # an empty cell always is
    classes: dict[Text, Text | None] = Field(default_factory=dict)  # label in the data -> class; null leaves it out

    @field_validator("pattern")
    @classmethod
    def _names_its_groups(cls, pattern: str | None) -> str | None:
        if pattern is not None:
            try:
                groups = set(re.compile(pattern).groupindex)
            except re.error as error:
                raise ValueError(f"it is not a regular expression ({error})") from None
            if not groups or not groups.issubset(PATTERN_GROUPS):
                raise ValueError(f"name its groups as in (?P<patient>...), from: {', '.join(PATTERN_GROUPS)}")
        return pattern

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.parts:
            raise ValueError(f"it says `use: {self.use}` but has no `{self.use}:` part")
        return self

    @property
    def parts(self) -> dict[str, Part]:
        """The modalities to read. With none described, the root holds OCT scans."""
        described = {name: part for name, part in (("oct", self.oct), ("fundus", self.fundus)) if part}
        return {name: part for name, part in (described or {"oct": Part()}).items() if self.use in (name, "both")}

    @property
    def folders(self) -> Iterator[str]:
        """The root, and the folders in it that hold a part, its class folders or a table."""
        yield "."
        for part in self.parts.values():
            yield from (f"{part.folder or '.'}/{each.partition('{')[0]}" for each in ("", *(part.class_folders or ())))
            yield from (posixpath.dirname(entry.file) for entry in part.tables or ())

    @property
    def labels_by_pattern(self) -> bool:
        return "label" in re.compile(self.pattern or "").groupindex


def load_manifest(path: Path) -> Manifest:
    """From a YAML file to its validated manifest."""
    return validated(Manifest, yaml_files.read_yaml(path), f"the manifest '{path}'")


def write_manifest(path: Path, manifest: Manifest) -> None:
    """Write a manifest whose root is absolute to a new file, with that root as seen from there."""
    if path.suffix.lower() not in MANIFEST_SUFFIXES:
        raise UserError(f"A manifest is known by its suffix. Give --manifest a name such as '{path.stem}.yaml'.")
    root, folder = Path(manifest.root), path.parent.resolve()
    root = Path(os.path.relpath(root, folder)) if root.drive == folder.drive else root
    dropped = {"root", "recognize", *_Labelled.model_fields}  # the tables' entries have those now
    content = {"root": root.as_posix(), **manifest.model_dump(exclude_unset=True, exclude=dropped)}
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(_HEADING + yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=120))
    except FileExistsError:
        raise UserError(f"'{path}' exists, and may hold your corrections. Give --manifest another name.") from None


@cache
def shipped_manifests() -> dict[str, Manifest]:
    """The public data sets, by name."""
    return {name: load_manifest(path) for name, path in yaml_files.shipped("manifest").items()}


def recognize(folder: Path, names: Iterable[str]) -> Manifest | None:
    """The manifest of the public data set that these files of `folder` belong to, with `root` relative to `folder`."""
    start = folder.as_posix().rstrip("/") + "/"
    paths = [start + name for name in names]
    found = {}
    for name, manifest in shipped_manifests().items():
        search = re.compile(manifest.recognize or "(?!)").search
        roots = {match.string[len(start) : match.end("root")] for match in map(search, paths) if match}
        tables = [part.table for part in (manifest.oct, manifest.fundus) if part and part.table]
        for root in sorted(roots, key=lambda root: (len(root), root)):
            if all((folder / root / table).is_file() for table in tables):
                found[name] = manifest.changed(root=root or ".")
                break
    if len(found) > 1:
        raise UserError(f"'{folder}' holds several data sets ({', '.join(found)}). Give the folder of one of them.")
    return next(iter(found.values()), None)

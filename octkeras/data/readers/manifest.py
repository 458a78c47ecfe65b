"""A manifest: how to read a data set whose layout does not speak for itself."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from ...recipe import Settings, validated
from ...support import yaml_files
from ...support.errors import UserError

MISSING = ("-", "?", "NA", "N/A", "#N/A", "NaN", "null")  # not "None", which is a class in many studies
PATTERN_GROUPS = ("patient", "eye", "visit", "volume", "label", "split")


def _text(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("YAML reads yes, no, on and off as true or false; put the word in quotes")
    return str(value) if isinstance(value, int | float) else value


Text = Annotated[str, BeforeValidator(_text)]
Texts = Annotated[
    tuple[Text, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]


class Part(Settings):
    """The images of one modality. Both paths are relative to the root."""

    table: Text | None = None  # without one, the labels are class folders or come from the pattern
    folder: Text | None = None  # where the images are; beside or below the table by default


class Columns(Settings):
    """The table's own names for its columns, where they are not the usual ones. `null` says that there is none."""

    image: Text | None = None
    fundus: Text | None = None
    patient: Text | None = None
    eye: Text | None = None
    visit: Text | None = None
    volume: Text | None = None
    split: Text | None = None


class Manifest(Settings):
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
    columns: Columns = Columns()
    label: Text | None = None
    findings: Texts = ()  # the 0/1 columns of multi-label data
    healthy: Text | None = None  # the class that means no disease, by its name after `classes`
    order: Texts = ()  # the grades from the mildest to the worst, by their names after `classes`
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
        if self.label and self.findings:
            raise ValueError("give label or findings, not both")
        if not self.parts:
            raise ValueError(f"it says `use: {self.use}` but has no `{self.use}:` part")
        return self

    @property
    def parts(self) -> dict[str, Part]:
        """The modalities to read. With none described, the root holds OCT scans."""
        described = {name: part for name, part in (("oct", self.oct), ("fundus", self.fundus)) if part}
        return {name: part for name, part in (described or {"oct": Part()}).items() if self.use in (name, "both")}


def load_manifest(path: Path) -> Manifest:
    return validated(Manifest, yaml_files.read_yaml(path), f"the manifest '{path}'")


@cache
def shipped_manifests() -> dict[str, Manifest]:
    """The public data sets, by name."""
    return {name: load_manifest(path) for name, path in yaml_files.shipped("manifest").items()}


def recognize(folder: Path, names: Iterable[str]) -> Manifest | None:
    """The manifest of the public data set that these files of `folder` belong to, with `root` relative to it."""
    start = folder.as_posix().rstrip("/") + "/"
    paths = [start + name for name in names]
    found = {}
    for name, manifest in shipped_manifests().items():
        search = re.compile(manifest.recognize or "(?!)").search
        roots = {match.string[len(start) : match.end("root")] for match in map(search, paths) if match}
        tables = [part.table for part in (manifest.oct, manifest.fundus) if part and part.table]
        for root in sorted(roots, key=lambda root: (len(root), root)):
            if all((folder / root / table).is_file() for table in tables):
                found[name] = manifest.model_copy(update={"root": root or "."})
                break
    if len(found) > 1:
        raise UserError(f"'{folder}' holds several data sets ({', '.join(found)}). Give the folder of one of them.")
    return next(iter(found.values()), None)

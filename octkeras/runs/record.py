"""run.json, as types. docs/runs.md describes each key."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, computed_field

from ..data.audit.findings import Finding
from ..data.readers.provenance import FactSource
from ..evaluation.change import Noise
from ..evaluation.decisions import Policy
from ..models.fusion import Fusion
from ..recipe import Recipe
from ..tasks.task import Task
from ..training.fallback import Outcome

FORMAT = 3
RECORD_FILE = "run.json"
MARKS = {
    "synthetic": "Synthetic data: these figures say nothing about real scans.",
    "leaking": "Leaking split: patients or images are on both sides, so these figures are too high.",
}

StoredPolicy = Annotated[
    Policy,
    PlainValidator(lambda value: value if isinstance(value, Policy) else Policy.from_json(value)),
    PlainSerializer(Policy.to_json),
]


class Stored(BaseModel):
    """The base of run.json's parts, which cannot be changed."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())


class Migration(Stored):
    """What an earlier format leaves open or got wrong. It exists only in memory."""

    unasked: list[str] = []  # parts of a request that the format did not have
    had_other_defaults: bool = False
    guessed_healthy: list[str] | None = None
    cautions: dict[str, str] = {}  # by subject: rounding, healthy, screening or patients


class Status(Stored):
    """All that run.json holds until a run is finished, and all that an experiment's ever does."""

    format: int = FORMAT
    finished: bool = False
    command: str
    request: dict[str, Any]  # all that decides the results
    extended: bool = False  # a search went on after its test split had been scored
    migration: Migration = Field(default=Migration(), exclude=True)


class DataFacts(Stored):
    """The data of a run: where it was, its size, and how it was read."""

    path: str | None
    label: str | None
    fingerprint: str
    images: int
    patients: int | None
    read: list[FactSource]
    notes: list[str]
    look_alikes: bool = False  # some scans with no id were grouped by their looks


class WeightsFacts(Stored):
    """One branch's backbone and pretrained weights."""

    backbone: str
    source: str | None
    sha256: str | None
    map: bool  # the backbone gives a map, and so has heat maps


class SearchFacts(Stored):
    """What a search tried, and what it chose."""

    trials: int
    settings: dict[str, list[Any]]
    best: dict[str, Any]
    outcome: str | None = None  # where trials were cross-validated: what the model is, and its gain over the default


class AdaptationFacts(Stored):
    """How `adapt` fitted a run to a new site, and what that gained."""

    method: str
    before: float  # the earlier model's balanced accuracy on the new site's scans
    after: float  # this one's, cross-validated
    new_classes: list[str]

    def __str__(self) -> str:
        lacked = f" The earlier model had no class for {', '.join(self.new_classes)}." if self.new_classes else ""
        change = f"from {self.before:.1%} to {self.after:.1%}, cross-validated"
        return f"Adapted by {self.method}: balanced accuracy on these images went {change}.{lacked}"


class EvaluationFacts(Stored):
    """The run that `evaluate` scored, and how its classes were matched with the data's."""

    run: str | None
    map: dict[str, str]
    excluded: list[str]


class Record(Status):
    """A finished run or evaluation."""

    finished: bool = True
    recipe: Recipe | None  # an old evaluation has none
    policy: StoredPolicy
    level: str
    data: DataFacts
    findings: list[Finding]
    known_flaws: list[str]
    notes: list[str]
    synthetic: bool
    leaking: bool = False
    pseudonymized: bool
    pseudonym_check: str | None = None
    weights: list[WeightsFacts]
    parameters: dict[str, int]
    multiply_accumulates: int
    temperature: float
    noise: Noise | None = None  # of an eye's change, from the validation predictions
    fusion: Fusion | None = None  # how the model reads its covariates
    alone: dict[str, StoredPolicy] = {}  # with covariates: the policies of the records alone and of the image alone
    validation: Literal["held-out", "cross-validated"] | None = None
    fine_tuning: Outcome | None = None  # of the stored model, where it could fall back on the frozen backbone
    folds: int | None = None
    tested: bool = True  # else there was no test split, and the figures are those of validation
    search: SearchFacts | None = None
    earlier_search: SearchFacts | None = None  # that of a run which this one continued
    relabelled_slices: int = 0
    model_labelled: int = 0
    adaptation: AdaptationFacts | None = None
    evaluation: EvaluationFacts | None = None
    device: str | None = None
    versions: dict[str, str] = {}
    timings: dict[str, float] = {}
    model_sha256: str | None = None
    onnx_sha256: str | None = None
    sha256: dict[str, str] = {}  # of the other files on which an answer or a figure rests

    @property
    def task(self) -> Task:
        return self.policy.task

    @computed_field  # type: ignore[prop-decorator]
    @property
    def classes(self) -> list[str]:
        return list(self.task.classes)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def multilabel(self) -> bool:
        return self.task.to_json()["multilabel"]

    @property
    def scored_on(self) -> str:
        """The key of metrics.json that holds the run's result."""
        return "test" if self.tested else "validation"

    @property
    def validation_name(self) -> str:
        return "cross-validated" if self.validation == "cross-validated" else "validation"

    @property
    def sample_name(self) -> str:
        """What the scored cases are called. Never "external": only the user knows if they are another hospital's."""
        if self.command == "evaluate":
            return "evaluation"
        if not self.tested:
            return self.validation_name
        return "out-of-fold" if self.folds else "test"

    @property
    def image_name(self) -> str:
        modalities = {branch.modality for branch in self.recipe.branches} if self.recipe else {"oct"}
        return "scan" if "oct" in modalities else "photograph"

    @property
    def case_name(self) -> str:
        """What one prediction is about: a scan, photograph, volume, eye or patient."""
        return self.image_name if self.level == "scan" else self.level

    def scored_name(self, block: Mapping[str, Any]) -> str:
        """What the `n` of a block of metrics.json counts. A patient or an eye that came twice is two visits."""
        if "eyes" in block:
            return "eye visit"
        came_twice = block["interval_unit"] == "patient" and block["n"] > block["patients"]
        return "visit" if self.level == "patient" and came_twice else self.case_name

    @property
    def marks(self) -> dict[str, bool]:
        return {"synthetic": self.synthetic, "leaking": self.leaking}

    @property
    def warnings(self) -> list[str]:
        """The warnings that must be shown beside any of this run's figures."""
        return [MARKS[mark] for mark, applies in self.marks.items() if applies]

    @property
    def cautions(self) -> dict[str, str]:
        return self.migration.cautions

"""`Job`: what a training command was asked to do, checked and ready to run. It holds no results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ...data.audit.seen import SeenPatients
from ...data.covariates import Covariate
from ...data.dataset import Case, Dataset
from ...data.splits.splits import Split
from ...evaluation.decisions import Policy
from ...evaluation.healthy import inferred_healthy
from ...recipe import NOT_IN_A_REQUEST, Recipe, flattened
from ...runs.content import Setup
from ...runs.pseudonyms import without_paths
from ...runs.run import Run
from ...search.space import Space
from ...support.cache import key_of
from ...tasks.task import Task
from ...training.inputs import TrainingInputs
from .records import records_key


@dataclass(frozen=True)
class Reporting:
    """The options that change how a run is scored and stored. Only `healthy` bears on its model too."""

    positive: tuple[str, ...] = ()
    sensitivity: float = 0.95
    level: str = "scan"
    by: tuple[str, ...] = ()
    pseudonymize: bool = False
    subgroups: str | None = None  # a hash of each case's `by` groups and visit, so that a corrected table is noticed
    healthy: str | None = None  # as in a Policy

    def aims(self, task: Task) -> Policy:
        """The policy that these options ask for, with its thresholds yet to be fitted."""
        target = self.sensitivity if self.positive else None
        return Policy(task, positive=list(self.positive), target_sensitivity=target, healthy=self.healthy)


@dataclass(frozen=True)
class Parent:
    """The finished run that `finetune --from` or `adapt` continues."""

    run: Run
    seen: SeenPatients
    gives_weights: bool = True  # else only its recipe and its split are used
    mapping: Mapping[str, str] | None = None  # in `adapt`: from its classes to the data's


@dataclass(frozen=True)
class Job:
    """One run to make: a recipe, or a search space around it, on a split of audited data."""

    command: str
    recipe: Recipe
    inputs: TrainingInputs
    split: Split
    reporting: Reporting = Reporting()
    label: str | None = None
    notes: tuple[str, ...] = ()
    space: Space | None = None
    trials: int = 0
    folds: tuple[Split, ...] = ()
    parent: Parent | None = None
    unlabelled: Sequence[Case] = ()  # the audit knows their images
    child: bool = False  # a fold, or a cell of an experiment, which has no report of its own
    covariates: tuple[Covariate, ...] = ()  # the kinds of the recipe's, whose values are in the cases' `records`

    @property
    def dataset(self) -> Dataset:
        return self.inputs.audit.dataset

    @property
    def request(self) -> dict[str, Any]:
        """All that decides the results, by name. It holds no path, so that data and weights may move."""
        parts = (self.split.train, self.split.validation, self.split.test)
        recipe = without_paths(self.recipe).model_dump(mode="json", exclude=NOT_IN_A_REQUEST)
        reporting = asdict(self.reporting)
        if self.reporting.healthy in (None, inferred_healthy(self.dataset.classes)):
            del reporting["healthy"]  # it follows from the data
        reporting |= self.dataset.task.options
        if not self.covariates:
            del recipe["covariates"]  # so that other runs keep their names
        reporting |= records_key(self.dataset.cases)
        if self.unlabelled:
            digests = [self.inputs.audit.digests[ref] for case in self.unlabelled for ref in case.images.values()]
            reporting["unlabelled"] = key_of(digests, [case.patient for case in self.unlabelled])[:12]
        if self.parent and self.parent.mapping is not None:
            reporting["map"] = dict(self.parent.mapping)
        if self.space and self.recipe.oracle != "octkeras":
            reporting["oracle"] = self.recipe.oracle
        return {
            "command": self.command,
            "data": self.inputs.audit.fingerprint,
            **dict(flattened(recipe)),
            "weights": [weights and weights.sha256[:12] for weights in self.inputs.weights.values()],
            "space": self.space and key_of(list(self.space.choices.items()))[:12],
            "folds": len(self.folds),
            "from": self.parent.run.record.model_sha256 if self.parent and self.parent.gives_weights else None,
            **reporting,
            "the split": key_of([[case.id for case in part] for part in parts])[:12],
        }

    def setup(self, recipe: Recipe) -> Setup:
        """What is stored before training: this recipe, the split, and the images that are left out."""
        return Setup(recipe, self.split.cases(), [*self.dataset.omitted, *self.split.omitted])

    def with_task_fitted(self) -> "Job":
        """The job, with its task scaled to the labels that it learns from, and to no test label."""
        dataset, audit = self.dataset, self.inputs.audit
        task = dataset.task.fitted_to(
            dataset.task.targets(c.labels for c in (*self.split.train, *self.split.validation))
        )
        return replace(self, inputs=replace(self.inputs, audit=replace(audit, dataset=replace(dataset, task=task))))

    def moved(self, place: Callable[[Path], Path], cache: Path) -> "Job":
        """The same job on a machine that has each of its files in another place."""
        audit = self.inputs.audit
        refs = {ref: replace(ref, path=place(ref.path)) for ref in audit.digests}

        def cases(given: Sequence[Case]) -> list[Case]:
            return [replace(case, images={kind: refs[ref] for kind, ref in case.images.items()}) for case in given]

        audit = replace(
            audit,
            dataset=replace(audit.dataset, cases=cases(audit.dataset.cases)),
            digests={refs[ref]: digest for ref, digest in audit.digests.items()},
            signatures={refs[ref]: signature for ref, signature in audit.signatures.items()},
        )
        weights = {key: own and replace(own, path=place(own.path)) for key, own in self.inputs.weights.items()}
        train, validation, test = map(cases, (self.split.train, self.split.validation, self.split.test))
        split = replace(self.split, train=train, validation=validation, test=test)
        return replace(
            self, inputs=TrainingInputs(audit, weights, cache), split=split, unlabelled=cases(self.unlabelled)
        )

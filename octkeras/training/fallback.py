"""The rules of fine-tuning's fallback on the frozen backbone, and how it can end. Needs no Keras.

The setting `refit` of a recipe's last stage asks for it, and fine_tuning.py carries it out.
"""

from enum import StrEnum

from ..data.audit.audit import Audit
from ..data.splits.splits import Split
from ..recipe import Recipe

FEWEST_PATIENTS = 10  # in the validation split


class Outcome(StrEnum):
    """How fine-tuning ended, as run.json stores it. After all but KEPT, the model has the frozen backbone."""

    KEPT = "kept"
    NO_GAIN = "no clear gain"
    TOO_FEW = "too few patients"
    DIVERGED = "diverged"

    @property
    def sentence(self) -> str:
        """For the terminal, the report and methods.md."""
        return _SENTENCES[self]


_SENTENCES = {
    Outcome.KEPT: "Fine-tuning passed its test on validation data, so the model has the fine-tuned backbone.",
    Outcome.NO_GAIN: "Fine-tuning showed no clear gain on validation data, so the model keeps the frozen backbone.",
    Outcome.TOO_FEW: f"With fewer than {FEWEST_PATIENTS} patients for validation, a gain cannot be told from luck. "
    "So fine-tuning was not tried, and the model keeps the frozen backbone.",
    Outcome.DIVERGED: "Fine-tuning diverged, so the model keeps the frozen backbone.",
}


def has_fallback(recipe: Recipe) -> bool:
    """Whether a recipe asks for the fallback. An earlier stage's `refit`, which `--from` inherits, asks for none."""
    return recipe.stages[-1].refit


def fallback_obstacle(recipe: Recipe) -> str | None:
    """Why a recipe cannot have the fallback that it asks for, as a note to the user; else None."""
    # Only a first stage that cross-validates can fit the whole head on every label, and still be scored.
    follows_a_probe = [stage.solver == "gradient" for stage in recipe.stages] == [False, True]
    if not has_fallback(recipe) or (follows_a_probe and not recipe.head.layers):
        return None
    return (
        "Fine-tuning is not tested against the frozen backbone here (stages.last.refit is off): that takes a probe "
        "or an ensemble, then one stage of training, and a head with no hidden layers."
    )


def has_too_few_patients(audit: Audit, split: Split) -> bool:
    """Whether the validation split is too small to tell a gain from luck."""
    return len({audit.groups[case.id] for case in split.validation}) < FEWEST_PATIENTS

"""Defaults that grow with the data and the hardware. What the user has set stays, and few labels change nothing."""

import math
from dataclasses import replace
from typing import Any

from ...resolve import Draft, resolve
from ...search.space import NESTED_POOLING
from .job import Job

FEW_CASES = 1000  # up to which `tune` searches as its space says
_FEWEST_TRIAL_EPOCHS, _MOST_TRIAL_GROWTH = 2, 8
_ALL_EPOCHS = 10_000  # cases, up to which `finetune` trains for all its recipe's epochs
_FEWEST_EPOCHS = 4
_FEWEST_STEPS = 64  # in an epoch, below which a batch does not grow
_CARD_PIXELS, _CARD_BATCH = 32 * 256 * 256, 32  # the most in one card's share of a batch that has grown
GROWTHS = (1, 2, 4, 8, 16)  # the factors by which `finetune`'s batch may have grown


def with_grown_search(job: Job) -> Job:
    """From a job with the default cross-validated search, to one whose trials cost little more than on few cases.

    Networks take larger batches and fewer epochs. All trials read the widest pooling, and so share one set of probes:
    leaving features out only helps where labels are few.
    """
    space, times = job.space, (len(job.split.train) + len(job.split.validation)) / FEW_CASES
    if times <= 1 or not space or not space.cross_validates:
        return job
    growth = min(_power_of_two(times), _MOST_TRIAL_GROWTH)
    choices = {
        path: [growth * size for size in values] if path.endswith(".batch_size") else values
        for path, values in space.choices.items()
        if not path.endswith(NESTED_POOLING)
    }
    epochs = max(round(job.recipe.stages[-1].epochs / times), _FEWEST_TRIAL_EPOCHS)
    draft = with_defaults(space.draft, {"stages.last.epochs": epochs})
    return replace(job, recipe=resolve(draft), space=replace(space, choices=choices or space.choices, draft=draft))


def batch_growth(job: Job, cards: int) -> int:
    """The factor by which a fine-tuning job's batch can grow on so many GPUs."""
    size, pixels = job.recipe.stages[-1].batch_size, sum(math.prod(branch.shape) for branch in job.recipe.branches)
    most = min(cards * min(_CARD_BATCH, _CARD_PIXELS / pixels), len(job.split.train) / _FEWEST_STEPS)
    return min(_power_of_two(most / size), GROWTHS[-1])


def grown_stage(job: Job, draft: Draft, growth: int) -> dict[str, Any]:
    """Default settings for a fine-tuning job's last stage, with a batch `growth` times as large.

    Adam's rate follows the batch's square root. A batch or a rate that the user has set leaves both as they are.
    """
    stage, cases = job.recipe.stages[-1], len(job.split.train)
    if not stage.average:  # it stops early, or is not `finetune`'s own
        return {}
    epochs = max(round(stage.epochs * min(_ALL_EPOCHS / cases, 1) ** 0.5), min(_FEWEST_EPOCHS, stage.epochs))
    grown = {
        "batch_size": stage.batch_size * growth,
        "learning_rate": float(f"{stage.learning_rate * growth**0.5:.3g}"),
    }
    settings = {f"stages.last.{name}": value for name, value in grown.items()}
    is_free = resolve(with_defaults(draft, settings)).stages[-1].model_dump(include=set(grown)) == grown
    return {"stages.last.epochs": epochs, **(settings if growth > 1 and is_free else {})}


def with_defaults(draft: Draft, defaults: dict[str, Any]) -> Draft:
    """The draft with these settings, where the user's do not overrule them."""
    return replace(draft, settings={**defaults, **draft.settings})


def _power_of_two(most: float) -> int:
    """The largest that is no more than `most`, or 1."""
    return 2 ** max(int(math.log2(most)), 0)

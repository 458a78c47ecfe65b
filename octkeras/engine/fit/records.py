"""The last step of a fit with covariates: joining the records to the image's model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...data.dataset import Case
from ...training.cross_validation import CrossValidation
from ...training.stacking import stack
from ...training.trainer import Fit
from ..plan.job import Job


def with_records_joined(job: Job, fit: Fit) -> tuple[Fit, dict[str, np.ndarray]]:
    """From the fit of the images, to that of images and records, and the held-out logits of each of them alone.

    The records learn the data's own labels, and not those that a model changed or gave.
    """
    if not job.covariates:
        return fit, {}
    learned = {case.id for case in (*job.split.train, *job.split.validation)}
    scored = _in_order(job, [case.id for case in fit.validation])
    cases = scored + _in_order(job, sorted(learned - {case.id for case in scored}))
    image = np.full((len(cases), fit.logits.shape[1]), np.nan)
    image[: len(scored)] = fit.logits
    cv = CrossValidation.of(job.inputs.audit, cases, fit.network.recipe.stages[-1].balance, job.recipe.seed)
    stacked = stack(job.covariates, cases, cv, image, fit.network.temperature)
    joined = replace(fit, network=replace(fit.network, fusion=stacked.fusion), logits=stacked.both)
    return joined, {"records": stacked.alone, "image": fit.logits}


def _in_order(job: Job, ids: Sequence[str]) -> list[Case]:
    given = {case.id: case for case in job.dataset.cases}
    return [given[name] for name in ids]

"""The labels that a job learns from, where its data has one label a volume."""

from collections.abc import Sequence
from dataclasses import replace

from ...data.dataset import Case
from ...data.gradings import was_graded_as_a_slice
from ...data.splits.splits import Split
from ...data.splits.stratify import grouped_folds
from ...resolve import starts_at_random
from ...support.console import say
from ...training.cross_validation import FOLDS
from ...training.slice_labels import compact_features, has_one_label_a_volume, look_healthy
from ...training.trainer import Trainer
from ..plan.job import Job


def with_slice_labels(job: Job) -> Split:
    """The job's split, with the lesion-free slices of its diseased volumes labelled healthy, but not in the test."""
    cases, healthy, audit = [*job.split.train, *job.split.validation], job.reporting.healthy, job.inputs.audit
    whole = [case for case in cases if not was_graded_as_a_slice(case)]
    applies = job.recipe.relabel_slices and job.dataset.task.healthy_candidates and has_one_label_a_volume(whole)
    applies = applies and not all(case.healthy for case in whole)
    if not applies or healthy == "" or any(map(starts_at_random, job.recipe.branches)):
        return job.split
    if healthy is None:
        return _noted(
            job.split, "It is copied to every slice. With --healthy CLASS, slices that show no lesion are found."
        )
    if len({audit.groups[case.id] for case in cases if case.healthy}) < 2:
        return _noted(
            job.split, "It is copied to every slice: finding those with no lesion takes two healthy patients."
        )
    features = compact_features(Trainer(job.inputs, cases, ()).untrained_features(job.recipe), cases)
    folds = grouped_folds(job.dataset.targets(cases), [audit.groups[case.id] for case in cases], FOLDS, job.recipe.seed)
    mask = look_healthy(cases, features, folds, job.dataset.task, healthy)
    found = {case.id for case, looks_healthy in zip(cases, mask, strict=True) if looks_healthy}
    found &= {case.id for case in whole}

    def relabelled(part: Sequence[Case]) -> list[Case]:
        return [replace(case, labels=(healthy,), healthy=True) if case.id in found else case for case in part]

    split = replace(job.split, train=relabelled(job.split.train), validation=relabelled(job.split.validation))
    diseased = sum(not case.healthy for case in whole)
    text = f"Of {diseased:,} slices of diseased volumes, {len(found):,} look healthy and were learned as {healthy}."
    if found and job.reporting.level == "scan":
        text += " Each slice is still scored against its volume's label, so judge the model with --level volume."
    return _noted(split, text)


def _noted(split: Split, text: str) -> Split:
    note = f"The data has one label a volume. {text}"
    say(note)
    return replace(split, notes=[*split.notes, note])

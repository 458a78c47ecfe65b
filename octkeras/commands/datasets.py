"""`octkeras.datasets`: DATA in, as `train` would read and split it, and `tf.data` out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.dataset import SPLITS, Case, Omission
from ..data.pixel_cache import PixelCache
from ..data.readers.sources import Data
from ..engine.plan.new_run import phantoms_for, read_and_audit, splits_for, with_modalities_for
from ..engine.plan.options import Options, PathLike, draft_of
from ..engine.plan.report_options import reporting_for
from ..models.start import start_keras
from ..recipe import Recipe, Side
from ..resolve import input_for, resolve
from ..runs.run import Run, as_run
from ..support.cache import made_cache_folder
from ..support.console import say
from ..support.errors import UserError
from ..support.wording import counted

if TYPE_CHECKING:
    import tensorflow as tf


@dataclass(frozen=True)
class Datasets:
    """What `datasets` returns. Each data set gives batches of uint8 pixels and labels, and ends after one epoch.

    Pixels are (batch, height, width, 1), with 3 channels for photographs; pairs are a dict of "fundus" and "oct".
    A label is a position in `classes`, or with `multilabel` a row of 0 and 1.
    """

    train: "tf.data.Dataset" = field(repr=False)  # shuffled and augmented anew in each pass
    validation: "tf.data.Dataset" = field(repr=False)
    test: "tf.data.Dataset | None" = field(repr=False)  # None if the split has none
    classes: list[str]
    counts: list[int]  # of each class in `train`
    multilabel: bool
    split: list[dict[str, Any]] = field(repr=False)  # image, patient and split, in the order of `validation` and `test`
    left_out: list[Omission] = field(repr=False)


def datasets(
    data: Data | None = None,
    *,
    size: Side | tuple[Side, Side] | None = None,
    batch_size: int = 32,
    recipe: Recipe | PathLike = "default",
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    label: str | None = None,
    order: Sequence[str | float] | None = None,
    healthy: str | None = None,
    shots: int | None = None,
    split: str | None = None,
    split_from: Run | PathLike | None = None,
    cache_dir: PathLike | None = None,
) -> Datasets:
    """Audit the data, split it by patient as `train` does, and give its prepared scans as `tf.data` for your own model.

    Args:
        data: Whatever `train` takes. With none, synthetic phantoms.
        size: The height and width of a prepared picture; by default the recipe's.
        batch_size: How many pictures a batch has. An epoch's last may have fewer.
        recipe: Whose preparation, augmentation and split to use: a name, a YAML file, or a run's `recipe`.
        seed: Of the split, the order and the augmentation; 0 by default.
        settings: Changes to the recipe by dotted path. `{"augment.views": 1}` turns augmentation off.
        label: The table's column to predict.
        order: The classes from the mildest to the worst, which is then their order in `classes`.
        healthy: The class that means no disease, or "none". Its scans may be augmented more.
        shots: Use only so many labelled images a class, for training and validation together.
        split: "patient" (the default), "given" (as the data has it, even if it leaks) or "third" (a fixed third).
        split_from: A run whose split is repeated.
        cache_dir: Where prepared scans are kept.

    Returns:
        `train`, `validation` and `test`, with `classes`, and their `counts` in training.

    Example:
        >>> sets = octkeras.datasets("scans", size=(128, 384))
        >>> model.fit(sets.train, validation_data=sets.validation, epochs=10)
    """
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise UserError(f"`batch_size` must be 1 or more, not {batch_size}. For single pictures, call `.unbatch()`.")
    options = Options(seed=seed, settings=settings, healthy=healthy, shots=shots, split=split)
    options["split_from"] = split_from and as_run(split_from)
    draft, cache = draft_of(recipe, options), made_cache_folder(cache_dir)
    asked = draft.recipe.with_settings(draft.settings)
    input_for(draft, asked.branches[0].modality, size)  # a mistake is refused before the data is read
    audit = read_and_audit(phantoms_for(asked, cache) if data is None else data, label, order, cache)
    if audit.dataset.task.quantity:
        raise UserError("`datasets` gives classes, and this manifest has `regression: true`. Use `octkeras.train`.")
    notes: list[str] = []
    if len(audit.dataset.modalities) == 1:
        audit, notes = with_modalities_for(draft, audit)
        resolve(replace(draft, modalities=audit.dataset.modalities))  # a recipe for pairs refuses it
    _, audit = reporting_for(audit, options)
    dataset, (parts, _) = audit.dataset, splits_for(audit, asked, options)
    left_out = [*dataset.omitted, *parts.omitted]
    say(f"Split: {', '.join(f'{len(getattr(parts, name)):,} {name}' for name in SPLITS)}")
    for text in (*(f"Audit: {finding.message}" for finding in audit.findings), *parts.notes, *notes):
        say(text)
    if left_out:
        say(f"{counted(len(left_out), 'image')} left out in all; `left_out` names each, with the reason.")
    start_keras()
    from ..training.tf_datasets import TfDatasets

    augment, multilabel = asked.in_stage(-1).augment, dataset.task.to_json()["multilabel"]
    specs = [input_for(draft, modality, size) for modality in sorted(dataset.modalities)]
    maker = TfDatasets({spec.modality: PixelCache(spec, augment, audit.digests, cache) for spec in specs}, batch_size)

    def labels(cases: Sequence[Case]) -> np.ndarray:
        return dataset.targets(cases) if multilabel else dataset.targets(cases).argmax(axis=1).astype(np.int32)

    return Datasets(
        train=maker.shuffled(parts.train, labels(parts.train), augment, asked.seed),
        validation=maker.in_order(parts.validation, labels(parts.validation)),
        test=maker.in_order(parts.test, labels(parts.test)) if parts.test else None,
        classes=list(dataset.classes),
        counts=dataset.targets(parts.train).sum(axis=0).astype(int).tolist(),
        multilabel=multilabel,
        split=[{"image": case.id, "patient": case.patient, "split": case.split} for case in parts.cases()],
        left_out=left_out,
    )

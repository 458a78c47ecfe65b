"""A methods section for a manuscript. Each sentence comes from the record of the run, or is left out."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath

from ..recipe import Augmentation, Branch, Pooling
from ..runs.content import RunContent
from ..runs.record import DataFacts, WeightsFacts
from ..support.wording import counted
from ..training.solvers.table import solver_of
from .tables import split_parts
from .wording import caveats, estimate, in_prose, item, percent, setting, tested_on

_STEPS = {
    "remove-fill": "white fill at the edges was removed",
    "flatten": "the retina was flattened",
    "crop": "the scan was cropped to the retina",
    "normalize": "intensity was normalized",
}


def methods(content: RunContent) -> dict[str, str]:
    """Plain-text paragraphs by heading."""
    external = content.record.command == "evaluate"
    sections = {
        "Data": _data(content),
        "Model": _model(content),
        "Training": () if external else _training(content),
        "Calibration and operating points": _operating_points(content),
        "Statistical analysis": _analysis(content),
        "Results": _results(content),
        "Limitations": (f"{caveat.title}. {caveat.text}" for caveat in caveats(content)),
    }
    return {heading: text for heading, sentences in sections.items() if (text := " ".join(sentences))}


def escaped(text: str) -> str:
    """So that it stays text in Markdown."""
    return re.sub(r"([\\`*_\[\]<>&$|~#])", r"\\\1", " ".join(text.split()))


def to_markdown(paragraphs: dict[str, str], content: RunContent) -> str:
    stamp = [f"**{caveat.title}.**" for caveat in caveats(content)]
    blocks = ["# Methods", " ".join(stamp), *(f"**{title}.** {escaped(text)}" for title, text in paragraphs.items())]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _data(content: RunContent) -> Iterator[str]:
    record, parts = content.record, split_parts(content)
    data = record.data
    source = f" from {counted(data.patients, 'patient')}" if data.patients else ""
    images = counted(data.images, "synthetic image" if record.synthetic else "image")
    task = record.task.plural
    yield f"The data set held {images}{source}, and the {task} were {in_prose(content.predictions.classes)}."
    yield from _sources(data)
    if content.setup.omitted:
        reasons = Counter(omission.reason for omission in content.setup.omitted)
        counts = ", ".join(f"{reason}: {count:,}" for reason, count in reasons.items())
        yield f"We left out {counted(reasons.total(), 'image')} ({counts})."
    if evaluation := record.evaluation:
        yield "A model that had been trained before was evaluated on it, unchanged."
        if evaluation.map:
            merged = "the largest probability of merged findings was taken"
            if record.task.exclusive:
                merged = "probabilities of merged classes were summed"
            pairs = in_prose(f"{own} to {theirs}" for own, theirs in evaluation.map.items())
            yield f"Its {task} were mapped ({pairs}); {merged}."
        if evaluation.excluded:
            yield f"Images of {in_prose(evaluation.excluded)} were excluded."
    elif record.folds:
        grouped = ", grouped by patient id" if data.patients else ""
        nested = " The search was repeated inside each fold." if record.search else ""
        yield f"Performance was estimated by {record.folds}-fold cross-validation{grouped}.{nested}"
        yield "The out-of-fold predictions were pooled, and the final model was refitted on all the data."
    elif parts:
        sizes = (
            f"{part.name} ({counted(part.images, 'image')}"
            + (f", {counted(len(part.patients), 'patient')})" if part.patients else ")")
            for part in parts
        )
        yield f"The images were split into {in_prose(sizes)}."
        apart = len(set().union(*(part.patients for part in parts))) == sum(len(part.patients) for part in parts)
        if apart and not record.leaking and any(case.patient for case in content.setup.split):
            yield "No patient id was in more than one split."


def _sources(data: DataFacts) -> Iterator[str]:
    """A split by patient is only as good as the ids, so they are stated with their source and their gaps."""
    for fact, noun in (("labels", "Labels"), ("patients", "Patient ids")):
        if kinds := dict.fromkeys(source.kind for source in data.read if source.fact == fact):
            yield f"{noun} were taken from {in_prose(kinds)}."
    without = data.images - sum(source.images for source in data.read if source.fact == "patients")
    if without:
        which = "The images" if without == data.images else counted(without, "image")
        yield f"{which} had no patient id, so one patient's images may be in both the training and the test data."


def _model(content: RunContent) -> Iterator[str]:
    recipe, record = content.setup.recipe, content.record
    if recipe.prepare and any(branch.modality == "oct" for branch in recipe.branches):
        yield f"In each OCT image, {in_prose(_STEPS[step] for step in recipe.prepare)}."
    branches = [_branch(*pair) for pair in zip(recipe.branches, record.weights, strict=True)]
    joined = "The features were concatenated from" if len(branches) > 1 else "Features came from"
    yield f"{joined} {'; and '.join(branches)}."
    head = recipe.head
    layers = ["feature standardization"] * head.standardize
    if head.layers:
        normalized = " with batch normalization" * head.batch_norm
        layers.append(f"{counted(head.layers, 'hidden layer')} of {head.units} {head.activation} units{normalized}")
    if head.dropout:
        layers.append(f"dropout of {head.dropout:g}")
    yield f"The head had {in_prose([*layers, f'a {record.task.activation} output'])}."
    yield "The model had {total:,} parameters, {trainable:,} of them trainable.".format(**record.parameters)


def _branch(branch: Branch, weights: WeightsFacts) -> str:
    details = ["{} x {} px".format(*branch.shape), "OCT" if branch.modality == "oct" else "fundus photograph"]
    source = weights.source
    if source and PurePath(source).is_absolute():
        source = PurePath(source).name  # a manuscript is no place for the user's folders
    details.append(f"initial weights {source}" if source else "random initial weights")
    if branch.single_channel:
        details.append("single-channel stem")
    if branch.attention == "cbam":
        details.append("CBAM attention")
    projection = f", projected to {branch.projection} values" if branch.projection else ""
    pooling = _pooling(branch.pooling) if weights.map else "its output vector or mean token"
    return f"{PurePath(branch.backbone).name} ({', '.join(details)}) by {pooling}{projection}"


def _pooling(pooling: Pooling) -> str:
    text = f"mean pooling at {counted(pooling.depths, 'depth')}"
    text += f" in {pooling.bands} horizontal bands" * (pooling.bands > 1)
    text += f" over the central {pooling.centre:.0%} of the width" * (pooling.centre < 1)
    if peaks := min(pooling.max_depths, pooling.depths):
        text += f" and global max pooling at {counted(peaks, 'depth')}"
    return text + ", square-rooted" * pooling.root


def _training(content: RunContent) -> Iterator[str]:
    recipe, record = content.setup.recipe, content.record
    if recipe.augment.views != "fresh" or solver_of(recipe.stages[-1]).iterative:
        yield from _augmentation(recipe.augment)
    if record.request.get("from"):
        yield "Only the last stage ran here. The rest, and any search, belong to the run that it continued."
    if search := record.search:
        yield (
            f"A Bayesian search of {counted(search.trials, 'trial')} over {in_prose(search.settings)} "
            "minimized the validation log-loss."
        )
        if search.best:
            yield f"It chose {in_prose(f'{path} = {setting(value)}' for path, value in search.best.items())}."
    for position, stage in enumerate(recipe.stages):
        rows = [row for row in content.history if row["stage"] == position]
        opening = f"In stage {position + 1}, we" if len(recipe.stages) > 1 else "We"
        yield f"{opening} {' '.join(solver_of(stage).describe(stage, rows, refitted=bool(record.folds)))}"
        if stage.augment and any(row["epoch"] for row in rows):
            yield from _augmentation(stage.augment)
        if stage.balance and record.task.exclusive:
            yield "The classes were weighted equally."
    if record.validation == "cross-validated":
        yield "Out-of-fold predictions for the images outside the test data served as validation data."
        if not recipe.stages[-1].refit:
            yield f"The {solver_of(recipe.stages[-1]).noun} was then fitted on all those images."
    yield f"The random seed was {recipe.seed}."


def _augmentation(augment: Augmentation) -> Iterator[str]:
    changes = ["horizontal flips"] * augment.flip + ["vertical flips"] * augment.flip_vertical
    for name, value in augment.model_dump(exclude={"views", "probability", "flip", "flip_vertical"}).items():
        if value and augment.probability:
            amount = f"{value:g} degrees" if name in ("rotation", "shear") else f"{value:.0%}"
            changes.append(f"{name.replace('_', ' ')} (up to {amount})")
    if augment.flip and augment.views == 2:
        changes = changes[:1]  # the second view is the mirror image
    if changes and augment.views != 1:
        views = "anew in each epoch" if augment.views == "fresh" else f"to {augment.views} fixed views each"
        yield f"Training images were augmented {views}, with {in_prose(changes)}."


def _operating_points(content: RunContent) -> Iterator[str]:
    policy, record = content.record.policy, content.record
    where = "the validation data of the original run" if record.command == "evaluate" else "validation data"
    if record.temperature:
        value = "" if record.folds else f" (T = {record.temperature:.2f})"
        yield f"Probabilities were calibrated by temperature scaling{value} on {where}."
    if policy.thresholds:
        yield f"Each finding's threshold maximized its F1 on {where}, or stayed at 0.5 where cases were too few."
    if policy.unsure_below:
        unfamiliar = ", or an input unlike the training data," * (content.predictions.unfamiliar is not None)
        yield f"A confidence below {policy.unsure_below:.2f}{unfamiliar} marked a case as unsure."
        yield "Unsure cases were included in every figure but the accuracy of the remaining cases."
    if policy.screening_threshold is not None:
        target = f" for a sensitivity of {percent(policy.target_sensitivity)}" if policy.target_sensitivity else ""
        positive = in_prose(policy.positive, "or")
        yield f"A screening threshold for {positive} ({policy.screening_threshold:.3g}) was fixed{target} on {where}."
        yield "A case that was predicted as positive screened positive whatever its score."


def _analysis(content: RunContent) -> Iterator[str]:
    block, level = content.metrics["test"], item(content)
    if level != "scan":
        yield (
            f"One decision was made for each {level}, from its most abnormal tenth of slices (three at most), "
            "or from their mean where the classes had no order of severity."
        )
        if content.record.policy.healthy:
            yield f"{content.record.policy.healthy} was taken as healthy."
    yield (
        f"Confidence intervals (CI) are Wilson intervals at an effective sample size, with the "
        f"{block['interval_unit']} as the unit of sampling; variances are cluster-robust for proportions and from a "
        "cluster bootstrap otherwise. Calibration error was measured in 10 bins of equal mass."
    )
    if block.get("by"):
        yield f"Results were also broken down by {in_prose(block['by'])}, with no correction for multiple comparisons."
    if versions := content.record.versions:
        yield f"The software was {in_prose(f'{name} {version}' for name, version in versions.items())}."


def _results(content: RunContent) -> Iterator[str]:
    block = content.metrics["test"]
    yield (
        f"On {tested_on(content)}, {content.record.task.accuracy_name} was "
        f"{estimate(block['accuracy'])}, against {percent(block['majority_rate'])} for the commonest answer. "
        f"Balanced accuracy was {estimate(block['balanced_accuracy'])}, Cohen's kappa "
        f"{estimate(block['kappa'], share=False)} and calibration error {estimate(block['ece'], share=False)}."
    )
    if screening := block.get("screening"):
        yield (
            f"Screening sensitivity was {estimate(screening['sensitivity'])} "
            f"and specificity {estimate(screening['specificity'])}."
        )

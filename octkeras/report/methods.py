"""A methods section for a manuscript. Each sentence comes from the record of the run; what it cannot know is a gap."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from ..evaluation.neighbours import FEWEST_SLICES, with_neighbours_agreement
from ..recipe import Augmentation, Branch, Pooling, Stage
from ..runs.content import RunContent
from ..runs.record import DataFacts, SearchFacts, WeightsFacts
from ..support.wording import counted
from ..training.fallback import Outcome
from ..training.solvers.registry import solver_of
from . import numbers
from .flow import left_out, size_of, used
from .records import how_records_are_read, what_records_add
from .setting_names import chosen_settings, setting_name, value_name
from .tables import split_parts
from .wording import (
    TAUGHT_ON_KERMANY,
    caveats,
    estimate,
    in_prose,
    is_taught_on_kermany,
    percent,
    tested_on,
    unsure_causes,
)

_STEPS = {
    "find-scan": "the B-scan was cut from any screenshot and put upright and white on black",
    "remove-fill": "white fill at the edges was removed",
    "flatten": "the retina was flattened",
    "crop": "the scan was cropped to the retina",
    "normalize": "intensity was normalized",
    "dark-vitreous": "the retina was sought as if the vitreous were the darkest part",
}
_OF_SCANS = {
    "off_centre": "a narrowed and shifted centre (narrowed more in healthy scans)",
    "shadows": "simulated vessel shadows",
    "noise": "added noise",
}
_COMPARED = (Outcome.KEPT, Outcome.NO_GAIN)  # training ran to its end
_PART_NAMES = {"train": "training"}
_GAP = re.compile(r"\[(Author: [^\[\]]*)\]")


def methods(content: RunContent) -> dict[str, str]:
    """From a run's content to plain-text paragraphs by heading."""
    evaluation = content.record.command == "evaluate"
    sections = {
        "Participants and ethics": _participants(content),
        "Data": _data(content),
        "Model": _model(content),
        "Training": () if evaluation else _training(content),
        "Calibration and operating points": _operating_points(content),
        "Statistical analysis": _analysis(content),
        "Results": (*_results(content), *what_records_add(content.result, content.record.task)),
        "Limitations": (f"{caveat.title}. {caveat.text}" for caveat in caveats(content)),
        "Supplement": () if evaluation else _supplement(content),
    }
    return {heading: text for heading, sentences in sections.items() if (text := " ".join(sentences))}


def escaped(text: str) -> str:
    """The text on one line, escaped so that it stays text in Markdown."""
    return re.sub(r"([\\`*_\[\]<>&$|~#])", r"\\\1", " ".join(text.split()))


def with_gaps(text: str) -> list[tuple[str, bool]]:
    """A paragraph in pieces, each with whether it is a gap for the author to fill."""
    return [(piece, position % 2 == 1) for position, piece in enumerate(_GAP.split(text))]


def to_markdown(paragraphs: dict[str, str], content: RunContent) -> str:
    """The text of methods.md, from the paragraphs of `methods`."""

    def marked(text: str) -> str:
        pieces = (f"**[{escaped(piece)}]**" if is_gap else escaped(piece) for piece, is_gap in with_gaps(text))
        return " ".join(filter(None, pieces))

    stamp = [f"**{caveat.title}.**" for caveat in caveats(content)]
    blocks = ["# Methods", " ".join(stamp), *(f"**{title}.** {marked(text)}" for title, text in paragraphs.items())]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _gap(request: str) -> str:
    return f"[Author: {request}.]"


def _participants(content: RunContent) -> Iterator[str]:
    yield _gap("give the setting, the dates, and the eligibility criteria")
    yield _gap("give the demographics of the patients, such as age, sex and ethnicity")
    yield _gap(f"name the devices and the protocol with which the {content.record.image_name}s were taken")
    yield _gap("name the ethics committee that approved the study, and say whether consent was given or waived")


def _data(content: RunContent) -> Iterator[str]:
    record, parts = content.record, split_parts(content)
    data, task = record.data, record.task.wording.plural
    yield from _counts(content)
    yield from _sources(data)
    evaluation = record.evaluation if record.command == "evaluate" else None
    if data.look_alikes and not evaluation:
        yield "Scans that looked alike were clustered, and every split that we drew kept each cluster on one side."
    yield _gap("describe the reference standard: who graded the images, by what criteria, and masked to what")
    if evaluation:
        yield "A model that had been trained before was evaluated on it, unchanged."
        yield _gap(
            "say whether this is external data, and how its site, dates and devices differ from the training data"
        )
        if evaluation.map:
            pairs = in_prose(f"{own} to {theirs}" for own, theirs in evaluation.map.items())
            yield f"Its {task} were mapped ({pairs}); {record.task.wording.merging}."
        if evaluation.excluded:
            yield f"Images of {in_prose(evaluation.excluded)} were excluded."
    elif record.folds:
        grouped = ", grouped by patient id" if data.patients else ""
        nested = " The search was repeated inside each fold." if record.search else ""
        yield f"Performance was estimated by {record.folds}-fold cross-validation{grouped}.{nested}"
        yield "The out-of-fold predictions were pooled, and the final model was refitted on all the data."
    elif parts:
        sizes = [f"a {_PART_NAMES.get(part.name, part.name)} set of {size_of(part)}" for part in parts]
        yield f"The images {'were split into' if len(parts) > 1 else 'formed'} {in_prose(sizes)}."
        apart = len(set().union(*(part.patients for part in parts))) == sum(len(part.patients) for part in parts)
        if len(parts) > 1 and apart and not record.leaking and any(case.patient for case in content.setup.split):
            yield "No patient id was in more than one split."


def _counts(content: RunContent) -> Iterator[str]:
    whole, omitted, task = used(content), left_out(content), content.scans.task
    if omitted:
        total, reasons = sum(omitted.values()), in_prose(f"{count:,} {why}" for why, count in omitted.items())
        which = f"{total:,}: {reasons}" if len(omitted) > 1 else f"{total:,} ({next(iter(omitted))})"
        yield f"Of {counted(whole.images + total, 'image')}, we left out {which}."
    yield f"We analysed {size_of(whole)}{', all of them synthetic' if content.record.synthetic else ''}."
    if task.quantity:
        values = task.targets(case.labels for case in content.setup.split or content.scans.cases)
        yield f"The outcome was a number: {task.describe(values)}."
        return
    counts = in_prose(f"{name} ({counted(whole.classes[name], 'image')})" for name in task.classes)
    yield f"The {task.wording.plural}{task.wording.order} were {counts}."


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
    by_pooling: dict[str, list[str]] = {}
    for branch, weights in zip(recipe.branches, record.weights, strict=True):
        by_pooling.setdefault(_features(branch, weights), []).append(_backbone(branch, weights))
    sources = [f"{in_prose(names)}{', each' if len(names) > 1 else ''} by {how}" for how, names in by_pooling.items()]
    joined = "The features were concatenated from" if len(recipe.branches) > 1 else "Features came from"
    yield f"{joined} {'; and '.join(sources)}."
    if is_taught_on_kermany(record):
        yield TAUGHT_ON_KERMANY
    head = recipe.head
    layers = ["feature standardization"] if head.standardize else []
    if head.layers:
        normalized = " with batch normalization" if head.batch_norm else ""
        units = f"{head.units} {value_name(head.activation)} units"
        layers.append(f"{counted(head.layers, 'hidden layer')} of {units}{normalized}")
    if head.members:
        plain = sum(member.views == 1 for member in head.members)
        unaugmented = f" ({plain} fitted without augmentation)" if plain else ""
        layers.append(f"an ensemble of {counted(len(head.members), 'member')}{unaugmented}")
    if head.dropout:
        layers.append(f"dropout of {head.dropout:g}")
    output = f"a {record.task.activation} output" if record.classes else "a linear output"
    yield f"The head had {in_prose([*layers, output])}."
    yield from how_records_are_read(record)
    yield "The model had {total:,} parameters, {trainable:,} of them trainable.".format(**record.parameters)


def _backbone(branch: Branch, weights: WeightsFacts) -> str:
    details = ["{} x {} px".format(*branch.shape), "OCT" if branch.modality == "oct" else "fundus photograph"]
    source = weights.source
    if source and PurePath(source).is_absolute():
        source = PurePath(source).name  # a manuscript is no place for the user's folders
    details.append(f"initial weights {source}" if source else "random initial weights")
    if branch.single_channel:
        details.append("single-channel stem")
    if branch.attention == "cbam":
        details.append("CBAM attention")
    return f"{PurePath(branch.backbone).name} ({', '.join(details)})"


def _features(branch: Branch, weights: WeightsFacts) -> str:
    projection = f", projected to {branch.projection} values" if branch.projection else ""
    pooling = _pooling(branch.pooling) if weights.map else "its output vector or mean token"
    return pooling + projection


def _pooling(pooling: Pooling) -> str:
    text = f"mean pooling at {counted(pooling.depths, 'depth')}"
    if pooling.bands > 1:
        text += f" in {pooling.bands} horizontal bands"
    if pooling.centre < 1:
        text += f" over the central {pooling.centre:.0%} of the width"
    if peaks := min(pooling.max_depths, pooling.depths):
        text += f" and global max pooling at {counted(peaks, 'depth')}"
    return f"{text}, followed by a square root" if pooling.root else text


def _training(content: RunContent) -> Iterator[str]:
    recipe, record = content.setup.recipe, content.record
    words = record.task.wording
    if record.earlier_search:
        yield "We started from the result of an earlier run's search."
    if search := record.search or record.earlier_search:
        yield from _search(search, recipe.oracle, words.loss)
    if record.request.get("from"):
        yield "Only the last stage ran here. The rest belongs to the run that it continued."
    refitted = (bool(record.folds) or not record.tested) and not record.fine_tuning
    for position, stage in enumerate(_stages_run(content)):
        rows = [row for row in content.history if row["stage"] == position]
        if position and record.fine_tuning:  # the other rows are of the two models that were compared
            rows = [row for row in rows if row.get("loss") is not None]
        opening = f"In stage {position + 1}, we" if len(recipe.stages) > 1 else "We"
        yield f"{opening} {' '.join(solver_of(stage).describe(stage, rows, refitted, words))}"
        if stage.balance and record.task.wording.balancing:
            yield record.task.wording.balancing
    if record.fine_tuning in _COMPARED:
        yield (
            f"The fine-tuned backbone was to be kept only if it lowered the out-of-fold {words.loss} of the validation "
            f"images by more than {recipe.stages[-1].margin:g} times its standard error over patients."
        )
    if record.fine_tuning:
        yield record.fine_tuning.sentence + (" Each fold decided for itself." if record.folds else "")
    if record.relabelled_slices:
        yield (
            f"Labels were given for whole volumes. Of the diseased volumes' training slices, "
            f"{record.relabelled_slices:,} scored like healthy ones out of fold, and were relabelled as healthy."
        )
    if record.model_labelled:
        images = counted(record.model_labelled, "unlabelled image")
        yield f"In one round of self-training, the model labelled {images} and was fitted again with them."
    if record.validation == "cross-validated":
        images = "the images outside the test data" if record.tested else "all images, with no test split,"
        yield f"Out-of-fold predictions for {images} served as validation data."
        if not record.fine_tuning:
            noun = solver_of(recipe.stages[-1]).noun.format(probe=words.probe)
            yield f"The {noun} was then fitted on all those images."
    yield f"The random seed was {recipe.seed}."
    if any(_supplement(content)):
        yield "Any augmentation, and the details of training, are given in the supplement."


def _stages_run(content: RunContent) -> tuple[Stage, ...]:
    stages = content.setup.recipe.stages
    return stages[:-1] if content.record.fine_tuning in (Outcome.TOO_FEW, Outcome.DIVERGED) else stages


def _supplement(content: RunContent) -> Iterator[str]:
    """What it takes to repeat the training, but not to follow it."""
    recipe = content.setup.recipe
    has_scans = any(branch.modality == "oct" for branch in recipe.branches)
    if recipe.augment.views != "fresh" or solver_of(recipe.stages[-1]).iterative:
        yield from _augmentation(recipe.augment, has_scans)
    for position, stage in enumerate(_stages_run(content)):
        own = [*(_augmentation(stage.augment, has_scans) if stage.augment else ()), *solver_of(stage).supplement(stage)]
        if own and len(recipe.stages) > 1:
            yield f"Stage {position + 1} ran as follows."
        yield from own
    if content.record.fine_tuning in _COMPARED:
        yield (
            "The first stage was then repeated on the training and validation images, once on the frozen backbone "
            "and once on the fine-tuned one."
        )
        if not recipe.head.members:
            yield (
                "On the fine-tuned backbone, its calibrated logits were averaged with those of the trained head. That "
                "mean had to beat the frozen backbone both alone and averaged with the head that training started from."
            )
        if recipe.stages[-1].balance and content.record.task.wording.balancing:
            yield "The log-loss in that comparison weighted the classes equally."


def _search(search: SearchFacts, oracle: str, loss: str) -> Iterator[str]:
    searched = in_prose(dict.fromkeys(f"the {setting_name(path)}" for path in search.settings))
    trials, scored_on = counted(search.trials, "trial"), "out-of-fold" if search.outcome else "validation"
    optimizer = " (keras-tuner's optimizer)" if oracle == "keras-tuner" else ""
    yield f"A Bayesian search{optimizer} of {trials} over {searched} minimized the {scored_on} {loss}."
    if search.outcome:
        yield search.outcome
    elif chosen := list(chosen_settings(search.best)):
        yield f"It chose {in_prose(chosen)}."


def _augmentation(augment: Augmentation, has_scans: bool) -> Iterator[str]:
    flips = {"horizontal flips": augment.flip, "vertical flips": augment.flip_vertical}
    changes = [name for name, applied in flips.items() if applied]
    ranges = augment.model_dump(exclude={"views", "probability", "flip", "flip_vertical", *_OF_SCANS})
    for name, value in ranges.items():
        if value and augment.probability:
            amount = f"{value:g} degrees" if name in ("rotation", "shear") else f"{value:.0%}"
            changes.append(f"{name.replace('_', ' ')} (up to {amount})")
    if augment.flip and augment.views == 2:
        changes = changes[:1]  # the second view is the mirror image
    if has_scans:
        changes += [words for name, words in _OF_SCANS.items() if getattr(augment, name)]
    if changes and augment.views != 1:
        views = "anew in each epoch" if augment.views == "fresh" else f"to {augment.views} fixed views each"
        yield f"Training images were augmented {views}, with {in_prose(changes)}."


def _operating_points(content: RunContent) -> Iterator[str]:
    policy, record = content.record.policy, content.record
    if policy.task.quantity:
        yield from numbers.calibration(content, policy.task.quantity)
        return
    where = "the validation data of the original run" if record.command == "evaluate" else "validation data"
    if record.temperature:
        value = "" if record.folds else f" (T = {record.temperature:.2f})"
        yield f"Probabilities were calibrated by temperature scaling{value} on {where}."
    if policy.thresholds:
        yield f"Each finding's threshold maximized its F1 on {where}, or stayed at 0.5 where cases were too few."
    if policy.unsure_below:
        yield f"A case was marked as unsure for {unsure_causes(content, f'{policy.unsure_below:.2f}')}."
        yield "Unsure cases were included in every figure but the accuracy of the remaining cases."
    if policy.screening_threshold is not None:
        target = policy.target_sensitivity
        how = f"for a sensitivity of {percent(target)} on {where}" if target else "beforehand"
        positive = in_prose(policy.positive, "or")
        yield f"A screening threshold for {positive} ({policy.screening_threshold:.3g}) was fixed {how}."
        yield "A case that was predicted as positive screened positive whatever its score."
    if record.folds:
        yield "Each fold was calibrated on its own validation data; the values given here are the final model's."


def _pooling_of_slices(content: RunContent) -> Iterator[str]:
    scans, policy, level = content.scans, content.record.policy, content.record.case_name
    yield scans.task.wording.pooling.format(level=level)
    if policy.healthy:
        yield f"{policy.healthy} was taken as healthy."
    agreed = with_neighbours_agreement(scans.cases, scans.probabilities, scans.task, policy.healthy)
    if (agreed != scans.probabilities).any():
        yield f"In a volume of {FEWEST_SLICES} slices or more, a slice counted as far as a neighbour agreed."
    if content.record.level in policy.level_calibration:
        yield f"Each {level}'s probability of disease was calibrated by a logistic regression on validation data."
    if any(case.visit for case in scans.cases):
        yield "Each visit was decided and scored by itself."


def _analysis(content: RunContent) -> Iterator[str]:
    block = content.result
    if content.record.level != "scan":
        yield from _pooling_of_slices(content)
    yield from _analysis_of_classes(block) if content.record.classes else numbers.analysis(block)
    if block.get("by"):
        yield f"Results were also broken down by {in_prose(block['by'])}, with no correction for multiple comparisons."
    if versions := content.record.versions:
        yield f"The software was {in_prose(f'{name} {version}' for name, version in versions.items())}."


def _analysis_of_classes(block: Mapping[str, Any]) -> Iterator[str]:
    yield (
        f"Confidence intervals (CI) are Wilson intervals at an effective sample size, with the "
        f"{block['interval_unit']} as the unit of sampling; variances are cluster-robust for proportions and from a "
        "cluster bootstrap otherwise. Calibration error was measured in 10 bins of equal mass."
    )
    yield (
        "Calibration slope and intercept came from logistic regressions on the logit of each predicted probability, "
        "the intercept with the slope fixed at 1, with cluster-robust Wald intervals."
    )
    if "quadratic_kappa" in block:
        yield "Agreement on the grades was measured by Cohen's kappa with quadratic weights."
    if block.get("screening"):
        yield "The clinical utility of screening was assessed by its net benefit, in a decision curve."


def _results(content: RunContent) -> Iterator[str]:
    block, noun = content.result, content.record.case_name
    if quantity := content.record.task.quantity:
        yield from numbers.results(block, quantity, tested_on(content))
        return
    yield (
        f"On {tested_on(content)}, {content.record.task.wording.accuracy} was "
        f"{estimate(block['accuracy'])}, against {percent(block['majority_rate'])} for the commonest answer. "
        f"Balanced accuracy was {estimate(block['balanced_accuracy'])}, Cohen's kappa "
        f"{estimate(block['kappa'], share=False)} and calibration error {estimate(block['ece'], share=False)}."
    )
    if content.record.adaptation:
        yield str(content.record.adaptation)
    if "quadratic_kappa" in block:
        yield f"Quadratically weighted kappa was {estimate(block['quadratic_kappa'], share=False)}."
    for name, figures in block["classes"].items():
        if figures["n"]:
            yield f"For {name} ({counted(figures['n'], noun)}), {_detection(figures)}."
            yield from _calibration(block["calibration"][name])
    for name, figures in list(block.get("cutoffs", {}).items())[:-1]:  # the last is the worst grade's own
        yield f"For {name} or worse ({counted(figures['n'], noun)}), {_detection(figures)}."
    if screening := block.get("screening"):
        yield f"In screening for {in_prose(screening['positive'], 'or')}, {_detection(screening)}."


def _detection(figures: Mapping[str, Any]) -> str:
    return (
        f"sensitivity was {estimate(figures['sensitivity'])}, specificity {estimate(figures['specificity'])} "
        f"and the AUROC {estimate(figures['auroc'], share=False)}"
    )


def _calibration(line: Mapping[str, Any]) -> Iterator[str]:
    if line["slope"]["value"] is not None:
        slope, intercept = (estimate(line[name], share=False) for name in ("slope", "intercept"))
        yield f"Its calibration slope was {slope} and its intercept {intercept}."

"""The model card of an exported folder. It holds figures and settings, and nothing that names a scan or a person."""

from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from ..data.covariates import Covariate
from ..runs.pseudonyms import without_paths
from ..runs.record import Record
from ..runs.run import Run
from ..support.wording import counted
from . import numbers
from .methods import escaped
from .records import how_records_are_read, what_records_add
from .wording import TAUGHT_ON_KERMANY, estimate, figure_caveats, in_prose, is_taught_on_kermany, percent


def model_card(run: Run, check: str) -> str:
    """A run's model card, as Markdown. `check` says how its export was checked."""
    record, recipe, test = run.record, without_paths(run.recipe), run.metrics[run.record.scored_on]
    images = "SCAN FUNDUS ..." if len({modality for modality, _ in recipe.inputs}) > 1 else "IMAGE..."
    images = "TABLE.csv" if run.covariates else images
    flaws = sorted({finding.kind for finding in record.findings})
    tested = f"{record.folds}-fold cross-validation" if record.folds else "the test split"
    tested = tested if record.tested else f"the {record.validation_name} predictions, with no test split,"
    other_level = f"The thresholds were fitted for {record.level}s, and `predict.py` decides each scan."
    source = f"From {tested} of a data set of {record.data.images:,} images"
    if quantity := record.task.quantity:
        kind, stored = f"A regression from retinal images to {escaped(quantity.name)}", "the intervals' margins"
        other_level = f"The figures are for the mean of each {record.level}, and `predict.py` answers for each scan."
        results = numbers.results(test, quantity, counted(test["n"], record.scored_name(test)))
        figures = [f"{source}. {escaped(' '.join(results))}"]
        figures.append("`low` and `high` bound each prediction's 90% interval. It may not hold where `unsure` is true.")
    else:
        kind = f"A classifier of retinal images into {escaped(', '.join(record.classes))}"
        stored, figures = "the classes, the thresholds", list(_of_classes(record, test, source))
    blocks = [
        "# Model card",
        *(f"**{text}**" for text in record.warnings),
        f"{kind}, made with octkeras {record.versions['octkeras']}. It is a research tool, not a medical device.",
        "## Use",
        f"```\npip install -r requirements.txt\npython predict.py {images} > out.csv\n```",
        "Where `unsure` is true a person should look, and `why` gives the reasons; `unfamiliar` means that the image "
        "is unlike the training data. A model of OCT leaves `predicted` empty for what is no macular B-scan. "
        f"`model.json` has {stored} and the inputs. "
        "DICOM files also need pydicom.",
        *_table_needed(run),
        other_level if record.level != "scan" else "",
        "## Model",
        escaped("; ".join(f"{b.backbone} on {b.modality}, {b.shape[0]} x {b.shape[1]} px" for b in recipe.branches))
        + f". Preparation: {', '.join([*recipe.prepare, 'resize'])}. {record.parameters['total']:,} parameters.",
        escaped(" ".join(how_records_are_read(record))),
        "## Training data",
        " ".join(_training_data(run)),
        "## Results",
        *figures,
        escaped(" ".join(what_records_add(test, record.task))),
        *(f"**{caveat.title}.** {caveat.text}" for caveat in figure_caveats(record, test)),
        f"The audit of that data found: {', '.join(flaws)}." if flaws else "",
        "Other scanners and other patients can give other figures. Evaluate it on yours before you rely on it.",
        "## Check of this export",
        check,
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table_needed(run: Run) -> Iterator[str]:
    if not run.covariates:
        return
    photograph = ", `fundus`" if len({spec.modality for spec in run.inputs}) > 1 else ""
    yield f"The table has the columns `image`{photograph} and these, whose cells may be empty:"
    yield "\n".join(f"- {escaped(each.name)}: {escaped(_kind(each))}" for each in run.covariates)


def _kind(covariate: Covariate) -> str:
    if covariate.categories is not None:
        return in_prose(covariate.categories or ["any text"], "or")
    return f"a number; the mean in training was {covariate.mean:.3g} {covariate.unit}"


def _of_classes(record: Record, test: Mapping[str, Any], source: str) -> Iterator[str]:
    yield (
        f"{source}: accuracy {estimate(test['accuracy'])}, "
        f"balanced accuracy {estimate(test['balanced_accuracy'])}, on {counted(test['n'], record.scored_name(test))}. "
        f"Intervals are 95%, {test['interval_unit']}-level."
    )
    rows = (
        f"| {escaped(name)} | {own['n']} | {estimate(own['sensitivity'])} | {estimate(own['specificity'])} "
        f"| {estimate(own['auroc'], share=False)} |"
        for name, own in test["classes"].items()
    )
    yield "\n".join(["| class | n | sensitivity | specificity | AUROC |", "|---|---|---|---|---|", *rows])
    yield from _grading(test)
    yield from _screening(test, bool(record.folds))


def _training_data(run: Run) -> Iterator[str]:
    """The data is named by its fingerprint and its counts, since a folder's name may be a person's."""
    record, rows = run.record, [row for row in run.split if row["split"] != "test"]
    patients = len({row["patient"] for row in rows} - {""})
    labels = [record.task.labels_in(row["label"]) for row in rows]
    source = f" from {counted(patients, 'patient')}" if patients else " with no patient ids"
    counts = escaped(record.task.describe(record.task.targets(labels)))
    yield f"It was trained and validated on {counted(len(rows), record.image_name)}{source}: {counts}."
    yield f"The fingerprint of the data set is `{record.data.fingerprint[:16]}`."
    pairs = zip(record.weights, run.recipe.branches, strict=True)
    public = [facts for facts, branch in pairs if branch.weights == "default" and not PurePath(branch.backbone).suffix]
    if sources := [facts.source for facts in public if facts.source]:
        yield f"Its pretrained weights were {escaped(in_prose(dict.fromkeys(sources)))}."
    if is_taught_on_kermany(record):
        yield TAUGHT_ON_KERMANY
    yield "**[Author: name the hospital or data set, its dates, devices and patients, and who graded the images.]**"


def _grading(test: Mapping[str, Any]) -> Iterator[str]:
    if "quadratic_kappa" in test:
        kappa = estimate(test["quadratic_kappa"], share=False)
        yield f"The classes are grades, from the mildest to the worst. Quadratic kappa was {kappa}."


def _screening(test: Mapping[str, Any], folds: bool) -> Iterator[str]:
    if screening := test.get("screening"):
        target = screening["target_sensitivity"]
        aim = f", which was fixed on validation data for a sensitivity of {percent(target)}" if target else ""
        where = "With each fold at its own threshold" if folds else "At that threshold"
        yield (
            f"`screen_positive` looks for {escaped(in_prose(screening['positive'], 'or'))} at a threshold of "
            f"{screening['threshold']:.3g}{aim}. {where}, "
            f"sensitivity was {estimate(screening['sensitivity'])}, specificity {estimate(screening['specificity'])}, "
            f"PPV {estimate(screening['ppv'])} and NPV {estimate(screening['npv'])}, "
            f"where {screening['n']:,} of {test['n']:,} were positive."
        )

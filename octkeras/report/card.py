"""The model card of an exported folder. It holds figures and settings, and nothing that names a scan or a person."""

from ..runs.pseudonyms import without_paths
from ..runs.run import Run
from .methods import escaped
from .wording import estimate, screening_caveats


def model_card(run: Run, check: str) -> str:
    record, recipe, test = run.record, without_paths(run.recipe), run.metrics[run.record.scored_on]
    images = "SCAN FUNDUS ..." if len({modality for modality, _ in recipe.inputs}) > 1 else "IMAGE..."
    flaws = sorted({finding.kind for finding in record.findings})
    tested = f"{record.folds}-fold cross-validation" if record.folds else "the test split"
    tested = tested if record.tested else f"the {record.validation_name} predictions, with no test split,"
    other_level = f"The thresholds were fitted for {record.level}s, and `predict.py` decides each scan."
    rows = (
        f"| {escaped(name)} | {own['n']} | {estimate(own['sensitivity'])} | {estimate(own['specificity'])} |"
        for name, own in test["classes"].items()
    )
    blocks = [
        "# Model card",
        *(f"**{text}**" for text in record.warnings),
        f"A classifier of retinal images into {escaped(', '.join(record.classes))}, made with octkeras "
        f"{record.versions['octkeras']}. It is a research tool, not a medical device.",
        "## Use",
        f"```\npip install -r requirements.txt\npython predict.py {images} > out.csv\n```",
        "Where `unsure` is true the model does not stand by its answer; `unfamiliar` means that the image is unlike "
        "the training data. `model.json` has the classes, the thresholds and the inputs. "
        "DICOM files also need pydicom.",
        other_level if record.level != "scan" else "",
        "## Model",
        escaped("; ".join(f"{b.backbone} on {b.modality}, {b.shape[0]} x {b.shape[1]} px" for b in recipe.branches))
        + f". Preparation: {', '.join([*recipe.prepare, 'resize'])}. {record.parameters['total']:,} parameters.",
        "## Results",
        f"From {tested} of a data set of {record.data.images:,} images: accuracy {estimate(test['accuracy'])}, "
        f"balanced accuracy {estimate(test['balanced_accuracy'])}, on {test['n']:,} {record.level}s. "
        f"Intervals are 95%, {test['interval_unit']}-level.",
        "\n".join(["| class | n | sensitivity | specificity |", "|---|---|---|---|", *rows]),
        *(f"**{caveat.title}.** {caveat.text}" for caveat in screening_caveats(test)),
        f"The audit of that data found: {', '.join(flaws)}." if flaws else "",
        "Other scanners and other patients can give other figures. Evaluate it on yours before you rely on it.",
        "## Check of this export",
        check,
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"

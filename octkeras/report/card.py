"""The model card of an exported folder. It holds figures and settings, and nothing that names a scan or a person."""

from collections.abc import Mapping
from typing import Any

from ..data.wording import MARKS
from ..recipe import Recipe
from .methods import escaped
from .wording import estimate, screening_caveats


def model_card(info: Mapping[str, Any], recipe: Recipe, test: Mapping[str, Any], check: str) -> str:
    images = "SCAN FUNDUS ..." if len({modality for modality, _ in recipe.inputs}) > 1 else "IMAGE..."
    flaws = sorted({finding["kind"] for finding in info["findings"]})
    tested = f"{info['folds']}-fold cross-validation" if info["folds"] else "the test split"
    rows = (
        f"| {escaped(name)} | {own['n']} | {estimate(own['sensitivity'])} | {estimate(own['specificity'])} |"
        for name, own in test["classes"].items()
    )
    blocks = [
        "# Model card",
        *(f"**{text}**" for mark, text in MARKS.items() if info[mark]),
        f"A classifier of retinal images into {escaped(', '.join(info['classes']))}, made with octkeras "
        f"{info['versions']['octkeras']}. It is a research tool, not a medical device.",
        "## Use",
        f"```\npip install -r requirements.txt\npython predict.py {images} > out.csv\n```",
        "Where `unsure` is true the model does not stand by its answer; `unfamiliar` means that the image is unlike "
        "the training data. `model.json` has the classes, the thresholds and the inputs. "
        "DICOM files also need pydicom.",
        f"The thresholds were fitted for {info['level']}s, and `predict.py` decides each scan."
        * (info["level"] != "scan"),
        "## Model",
        escaped("; ".join(f"{b.backbone} on {b.modality}, {b.shape[0]} x {b.shape[1]} px" for b in recipe.branches))
        + f". Preparation: {', '.join([*recipe.prepare, 'resize'])}. {info['parameters']['total']:,} parameters.",
        "## Results",
        f"From {tested} of a data set of {info['data']['images']:,} images: accuracy {estimate(test['accuracy'])}, "
        f"balanced accuracy {estimate(test['balanced_accuracy'])}, on {test['n']:,} {info['level']}s. "
        f"Intervals are 95%, {test['interval_unit']}-level.",
        "\n".join(["| class | n | sensitivity | specificity |", "|---|---|---|---|", *rows]),
        *(f"**{caveat.title}.** {caveat.text}" for caveat in screening_caveats(test)),
        f"The audit of that data found: {', '.join(flaws)}." * bool(flaws),
        "Other scanners and other patients can give other figures. Evaluate it on yours before you rely on it.",
        "## Check of this export",
        check,
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"

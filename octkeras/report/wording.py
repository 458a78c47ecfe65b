"""The numbers, the verdict and the caveats in words, the same in the page, the figures and the methods."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..evaluation.decisions import COVERAGE
from ..evaluation.intervals import Interval
from ..evaluation.prediction_intervals import FEWEST_PATIENTS
from ..runs.content import RunContent
from ..runs.record import Record
from ..support.wording import counted

UNDEFINED = "undefined"
NO_TEST = (
    "The model was trained on every label, and was calibrated on the predictions that are scored. "
    "If a model chose the scans, they are its hardest, and the figures can be far too low. "
    "For a figure to publish, label new patients at random."
)
TAUGHT_ON_KERMANY = (
    "The backbone retina-small was distilled from ImageNet and DINOv2 networks, on generated scans and on 3,781 CNV "
    "and healthy scans, with their labels, of the training set of Kermany et al. (2018; CC BY 4.0)."
)


@dataclass(frozen=True)
class Caveat:
    """A warning that goes with a result."""

    title: str
    text: str


def percent(share: float) -> str:
    """A share as a percentage. It is never rounded to 0% or 100%, which would claim that something did not happen."""
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"


def decimal(value: float) -> str:
    """A number with three decimals, or four where three would round it up to 1."""
    return f"{min(value, 0.9999):.4f}" if 0.9995 <= value < 1 else f"{value:z.3f}"


def span(figure: Interval, share: bool = True) -> str:
    """A figure's interval, such as "81.2 to 93.0%"; in decimals if it is no `share`.

    A bound may be rounded out to 0 or 1, as a figure may not, so that the figure lies within what is printed.
    """
    low, high = figure["low"], figure["high"]
    if low is None or high is None:
        return UNDEFINED
    low, high = (0 if 0 < low < 0.0005 else low), (1 if 0.9995 <= high < 1 else high)
    return f"{percent(low)[:-1]} to {percent(high)}" if share else f"{decimal(low)} to {decimal(high)}"


def estimate(figure: Interval, share: bool = True) -> str:
    """A figure with its interval, in words."""
    value = figure["value"]
    if value is None:
        return UNDEFINED
    bounds = "" if figure["low"] is None else f" (95% CI {span(figure, share)})"
    return (percent(value) if share else decimal(value)) + bounds


def setting(value: Any) -> str:
    """A setting's value as a table shows it."""
    if isinstance(value, float):
        return f"{value:.4g}"
    return "" if value is None else str(value)


def in_prose(items: Iterable[str], conjunction: str = "and") -> str:
    """Items as "a, b and c"."""
    *first, last = items
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def tested_on(content: RunContent) -> str:
    """What was scored, such as "120 test scans from 40 patients"."""
    block, kind, noun = content.result, content.record.sample_name, content.record.scored_name(content.result)
    known = block["interval_unit"] == "patient" and noun != "patient"
    patients = f" from {counted(block['patients'], 'patient')}" if known else ""
    return counted(block["n"], f"{kind} {noun}") + patients


def unsure_causes(content: RunContent, threshold: str | None) -> str:
    """All that makes one of this run's answers unsure, as a phrase. A number has no `threshold` of confidence."""
    causes = [f"a confidence below {threshold}"] if threshold else []
    if content.predictions.unfamiliar is not None:
        causes.append("an input unlike the training data")
    if content.record.image_name == "scan":
        causes.append("a scan of poor quality")
    if content.setup.recipe.covariates:
        causes.append("a value in the records that was unusual or unusually missing")
    if content.record.level != "scan":
        causes.append("an image among its own that was doubted or missing")
    return in_prose(causes, "or") if causes else ""


def chance(content: RunContent) -> float | None:
    """The balanced accuracy of always giving one answer. None where the test has too few classes to judge by."""
    block = content.result
    if block["balanced_accuracy"]["low"] is None:
        return None
    return content.record.task.chance(sum(bool(figures["n"]) for figures in block["classes"].values()))


def against_guessing(content: RunContent) -> str:
    """A sentence on whether the model beats guessing, by balanced accuracy, which a common class cannot inflate."""
    balanced, rate = content.result["balanced_accuracy"], chance(content)
    if rate is None:
        return "This test holds only one answer, so it cannot show whether the model is better than guessing."
    baseline = (
        f"Its balanced accuracy, which weighs the classes alike, is {estimate(balanced)}. "
        f"Always giving the same answer would score {percent(rate)}"
    )
    if balanced["low"] > rate:
        return f"{baseline}, so the model is clearly better than that."
    if balanced["high"] < rate:
        return f"{baseline}: the model is worse than that."
    return f"{baseline}, and this test does not show that the model is better."


def verdict(content: RunContent) -> list[str]:
    """The sentences that follow the headline figure."""
    block, noun = content.result, content.record.case_name
    sentences = [against_guessing(content)]
    if content.record.adaptation:
        sentences.append(str(content.record.adaptation))
    if "quadratic_kappa" in block:
        kappa = estimate(block["quadratic_kappa"], share=False)
        sentences.append(
            f"Its quadratic kappa, for which a call counts as worse the more grades it is off, is {kappa}."
        )
    found = {name: figures for name, figures in block["classes"].items() if figures["n"]}
    worst = min(found, key=lambda name: found[name]["sensitivity"]["value"], default=None)
    if worst is not None and found[worst]["sensitivity"]["value"] < 1:
        sensitivity = estimate(found[worst]["sensitivity"])
        sentences.append(f"It is weakest on {worst}, of which it finds {sensitivity}.")
    referral = block["referral"]
    if referral["accuracy"]["value"] is None:
        sentences.append(f"It is unsure of every {noun}.")
    elif referral["share"]["value"]:
        sentences.append(
            f"It is unsure of {percent(referral['share']['value'])} of the {noun}s, "
            f"and is right on {estimate(referral['accuracy'])} of the rest."
        )
    if screening := block.get("screening"):
        sentences.append(
            f"As a screen for {in_prose(screening['positive'], 'or')}, its sensitivity is "
            f"{estimate(screening['sensitivity'])} and its specificity {estimate(screening['specificity'])}."
        )
    return sentences


def caveats(content: RunContent) -> list[Caveat]:
    """What must be said wherever the result is shown."""
    record, block = content.record, content.result
    found = []
    if record.synthetic:
        found.append(Caveat("Synthetic data", "These are generated phantoms. The figures say nothing of real eyes."))
    if not record.tested:
        found.append(Caveat("No test split", NO_TEST))
    if record.leaking:
        text = "Patients or images are on both sides of the split, so the figures are likely to be too high."
        found.append(Caveat("Leaking split", text))
    if shortcuts := [finding.message for finding in record.findings if finding.kind == "shortcut"]:
        found.append(Caveat("Possible shortcut", " ".join(shortcuts[:3])))
    if block["interval_unit"] != "patient":
        where = " where ids are absent" if block["patients"] else ""
        text = (
            f"The intervals are {block['interval_unit']}-level{where}. If a patient gave several "
            f"{record.image_name}s, the intervals are too narrow, and the model may have learnt from that patient."
        )
        found.append(Caveat("Some patient ids are missing" if block["patients"] else "No patient ids", text))
    share = block.get("unfamiliar", {}).get("value") or 0
    if share > 0.2:
        text = f"{percent(share)} of the {record.case_name}s are unlike the training data. The figures include them."
        found.append(Caveat("Unfamiliar input", text))
    return found + figure_caveats(record, block)


def figure_caveats(record: Record, block: Mapping[str, Any]) -> list[Caveat]:
    """From a run's record and its block of metrics.json, the warnings that go wherever its figures are shown."""
    return backbone_caveats(record) + screening_caveats(block) + interval_caveats(record, block)


def interval_caveats(record: Record, block: Mapping[str, Any]) -> list[Caveat]:
    """From a run's record and its block of metrics.json, the warnings about a number's 90% intervals."""
    found, patients = [], record.policy.margin_patients
    if patients is not None and patients < FEWEST_PATIENTS:
        text = (
            f"The 90% intervals were set on {counted(patients, 'patient')}. With fewer than {FEWEST_PATIENTS}, "
            "they can be much too narrow or too wide."
        )
        found.append(Caveat("Few patients behind the intervals", text))
    if (coverage := block.get("coverage")) and coverage["high"] < COVERAGE:
        text = f"The 90% intervals hold only {estimate(coverage)} of the true values."
        found.append(Caveat("Intervals too narrow", text))
    return found


def is_taught_on_kermany(record: Record) -> bool:
    """Whether a backbone started from the weights of `retina-small` that come with the package."""
    return any((facts.source or "").startswith("octkeras/retina-small") for facts in record.weights)


def backbone_caveats(record: Record) -> list[Caveat]:
    """For data that may be Kermany's. Its class names are the only sign that renamed files and pseudonyms keep."""
    may_be_kermanys = not record.synthetic and any(name.upper() in ("CNV", "DRUSEN") for name in record.classes)
    if not (may_be_kermanys and is_taught_on_kermany(record)):
        return []
    text = (
        "If these scans are Kermany's, which OCT-C8 and OCTMNIST reuse, retina-small has seen other scans of some test "
        "patients, and perhaps some test scans. For a figure that is free of this, train with --backbone densenet121."
    )
    return [Caveat("The backbone may know these patients", text)]


def screening_caveats(block: Mapping[str, Any]) -> list[Caveat]:
    """From a block of metrics.json, the warnings about its screening threshold."""
    screening = block.get("screening") or {}
    if not (target := screening.get("target_sensitivity")):
        return []
    found, positives = [], screening.get("validation_positives")
    # A new positive case scores above the lowest of n with probability n/(n + 1).
    if positives and positives / (positives + 1) < target - 1e-9:
        needed = f"at least {math.ceil(target / (1 - target) - 1e-9):,}" if target < 1 else "more than any data has"
        text = (
            f"The screening threshold was fixed on {counted(positives, 'positive validation case')}, too few for a "
            f"sensitivity of {percent(target)}, which needs {needed}."
        )
        found.append(Caveat("Too few positives", text))
    sensitivity = screening["sensitivity"]
    if sensitivity["high"] is not None and sensitivity["high"] < target:
        text = f"The screening sensitivity is {estimate(sensitivity)}, wholly below its target of {percent(target)}."
        found.append(Caveat("Screening misses its target", text))
    return found

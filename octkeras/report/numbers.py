"""A regression's results in words, the same for the page, the methods, the terminal and the model card."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..evaluation.intervals import Interval
from ..runs.content import RunContent
from ..tasks.quantity import Quantity
from ..tasks.regression import LIMITS
from .wording import UNDEFINED, estimate, unsure_causes

Block = Mapping[str, Any]  # of metrics.json


def amount(figure: Interval, quantity: Quantity, label: str = "95% CI ") -> str:
    """A figure in the number's own unit, with its interval if it has one."""
    if figure["value"] is None:
        return UNDEFINED
    return quantity.text(figure["value"]) + (
        f" ({label}{bounds(figure, quantity)})" if figure["low"] is not None else ""
    )


def bounds(figure: Interval, quantity: Quantity) -> str:
    """Such a figure's interval."""
    low, high = figure["low"], figure["high"]
    return (
        "" if low is None or high is None else f"{quantity.text(low, unit=False)} to {quantity.text(high, unit=False)}"
    )


def verdict(block: Block, quantity: Quantity) -> list[str]:
    """The sentences that follow the mean absolute error."""
    gain, guess = block["mae_gain"], quantity.text(block["baseline_mae"]["value"])
    if gain["low"] is not None and gain["low"] > 0:
        judgement = ", so the model is clearly better than that"
    elif gain["high"] is not None and gain["high"] < 0:
        judgement = ": the model is worse than that"
    else:
        judgement = ", and this test does not show that the model is better"
    return [
        f"Always guessing the mean would be off by {guess}{judgement}.",
        f"R² is {estimate(block['r2'], share=False)}, where 1 is perfect and that guess has 0.",
        f"Its bias, the mean of prediction less truth, is {amount(block['bias'], quantity)}. "
        f"The limits of agreement are {_limits(block, quantity)}.",
        f"Its 90% intervals hold {estimate(block['coverage'])} of the true values.",
    ]


def summary_lines(block: Block, quantity: Quantity, where: str, cases: str) -> Iterator[str]:
    """The figures as the terminal prints them, for these `cases` of the sample `where`."""
    r2 = estimate(block["r2"], share=False).replace("95% CI ", "")
    yield f"{where} mean absolute error of {quantity.name}: {amount(block['mae'], quantity, '')} on {cases}"
    yield f"Guessing the mean: {amount(block['baseline_mae'], quantity, '')}"
    yield f"RMSE {amount(block['rmse'], quantity, '')}, R² {r2}; intervals are 95%, {block['interval_unit']}-level"
    yield f"Bias {amount(block['bias'], quantity, '')}; limits of agreement {_limits(block, quantity)}"
    yield f"The 90% intervals hold {estimate(block['coverage']).replace('95% CI ', '')} of the true values"
    for column, groups in block.get("by", {}).items():
        for value, own in groups.items():
            errors = f"MAE {amount(own['mae'], quantity, '')}, bias {amount(own['bias'], quantity, '')}"
            yield f"  {column} {value}: {errors}, n={own['n']}"


def results(block: Block, quantity: Quantity, sample: str) -> Iterator[str]:
    """The figures as a manuscript gives them."""
    yield (
        f"On {sample}, the mean absolute error was {amount(block['mae'], quantity)}, against "
        f"{amount(block['baseline_mae'], quantity)} for guessing the mean of those values. "
        f"The root mean square error was {amount(block['rmse'], quantity)}, "
        f"and R² {estimate(block['r2'], share=False)}."
    )
    yield (
        f"The bias was {amount(block['bias'], quantity)}, with limits of agreement from "
        f"{amount(block['lower_limit'], quantity)} to {amount(block['upper_limit'], quantity)}."
    )
    yield (
        f"The 90% prediction intervals held {estimate(block['coverage'])} of the true values, and their mean width "
        f"was {amount(block['interval_width'], quantity)}."
    )


def calibration(content: RunContent, quantity: Quantity) -> Iterator[str]:
    """For methods.md: how the predictions were scaled, and where their intervals came from."""
    record = content.record
    where = "the validation data of the original run" if record.command == "evaluate" else "validation data"
    yield f"Each prediction's distance from the training mean was scaled by one factor, fitted on {where}."
    yield (
        f"Its 90% interval came from the absolute errors on {where}, as in normalized conformal prediction: their "
        "size was modelled as a log-linear function of the prediction, and the interval was that size times the 90th "
        "percentile of the errors' ratios to it, with each patient weighted equally."
    )
    if quantity.never_negative:
        yield "No training value was negative, so predictions and intervals were cut off at 0."
    if causes := unsure_causes(content, None):
        yield f"A case was marked as unsure for {causes}, and stayed in every figure."
    if record.folds:
        yield "Each fold set its factor and its intervals on its own validation data."


def analysis(block: Block) -> Iterator[str]:
    """For methods.md: how the figures and their intervals were computed."""
    yield (
        "Errors were predictions less true values. Limits of agreement were the mean error (bias) plus or minus "
        f"{LIMITS} standard deviations of the errors (Bland and Altman). Confidence intervals (CI) are t intervals on "
        f"the standard error of a cluster bootstrap, with the {block['interval_unit']} as the unit of sampling, and "
        "on a log scale for error sizes and for 1 - R². Those of proportions are Wilson intervals at an effective "
        "sample size."
    )


def _limits(block: Block, quantity: Quantity) -> str:
    return bounds({"low": block["lower_limit"]["value"], "high": block["upper_limit"]["value"]}, quantity) or UNDEFINED

"""`octkeras train`: data and one recipe in, a finished run out."""

from typing import Unpack

from ..data.readers.sources import Data
from ..engine.launch import launch
from ..engine.plan.new_run import plan
from ..engine.plan.options import Options, PathLike, check_options, documents_options, draft_of
from ..runs.run import Run


@documents_options
def train(
    data: Data | None = None,
    *,
    recipe: PathLike = "default",
    backbone: PathLike | None = None,
    **options: Unpack[Options],
) -> Run:
    """Fit one recipe, and score it on patients that it has not seen.

    Args:
        data: A folder of class folders, a label table, a DataFrame, a MedMNIST archive or a manifest.
            With none, synthetic phantoms.
        recipe: A name from `octkeras.list()`, or a YAML file.
        backbone: A name from `octkeras.list()`, or your own .keras file, in place of the recipe's.
        **options

    Returns:
        The run, whose folder holds the model and report.html.

    Example:
        >>> run = octkeras.train("scans", shots=20, out="runs/mine")
        >>> run.metrics["test"]["accuracy"]["value"]
    """
    check_options(options)
    return launch(plan("train", data, draft_of(recipe, options, backbone), options), options)

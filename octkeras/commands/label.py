"""`octkeras label`: a page in the browser to label scans on."""

import getpass
from collections.abc import Sequence
from pathlib import Path

from ..engine.plan.options import PathLike, names
from ..labelling.background import Background
from ..labelling.features import Features, recipe_for
from ..labelling.label_table import task_of
from ..labelling.pool import read_pool
from ..labelling.session import LabellingSession
from ..labelling.table_file import locked
from ..labelling.table_kinds import ClassTable, FindingTable
from ..support.cache import made_cache_folder
from ..support.console import say
from ..support.errors import UserError
from ..web.labelling_page import LARGEST_REQUEST, LabellingPage
from ..web.server import listen, run_server
from .train import train


def label(
    data: PathLike,
    *,
    classes: Sequence[str] | None = None,
    findings: Sequence[str] | None = None,
    labels: PathLike | None = None,
    grader: str | None = None,
    backbone: PathLike | None = None,
    seed: int | None = None,
    cache_dir: PathLike | None = None,
    port: int | None = None,
    browser: bool = True,
) -> Path:
    """Serve the labelling page on this machine, until Ctrl+C. The same call later goes on from the table.

    Args:
        data: A folder of scans, a table or a manifest. It needs no labels.
        classes: The names, where each scan has one.
        findings: The names, where a scan may have any number.
        labels: The CSV file that keeps the labels; labels.csv by default.
        grader: Who gives the labels; by default the name of the account. Others' scans come first, and blind.
        backbone: A name from `octkeras.list()`, or your own .keras file, in place of the default recipe's.
        seed: Of the random sample and the clustering; 0 by default.
        cache_dir: Where prepared scans and features are kept.
        port: By default, any that is free.
        browser: Whether to open the page.

    Returns:
        The table, which is DATA for `train`.

    Example:
        >>> octkeras.train(octkeras.label("scans", classes=["DME", "normal"]))
    """
    task, path = task_of(names(classes), names(findings)), Path(labels or "labels.csv").expanduser().absolute()
    if path.suffix.lower() != ".csv":
        raise UserError(f"The labels are kept in a CSV file, and '{path}' is none. Give --labels a name with .csv.")
    if not 0 <= (seed or 0) < 2**31:
        raise UserError("Give a --seed from 0 to 2147483647.")
    with locked(path), listen(port) as listener:
        pool = read_pool(Path(data))
        features = Features(pool, recipe_for(pool, backbone), made_cache_folder(cache_dir))
        grader = " ".join((grader or "").split()) or getpass.getuser()
        table = (FindingTable if findings else ClassTable)(path, pool, task, grader)
        session = LabellingSession(features, table, grader, seed or 0)
        background = Background(session, lambda: train(path, backbone=backbone, seed=seed, cache_dir=cache_dir))
        say(f"Each label is saved at once in '{path}'.")
        background.start()
        try:
            run_server("label.html", LabellingPage(session, background).routes(), LARGEST_REQUEST, listener, browser)
        finally:
            background.stop()
        try:
            table.file.require_unchanged()
        except UserError as change:
            say(str(change))
    return path

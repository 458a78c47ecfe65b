"""The command line: arguments in, the Python function of the same name called with them, its result printed."""

import atexit
import errno
import gc
import inspect
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import octkeras

from ..support.errors import UserError
from ..support.shell import with_wildcards_expanded
from . import arguments

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
Backbone = Annotated[str | None, Option(metavar="NAME|FILE", help="From `octkeras list`, or your own .keras file.")]
Clear = Annotated[bool, Option("--clear", help="Delete it.")]
NeededData = Annotated[Path, Argument(metavar="DATA")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Scans = Annotated[Path, Argument(metavar="DATA", help="A folder of scans, a table or a manifest. It needs no labels.")]
OtherBackbone = Annotated[str | None, Option(metavar="NAME|FILE", help="In place of the default recipe's.")]
Seed = Annotated[int | None, Option(help="Of the choice of scans; 0 by default.")]
Port = Annotated[int | None, Option(help="By default, any that is free.")]
Browser = Annotated[bool, Option(help="Open the page.")]


def main() -> None:
    """Run the command in `sys.argv`. A mistake of the user's ends it with one message and status 2."""
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    atexit.register(gc.freeze)  # else Python's last act is to collect all of TensorFlow, for most of a second
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")  # each core has its own image, so OpenCV's pool only spins
    if sys.argv[1:] == ["list"]:  # starting Typer's parser would double its time
        list_command()
        return
    try:
        app(arguments.expanded(with_wildcards_expanded(sys.argv[1:])), prog_name="octkeras")
    except UserError as error:
        _fail(str(error))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            _fail("The disk is full. Free some space (`octkeras cache --clear`); the same command then continues.")
        if not error.filename:
            raise
        _fail(f"Cannot use '{error.filename}': {error.strerror}. Check the path and its permissions, or give another.")


def _fail(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)


def _print_run(run: "octkeras.Run") -> None:
    from ..report.terminal import run_summary

    print(run_summary(run))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"octkeras {octkeras.__version__}")
        raise typer.Exit


@app.callback(epilog="Example: octkeras tune scans/ --backbone densenet201")
def top_level(
    version: Annotated[bool, Option("--version", callback=_print_version, is_eager=True, help="Show it.")] = False,
) -> None:
    """From a folder of retinal OCT scans to a tuned classifier and a figure that survives peer review."""


def training_command(example: str) -> Callable[[Callable[..., Any]], None]:
    """A decorator for a function that returns a run. Its command also takes the shared options, and prints the run."""

    def register(start: Callable[..., Any]) -> None:
        def command(**given: Any) -> None:
            _print_run(start(**arguments.for_python(given)))

        own = [each for each in inspect.signature(start).parameters.values() if each.kind != each.VAR_KEYWORD]
        command.__signature__ = inspect.Signature([*own, *arguments.SHARED])  # type: ignore[attr-defined]
        command.__annotations__ = {}
        app.command(start.__name__, help=start.__doc__, epilog=f"Example: {example}")(command)

    return register


@training_command("octkeras train scans/ --shots 20")
def train(
    data: arguments.Data = None,
    recipe: Annotated[str, Option(metavar="NAME|FILE", help="From `octkeras list`, or a YAML file.")] = "default",
    backbone: Backbone = None,
    **shared: Any,
) -> Any:
    """Fit one recipe, by default the best that we know."""
    return octkeras.train(data, recipe=recipe, backbone=backbone, **shared)


@training_command("octkeras tune scans/ --backbone densenet201 --trials 20")
def tune(
    data: arguments.Data = None,
    backbone: Backbone = None,
    mode: Annotated[str, Option(metavar="extract|finetune", help="Whether the backbone's top trains.")] = "extract",
    trials: Annotated[int, Option(help="A larger number extends a finished search.")] = 20,
    space: Annotated[str | None, Option(metavar="NAME|FILE", help="What to search.")] = None,
    recipe: Annotated[str, Option(metavar="NAME|FILE", help="The recipe to search around.")] = "extractor",
    oracle: Annotated[str | None, Option(metavar="octkeras|keras-tuner", help="Whose optimizer picks trials.")] = None,
    **shared: Any,
) -> Any:
    """Search for the best settings and backbones, and keep an ensemble."""
    return octkeras.tune(
        data, backbone=backbone, mode=mode, trials=trials, space=space, recipe=recipe, oracle=oracle, **shared
    )


@training_command("octkeras finetune --from runs/tuned")
def finetune(
    data: arguments.Data = None,
    backbone: Backbone = None,
    from_run: Annotated[Path | None, Option("--from", metavar="RUN", help="Start from its model and split.")] = None,
    **shared: Any,
) -> Any:
    """Train the backbone too, and keep it where that gains."""
    return octkeras.finetune(data, backbone=backbone, from_run=from_run, **shared)


@app.command(epilog="Example: octkeras experiment frozen-ensemble scans/ --seeds 5")
def experiment(
    grid: Annotated[str, Argument(metavar="NAME|FILE", help="From `octkeras list`, or a YAML file.")],
    data: arguments.Data = None,
    out: Annotated[Path | None, Option(help="The folder for its runs and its table.")] = None,
    seeds: Annotated[int | None, Option(help="How many seeds, in place of the grid's.")] = None,
    only: Annotated[list[str] | None, Option(metavar="ROW...", help="Run only these rows.")] = None,
    epochs: Annotated[int | None, Option(help="The most epochs of each stage.")] = None,
    set: arguments.Set = None,
    label: arguments.Label = None,
    external: Annotated[Path | None, Option(metavar="DATA", help="Also score the models on this data.")] = None,
    cache_dir: arguments.CacheDir = None,
    ray: arguments.Ray = None,
    time_limit: arguments.TimeLimit = None,
) -> None:
    """Train a grid of recipes and seeds, and print one table."""
    print(octkeras.experiment(**arguments.for_python(locals())) or "")


@app.command(epilog="Example: octkeras audit scans/")
def audit(
    data: NeededData,
    label: arguments.Label = None,
    regression: arguments.Regression = False,
    covariates: arguments.Covariates = None,
    report: Annotated[Path | None, Option(metavar="PAGE.html", help="Show scans beside what a model sees.")] = None,
    manifest: Annotated[Path | None, Option(metavar="FILE.yaml", help="Write how it was read, to correct.")] = None,
    as_json: Json = False,
) -> None:
    """Find copies, leaks, shortcuts and unusable files."""
    from ..report.terminal import audit_summary

    result = octkeras.audit(
        data, label=label, regression=regression, covariates=covariates, report=report, manifest=manifest
    )
    print(json.dumps(result.summary()) if as_json else audit_summary(result))


@app.command(epilog="Example: octkeras evaluate runs/mine other-hospital/ --map CNV=AMD --map DRUSEN=AMD")
def evaluate(
    run: arguments.RunFolder,
    data: Annotated[Path | None, Argument(metavar="[DATA]", help="Without it: the run's own test, again.")] = None,
    map: arguments.Map = None,
    exclude: Annotated[list[str] | None, Option(metavar="CLASS...", help="Drop these classes of the data.")] = None,
    positive: Annotated[list[str] | None, Option(metavar="CLASS...", help="Score screening for any of these.")] = None,
    level: arguments.Level = None,
    healthy: arguments.Healthy = None,
    by: arguments.ByColumn = None,
    label: arguments.Label = None,
    other_patients: arguments.OtherPatients = False,
    pseudonymize: arguments.Pseudonymize = False,
    out: Annotated[Path | None, Option(help="By default, a folder inside the run.")] = None,
    cache_dir: arguments.CacheDir = None,
    as_json: Json = False,
) -> None:
    """Score a run on other data, or at another level."""
    result = octkeras.evaluate(**arguments.for_python(locals()))
    if as_json:
        print(json.dumps(result.metrics))
    else:
        _print_run(octkeras.Run(result.path))


@app.command(epilog="Example: octkeras adapt runs/mine our-labels/ --map CNV=AMD DRUSEN=AMD --out runs/ours")
def adapt(
    run: arguments.RunFolder,
    data: NeededData,
    map: arguments.Map = None,
    other_patients: arguments.OtherPatients = False,
    unlabelled: arguments.Unlabelled = None,
    out: Annotated[Path | None, Option(metavar="RUN2", help="The new run's folder; by default under runs/.")] = None,
    label: arguments.Label = None,
    order: arguments.Order = None,
    positive: arguments.Positive = None,
    sensitivity: arguments.Sensitivity = None,
    level: arguments.Level = None,
    healthy: arguments.Healthy = None,
    pseudonymize: arguments.Pseudonymize = False,
    seed: Annotated[int | None, Option(help="Of the folds; 0 by default.")] = None,
    cache_dir: arguments.CacheDir = None,
) -> None:
    """Fit a run to another hospital, with a few of its labels."""
    _print_run(octkeras.adapt(**arguments.for_python(locals())))


@app.command(epilog="Example: octkeras predict runs/mine new-scans/ --out predictions.csv --heatmaps maps/")
def predict(
    run: arguments.RunFolder,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Images, volumes, folders, or one table.")],
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="By default, standard output.")] = None,
    heatmaps: Annotated[Path | None, Option(metavar="DIR", help="Draw where the model looked.")] = None,
    report: Annotated[Path | None, Option(metavar="PAGE.html", help="Also write one page, with pictures.")] = None,
    level: arguments.Level = None,
    healthy: arguments.Healthy = None,
) -> None:
    """Predict for each image."""
    from ..support.spreadsheet import print_csv

    rows = octkeras.predict(run, *paths, out=out, heatmaps=heatmaps, report=report, level=level, healthy=healthy)
    if out is None:
        print_csv(rows)


@app.command(epilog="Example: octkeras suggest scans/ --count 16 --out labels.csv")
def suggest(
    data: Scans,
    count: Annotated[int, Option(metavar="N", help="How many scans to name.")],
    out: Annotated[Path, Option(metavar="TABLE", help="A new CSV file, or that of --labels to add to it.")],
    labels: Annotated[Path | None, Option(metavar="TABLE", help="The labels so far.")] = None,
    backbone: OtherBackbone = None,
    seed: Seed = None,
    cache_dir: arguments.CacheDir = None,
) -> None:
    """Name the scans to label next."""
    octkeras.suggest(**locals())


@app.command(epilog="Example: octkeras label scans/ --classes AMD DME normal")
def label(
    data: Scans,
    classes: Annotated[list[str] | None, Option(metavar="NAME...", help="Each scan has one of these.")] = None,
    findings: Annotated[list[str] | None, Option(metavar="NAME...", help="A scan has any number of these.")] = None,
    labels: Annotated[
        Path | None, Option(metavar="TABLE", help="Where labels are kept; labels.csv by default.")
    ] = None,
    grader: Annotated[str | None, Option(metavar="NAME", help="Who labels; by default the account's name.")] = None,
    backbone: OtherBackbone = None,
    seed: Seed = None,
    cache_dir: arguments.CacheDir = None,
    port: Port = None,
    browser: Browser = True,
) -> None:
    """Label scans on a page in the browser."""
    octkeras.label(**locals())


@app.command(epilog="Example: octkeras serve runs/mine")
def serve(
    run: arguments.RunFolder, healthy: arguments.Healthy = None, port: Port = None, browser: Browser = True
) -> None:
    """Open a page on which to drop scans and read a model's answers."""
    octkeras.serve(run, healthy=healthy, port=port, browser=browser)


@app.command(epilog="Example: octkeras compare runs/tuned runs/finetuned")
def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN RUN... | RUN TABLE")],
    metric: Annotated[str | None, Option(help="A key of metrics.json, such as kappa or classes.DME.auroc.")] = None,
    column: Annotated[str | None, Option(metavar="NAME", help="Of TABLE: a grader's labels, or any score.")] = None,
    positive: Annotated[list[str] | None, Option(metavar="CLASS...", help="What that column is to find.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write CSV, Markdown and any plot here.")] = None,
) -> None:
    """Compare runs with each other, a grader or a score."""
    print(octkeras.compare(*runs, metric=metric, column=column, positive=positive, out=out))


@app.command(epilog="Example: octkeras export runs/mine --format onnx --out handover/")
def export(
    run: arguments.RunFolder,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    format: Annotated[str, Option(metavar="onnx|litert|savedmodel")] = "onnx",
    precision: Annotated[str, Option(metavar="float32|float16|int8")] = "float32",
    data: Annotated[Path | None, Option(help="The run's data, if it has moved.")] = None,
) -> None:
    """Write a model, with a script that runs it without octkeras."""
    print(octkeras.export(run, out=out, format=format, precision=precision, data=data))


@app.command("list", epilog="Example: octkeras list")
def list_command() -> None:
    """Show the backbones, recipes, spaces, experiments and data sets."""
    for title, entries in octkeras.list().items():
        print(title.capitalize(), *(f"  {name:<31}{text}" for name, text in entries.items()), "", sep="\n")


@app.command(epilog="Example: octkeras cache --clear")
def cache(clear: Clear = False, cache_dir: arguments.CacheDir = None) -> None:
    """Show or clear the cache."""
    sizes = octkeras.cache(clear=clear, cache_dir=cache_dir)
    for part, size in sizes.items():
        print(f"{size / 1e6:>10,.1f} MB  {part}")
    print(f"{sum(sizes.values()) / 1e6:>10,.1f} MB  {'cleared' if clear else 'in all'}")


@app.command(epilog="Example: octkeras weights densenet201 --out weights/")
def weights(
    out: Annotated[Path, Option(metavar="DIR", help="Offline, set OCTKERAS_WEIGHTS to this folder.")],
    backbones: Annotated[list[str] | None, Argument(help="Or OWNER/MODEL; by default all that `tune` needs.")] = None,
) -> None:
    """Fetch pretrained weights, for offline use or with your own token."""
    print(*octkeras.weights(*backbones or (), out=out), sep="\n")

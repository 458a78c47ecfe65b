"""The commands before the first label and after the last: `suggest`, `label` and `serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import octkeras

from . import arguments

Scans = Annotated[Path, Argument(metavar="DATA", help="A folder of scans, a table or a manifest. It needs no labels.")]
Backbone = Annotated[str | None, Option(metavar="NAME|FILE", help="In place of the default recipe's.")]
Seed = Annotated[int | None, Option(help="Of the choice of scans; 0 by default.")]
Port = Annotated[int | None, Option(help="By default, any that is free.")]
Browser = Annotated[bool, Option(help="Open the page.")]


def register(app: typer.Typer) -> None:
    app.command(epilog="Example: octkeras suggest scans/ --count 16 --out labels.csv")(suggest)
    app.command(epilog="Example: octkeras label scans/ --classes AMD DME normal")(label)
    app.command(epilog="Example: octkeras serve runs/mine")(serve)


def suggest(
    data: Scans,
    count: Annotated[int, Option(metavar="N", help="How many scans to name.")],
    out: Annotated[Path, Option(metavar="TABLE", help="A new CSV file, or that of --labels to add to it.")],
    labels: Annotated[Path | None, Option(metavar="TABLE", help="The labels so far.")] = None,
    backbone: Backbone = None,
    seed: Seed = None,
    cache_dir: arguments.CacheDir = None,
) -> None:
    """Name the scans to label next."""
    octkeras.suggest(data, count=count, out=out, labels=labels, backbone=backbone, seed=seed, cache_dir=cache_dir)


def label(
    data: Scans,
    classes: Annotated[list[str] | None, Option(metavar="NAME...", help="Each scan has one of these.")] = None,
    findings: Annotated[list[str] | None, Option(metavar="NAME...", help="A scan has any number of these.")] = None,
    labels: Annotated[
        Path | None, Option(metavar="TABLE", help="Where labels are kept; labels.csv by default.")
    ] = None,
    grader: Annotated[str | None, Option(metavar="NAME", help="Who labels; by default the account's name.")] = None,
    backbone: Backbone = None,
    seed: Seed = None,
    cache_dir: arguments.CacheDir = None,
    port: Port = None,
    browser: Browser = True,
) -> None:
    """Label scans on a page in the browser."""
    model: dict[str, Any] = {"backbone": backbone, "seed": seed, "cache_dir": cache_dir}
    server: dict[str, Any] = {"port": port, "browser": browser}
    octkeras.label(data, classes=classes, findings=findings, labels=labels, grader=grader, **model, **server)


def serve(
    run: arguments.RunFolder, healthy: arguments.Healthy = None, port: Port = None, browser: Browser = True
) -> None:
    """Open a page on which to drop scans and read a model's answers."""
    octkeras.serve(run, healthy=healthy, port=port, browser=browser)

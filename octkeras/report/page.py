"""report.html, with its figures and methods beside it."""

from base64 import b64encode
from pathlib import Path

import jinja2

from ..runs.content import RunContent
from ..support import files
from . import tables, wording
from .checklist import checklist
from .figures import draw_figures
from .methods import methods, to_markdown, with_gaps
from .previews import previews_of_run

MAX_LISTED = 100


def write_report(folder: Path, content: RunContent) -> None:
    """Write report.html, which needs no other file, and figures/*.svg and methods.md for a manuscript."""
    figures, paragraphs = draw_figures(content), methods(content)
    template = templates().get_template("report.html")
    page = template.render(
        record=content.record,
        task=content.record.task,
        policy=content.record.policy,
        recipe=content.setup.recipe,
        omitted=content.setup.omitted,
        history=content.history,
        trials=content.trials,
        mistakes=content.mistakes,
        previews=previews_of_run(content),
        test=content.result,
        validation=content.metrics.get("validation") if content.record.tested else None,
        suspects=content.suspects,
        item=wording.item(content),
        image=content.record.image_name,
        tested_on=wording.tested_on(content),
        verdict=wording.verdict(content),
        chance=wording.chance(content),
        unsure_causes=wording.unsure_causes(content, wording.percent(content.result["referral"]["threshold"])),
        caveats=wording.caveats(content),
        parts=tables.split_parts(content),
        searched=tables.searched_settings(content.trials),
        importance=tables.importance(content.trials),
        stages=tables.stage_summaries(content.history, content.record.fine_tuning),
        checklist=checklist(content.record, content.result, bool(content.mistakes)),
        figures=figures,
        methods=paragraphs,
    )
    for name, figure in figures.items():
        files.write(folder / "figures" / f"{name}.svg", figure.svg)
    files.write(folder / "methods.md", to_markdown(paragraphs, content))
    files.write(folder / "report.html", page)


def templates() -> jinja2.Environment:
    """The report's Jinja environment, with the filters that format figures."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(str(__package__)), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    formats = (wording.percent, wording.decimal, wording.span, wording.setting, wording.counted, wording.in_prose)
    environment.filters |= {function.__name__: function for function in formats}
    environment.filters |= {"base64": lambda content: b64encode(content).decode(), "thousands": "{:,}".format}
    environment.filters |= {each.__name__: each for each in (with_gaps, tables.subgroup_detections, tables.confusions)}
    environment.globals["MAX_LISTED"] = MAX_LISTED
    return environment

"""report.html, with its figures and methods beside it."""

from pathlib import Path
from typing import Any

from ..runs.content import RunContent
from ..support import files
from . import numbers, tables, wording
from .checklist import checklist
from .figures import draw_figures
from .flow import flow_of
from .html_pages import environment
from .methods import methods, to_markdown, with_gaps
from .previews import previews_of_run
from .records import input_table, what_records_add, which_columns_count


def write_report(folder: Path, content: RunContent) -> None:
    """Write report.html, which needs no other file, and figures/ and methods.md for a manuscript."""
    figures, paragraphs = draw_figures(content), methods(content)
    templates = environment()
    templates.filters |= {each.__name__: each for each in (with_gaps, tables.subgroup_detections, tables.confusions)}
    templates.filters |= {each.__name__: each for each in (input_table, what_records_add, which_columns_count)}
    page = templates.get_template("report.html").render(
        record=content.record,
        task=content.record.task,
        quantity=content.record.task.quantity,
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
        item=content.record.case_name,
        image=content.record.image_name,
        tested_on=wording.tested_on(content),
        **_judgement(content),
        caveats=wording.caveats(content),
        flow=flow_of(content),
        parts=tables.split_parts(content),
        searched=tables.searched_settings(content.trials),
        importance=tables.importance(content.trials),
        stages=tables.stage_summaries(content.history, content.record.fine_tuning, content.record.task.wording),
        checklist=checklist(content.record, content.result, bool(content.mistakes)),
        figures=figures,
        methods=paragraphs,
    )
    for name, figure in figures.items():
        figure.write(folder / "figures", name)
    files.write(folder / "methods.md", to_markdown(paragraphs, content))
    files.write(folder / "report.html", page)


def _judgement(content: RunContent) -> dict[str, Any]:
    """What the page says of the result, in words."""
    if quantity := content.record.task.quantity:
        return {
            "verdict": numbers.verdict(content.result, quantity),
            "unsure_causes": wording.unsure_causes(content, None),
        }
    return {
        "verdict": wording.verdict(content),
        "chance": wording.chance(content),
        "unsure_causes": wording.unsure_causes(content, wording.percent(content.result["referral"]["threshold"])),
    }

"""Where the report answers the items of TRIPOD+AI, and what only the author can add.

The numbers are those of the checklist of 11 January 2024 (Collins et al., BMJ 2024;385:e078378).
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..runs.record import Record


class Item(NamedTuple):
    numbers: str
    topic: str
    sections: tuple[str, ...]  # ids in the page
    left: str = ""  # to the author


def checklist(record: Record, block: Mapping[str, Any]) -> list[Item]:
    """`block` holds the figures that the report is about."""
    subgroups = ("subgroups",) if block.get("by") else ()
    groups = "Why these groups" if subgroups else "Figures by site, sex or age: add --by COLUMN"
    utility = "" if block.get("screening") else "For a decision curve, train with --positive CLASS"
    if record.command == "evaluate":
        building = [
            Item("12f, 12g, 24", "How the model was applied, and any updating", ("methods", "record")),
            Item("16, 20c", "Differences from the development data", ("confidence",), "Setting, devices, case mix"),
        ]
    else:
        building = [
            Item("12a", "How the data was divided", ("data", "methods")),
            Item("12b, 12c", "The model, its tuning and internal validation", ("methods", "record"), "Why this model"),
            Item("13", "Class imbalance", ("methods",)),
            Item("15", "The model's output and its thresholds", ("confidence", "methods")),
            Item("22", "The model, for others to use", ("record",), "Where its export can be had, and on what terms"),
        ]
    items = [
        Item("1 to 4", "Title, abstract, background and aims", (), "All"),
        Item("5, 6", "Sources, dates, setting and eligibility", (), "All"),
        Item("7", "Preparation of the images, and quality checks", ("data", "methods"), "Any checks made by eye"),
        Item("8", "The outcome: the reference standard", ("data",), "Its definition, the graders and their masking"),
        Item("9", "The predictors: the images", ("methods",), "Devices and scan protocol"),
        Item("10", "Sample size", ("data",), "Why this size is enough"),
        Item("11", "Missing and omitted data", ("data",), "What was left out before the data was exported"),
        Item("12d, 14, 23b", "Differences between sites and groups; fairness", subgroups, groups),
        Item("12e", "Measures of discrimination, calibration and utility", ("methods", "results"), utility),
        Item("17 to 19", "Ethics, funding, protocol, sharing, patients' involvement", (), "All"),
        Item("20a, 21", "Flow of participants, and numbers in each analysis", ("data",)),
        Item("20b", "Characteristics of the participants", (), "Age, sex, ethnicity and treatment"),
        Item("23a", "Performance, with intervals", ("results", "confidence")),
        Item("25 to 27", "Interpretation, limitations and use in care", (), "All, with any warnings on this page"),
        *building,
    ]
    return sorted(items, key=lambda item: (int(item.numbers[:2].strip(", ")), item.numbers))

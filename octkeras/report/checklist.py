"""Where the report answers the items of TRIPOD+AI and CLAIM, and what only the author can add.

The numbers are those of TRIPOD+AI's checklist of 11 January 2024 (Collins et al., BMJ 2024;385:e078378), and of
CLAIM's update of 2024 (doi:10.1148/ryai.240300).
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..runs.record import Record


class Item(NamedTuple):
    """A row of the checklist: the two guidelines' item numbers, and where the report answers them."""

    tripod: str
    claim: str
    topic: str
    sections: tuple[str, ...]  # ids in the page
    left: str = ""  # to the author


def checklist(record: Record, block: Mapping[str, Any], shows_mistakes: bool) -> list[Item]:
    """The checklist's rows for a run, whose result is this `block` of metrics.json."""
    subgroups = ("subgroups",) if block.get("by") else ()
    groups = "Why these groups" if subgroups else "Figures by site, sex or age: add --by COLUMN"
    utility = (
        "" if block.get("screening") or not record.classes else "For a decision curve, train with --positive CLASS"
    )
    if record.command == "evaluate":
        building = [
            Item("12f, 12g, 24", "", "How the model was applied, and any updating", ("methods", "record")),
            Item(
                "16, 20c", "33", "Differences from the development data", ("confidence",), "Setting, devices, case mix"
            ),
        ]
    else:
        building = [
            Item("12a", "19, 20", "How the data was divided", ("data", "methods")),
            Item(
                "12b, 12c",
                "22 to 27",
                "The model, its tuning and internal validation",
                ("methods", "record"),
                "Why this model",
            ),
            Item("13", "", "Class imbalance", ("methods",)),
            Item("15", "", "The model's output and its thresholds", ("confidence", "methods")),
            Item(
                "22",
                "43",
                "The model, for others to use",
                ("record",),
                "Where its export can be had, and on what terms",
            ),
        ]
    items = [
        Item("1 to 4", "1 to 4, 6", "Title, abstract, background and aims", (), "All"),
        Item("5, 6", "5, 7, 8", "Sources, dates, setting and eligibility", (), "All"),
        Item(
            "7",
            "9, 11",
            "Preparation of the images, and quality checks",
            ("data", "methods"),
            "Checks made by eye; de-identification",
        ),
        Item(
            "8",
            "14 to 18",
            "The outcome: the reference standard",
            ("data",),
            "Its definition, the graders and their masking",
        ),
        Item("9", "13", "The predictors: the images", ("methods",), "Devices and scan protocol"),
        Item("10", "21", "Sample size", ("data",), "Why this size is enough"),
        Item("11", "10, 12", "Missing and omitted data", ("data",), "What was left out before the data was exported"),
        Item("12d, 14, 23b", "30", "Differences between sites and groups; fairness", subgroups, groups),
        Item("12e", "28, 29", "Measures of discrimination, calibration and utility", ("methods", "results"), utility),
        Item("17 to 19", "34, 42, 44", "Ethics, funding, protocol, sharing, patients' involvement", (), "All"),
        Item("20a, 21", "35", "Flow of participants, and numbers in each analysis", ("data",)),
        Item("20b", "36", "Characteristics of the participants", (), "Age, sex, ethnicity and treatment"),
        Item("23a", "32, 37, 38", "Performance, with intervals", ("results", "confidence")),
        Item(
            "25 to 27",
            "40, 41",
            "Interpretation, limitations and use in care",
            (),
            "All, with any warnings on this page",
        ),
        *building,
    ]
    items.sort(key=lambda item: (int(item.tripod[:2].strip(", ")), item.tripod))
    mistakes = ("mistakes",) if shows_mistakes else ()
    items.append(Item("", "31, 39", "Heat maps, and the wrong answers", mistakes, "What the mistakes have in common"))
    if record.command != "evaluate":
        items.append(Item("", "33", "A test on external data", (), "Run octkeras evaluate, or say that there was none"))
    return items

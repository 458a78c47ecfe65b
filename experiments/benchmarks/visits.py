"""How often `predict --level eye` calls an eye changed, on eyes made of scans that the run never learned from.

    python -m experiments.benchmarks.visits KERMANY FOLDER [--seeds 3] [--backbone NAME]

Each seed trains the default recipe with 40% of the patients as its test split. The noise comes from the other 60%.
An eye has one test scan at each of two visits: a DME scan and then a NORMAL one, which are of two patients; or two
scans of one patient. Kermany's scans have no dates, so such two may be of one day, or of both eyes.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import octkeras
from octkeras.support.grouping import grouped
from octkeras.support.spreadsheet import write_csv

DATES = ("2024-01-08", "2024-04-15")


def composed_eyes(run: octkeras.Run) -> Iterator[tuple[str, tuple[str, str]]]:
    """Each eye's kind, and its two scans."""
    tested = [row for row in run.split if row["split"] == "test"]
    of_class = grouped((row["label"], row["image"]) for row in tested)
    for before, after in (("DME", "NORMAL"), ("DRUSEN", "CNV")):
        yield from ((f"{before} to {after}", pair) for pair in zip(of_class[before], cycle(of_class[after])))
    for (label, _), images in grouped(((row["label"], row["patient"]), row["image"]) for row in tested).items():
        if len(images) > 1:
            yield f"one {label} patient", (images[0], images[1])
    healthy = list({row["patient"]: row["image"] for row in tested if row["label"] == "NORMAL"}.values())
    yield from (("two NORMAL patients", pair) for pair in zip(healthy[::2], healthy[1::2], strict=False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kermany", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--backbone")
    asked = parser.parse_args()

    changed = defaultdict(list)
    for seed in range(asked.seeds):
        folder = asked.folder / f"seed-{seed}"
        settings = {"split.test": 0.4}
        run = octkeras.train(asked.kermany, backbone=asked.backbone, seed=seed, settings=settings, out=folder / "run")
        eyes, rows = list(composed_eyes(run)), []
        for number, (_, images) in enumerate(eyes):
            for date, image in zip(DATES, images, strict=True):
                name = f"{number}-{date}.jpeg"  # a scan may serve several eyes, and so needs a name in each
                (folder / name).write_bytes((asked.kermany / image).read_bytes())
                rows.append({"image": name, "patient": number, "eye": "OD", "date": date})
        write_csv(folder / "visits.csv", rows)
        for row in octkeras.predict(run, folder / "visits.csv", level="eye"):
            if row["last_visit"]:
                changed[eyes[int(row["patient"])][0]].append(row["changed"])
    for kind, verdicts in changed.items():
        print(f"{kind}: {sum(verdicts)} of {len(verdicts)} called changed ({sum(verdicts) / len(verdicts):.1%})")


if __name__ == "__main__":
    main()

"""A model of Kermany's clean scans on what clinics have: python -m experiments.benchmarks.clinics DATA OUT [PART...]

DATA holds kermany, neh, octid, oct-and-fundus and devices/heidelberg-xml. A fixed third of each data set informed no
choice, and only that third is scored. Runs stay in OUT, so the same command continues.
"""

import argparse
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import octkeras
from experiments.altered_copies import write_altered_copies
from octkeras.data.readers.read import read_dataset
from octkeras.data.splits.splits import set_aside
from octkeras.support.spreadsheet import write_csv

NEH_BLOCK = 50  # scans with near numbers are probably of one eye
DRAWS = 5
NO_DME = {"CNV": "no DME", "DRUSEN": "no DME", "NORMAL": "no DME"}


def thirds(folder):
    """The development cases, and those that are set aside."""
    cases = read_dataset(folder).cases
    if folder.name == "neh":
        numbers = [int(re.findall(r"\d+", case.id)[-1]) for case in cases]
        cases = [replace(c, volume=f"{c.labels[0]}{n // NEH_BLOCK}") for c, n in zip(cases, numbers, strict=True)]
    return [case for case in cases if not set_aside(case)], [case for case in cases if set_aside(case)]


def table_of(path, cases, labelled=True):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [{"image": str(case.images["oct"].path), "patient": case.patient, "label": case.labels[0]} for case in cases]
    write_csv(path, rows, ["image", "patient", "label"] if labelled else ["image", "patient"])
    return path


def scored(run, cases, out, **options):
    """The columns of predictions.csv, through the cache."""
    result = octkeras.evaluate(run, table_of(out / "scored.csv", cases), other_patients=True, **options)
    return columns(octkeras.Run(result.path).predictions)


def columns(rows):
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def same_backbone(run):
    return {"branches.0.backbone": run.recipe.branches[0].backbone}


def detection(truth, called):
    return f"sensitivity {called[truth].mean():.1%} of {truth.sum()}, specificity {1 - called[~truth].mean():.1%}"


def hospitals(data, out, run):
    own = run.metrics["test"]
    yield f"Kermany: accuracy {own['accuracy']['value']:.1%}, unfamiliar {own['unfamiliar']['value']:.1%}"
    neh = scored(run, thirds(data / "neh")[1], out, mapping={"CNV": "AMD", "DRUSEN": "AMD"})
    yield f"NEH, any disease: {detection(neh['label'] != 'NORMAL', neh['predicted'] != 'NORMAL')}"
    mexico = scored(run, thirds(data / "oct-and-fundus")[1], out, mapping=NO_DME)
    truth = mexico["label"] == "DME"
    auroc = roc_auc_score(truth, mexico["p_DME"].astype(float))
    yield f"Mexico, DME: AUROC {auroc:.3f}, {detection(truth, mexico['predicted'] == 'DME')}"
    cases = thirds(data / "octid")[1]
    flagged = columns(octkeras.predict(run, [case.images["oct"].path for case in cases]))["unfamiliar"]
    for name in ("MH", "CSR", "Normal"):
        own = flagged[[case.labels == (name,) for case in cases]]
        yield f"OCTID, {name}: {own.sum()} of {len(own)} unfamiliar"
    for row in octkeras.predict(run, data / "devices/heidelberg-xml", level="volume"):
        yield f"{row['image']}: {row['predicted']} at {row['confidence']:.2f}"


def volumes(data, out, run):
    """Each volume has 8 slices, of which 2 are diseased. No scan is used twice."""
    development, aside = thirds(data / "kermany")
    results = {}
    for seed in range(3):
        order, folder, rows = np.random.default_rng(seed).permutation(development), out / f"volumes-{seed}", []
        pools = {name: [case for case in order if case.labels == (name,)] for name in run.classes}
        folder.mkdir(exist_ok=True)
        for number, label in enumerate(run.classes * (len(pools["NORMAL"]) // 26)):
            for position, name in enumerate([label] * 2 + ["NORMAL"] * 6):
                image = f"{chr(97 + number)}{chr(97 + position)}.jpeg"
                shutil.copyfile(pools[name].pop().images["oct"].path, folder / image)
                rows.append({"image": image, "volume": number, "label": label, "truth": name})
        write_csv(folder / "labels.csv", rows)
        for method, label, relabel in (("copied", "label", False), ("default", "label", True), ("true", "truth", True)):
            settings = {"relabel_slices": relabel, "split.test": 0, **same_backbone(run)}
            own = octkeras.train(folder / "labels.csv", label=label, settings=settings, out=out / f"{method}-{seed}")
            slices = scored(own, aside, out)
            results.setdefault(method, []).append((slices["label"] == slices["predicted"]).mean())
    for method, accuracies in results.items():
        yield f"{len(rows) // 8} volumes, {method} labels: slice accuracy {np.mean(accuracies):.1%}"


def adapting(data, out, run):
    development, aside = thirds(data / "oct-and-fundus")
    truth, called = [], []
    for seed in range(DRAWS):
        order = np.random.default_rng(seed).permutation(development)
        local = [case for name in ("DME", "no DME") for case in [c for c in order if c.labels == (name,)][:20]]
        table = table_of(out / f"local-{seed}.csv", local)
        adapted = octkeras.adapt(run, table, mapping=NO_DME, out=out / f"adapted-{seed}")
        rows = scored(adapted, aside, out)
        truth.append(rows["label"] == "DME")
        called.append(rows["predicted"] == "DME")
        yield f"Mexico, draw {seed}, by {adapted.record.adaptation.method}: {detection(truth[-1], called[-1])}"
    yield f"Mexico, all draws: {detection(np.concatenate(truth), np.concatenate(called))}"


def unlabelled(data, out, run):
    development, aside = thirds(data / "neh")
    scans = table_of(out / "neh-unlabelled.csv", development, labelled=False)
    options = {"split": "third", "unlabelled": scans, "settings": same_backbone(run)}
    own = octkeras.train(data / "kermany", out=out / "with-neh", **options)
    neh = scored(own, aside, out, mapping={"CNV": "AMD", "DRUSEN": "AMD"})
    yield f"NEH, with its unlabelled scans: {detection(neh['label'] != 'NORMAL', neh['predicted'] != 'NORMAL')}"


def pictures(data, out, run):
    aside = thirds(data / "kermany")[1]
    for case in aside:
        (out / "plain" / case.id).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(case.images["oct"].path, out / "plain" / case.id)
    for kind, folder in write_altered_copies(out / "plain", out / "altered").items():
        predicted = columns(octkeras.predict(run, [folder / case.id for case in aside]))["predicted"]
        yield f"Kermany as {kind}: accuracy {(predicted == [case.labels[0] for case in aside]).mean():.1%}"


def main():
    parts = {part.__name__: part for part in (hospitals, volumes, adapting, unlabelled, pictures)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--backbone", help="in place of the default's")
    options = parser.parse_args()
    data, out = options.data.resolve(), options.out.resolve()
    run = octkeras.train(data / "kermany", backbone=options.backbone, split="third", out=out / "kermany")
    for name in options.parts or parts:
        for line in parts[name](data, out, run):
            print(line, flush=True)


if __name__ == "__main__":
    main()

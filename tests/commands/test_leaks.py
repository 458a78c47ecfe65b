"""No command scores a patient that the model has learned from, however the patient's id is given."""

import shutil
from functools import cache

import cv2
import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import octkeras
from octkeras import UserError
from octkeras.data.phantoms.data_sets import phantom_scans
from octkeras.support.spreadsheet import read_csv, write_csv
from octkeras.training.solvers.adaptation import chosen_method
from octkeras.training.trainer import Trainer

PATIENTS, SLICES = 96, 7
NAMED = {
    "class-patient-slice": "{label}/{label}-{id}-{slice}.png",
    "another word": "{label}/Edema-{id}-{slice}.png",
    "patient and eye": "{label}/{id}_OD_{slice}.png",
    "marked": "{label}/P{id}.png",
    "folders": "{label}/{id}/{slice}.png",
}
WAYS = (*NAMED, "patient", "record_id")  # the last two are a table's columns


@pytest.fixture(scope="module", autouse=True)
def no_report():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("octkeras.report.page.write_report", lambda folder, content: None)
        yield


class Clinic:
    """Writes data sets of its patients, each with slices that no other has, and knows whose each file is."""

    def __init__(self, folder):
        self.folder, self.slices, self.patient_of = folder, iter(range(SLICES)), {}

    def data(self, patients, way):
        number, rows = next(self.slices), []
        root = self.folder / "abcdefg"[number]
        for patient in patients:
            scan, id = phantoms()[patient * SLICES + number], 1000 + 37 * patient
            facts = {"label": scan.labels[0], "id": id, "slice": number + 1}
            path = root / (NAMED[way].format(**facts) if way in NAMED else f"img{len(rows)}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(path), scan.pixels)
            self.patient_of[path.resolve()] = patient
            rows.append({"image": path.name, "label": scan.labels[0], way: id})
        if way not in NAMED:
            write_csv(root / "labels.csv", rows)
        return root

    def patients_in(self, rows, root):
        return {self.patient_of[(root / row["image"]).resolve()] for row in rows}


@cache
def phantoms():
    return list(phantom_scans(patients=PATIENTS, scans=SLICES, size=(48, 64)))


steps = st.tuples(st.sampled_from(["adapt", "finetune"]), st.booleans())  # and whether with --unlabelled


@settings(max_examples=5, phases=[Phase.explicit, Phase.generate])
@given(
    chain=st.tuples(st.booleans(), st.lists(steps, max_size=2)),
    ways=st.permutations(WAYS),
    private=st.booleans(),
    seed=st.integers(0, 99),
)
@example(chain=(True, [("finetune", False), ("adapt", True)]), ways=WAYS, private=False, seed=0)
@example(chain=(True, [("adapt", False)]), ways=WAYS[::-1], private=True, seed=1)
def test_no_chain_of_commands_scores_a_patient_that_it_learned(tiny, tmp_path_factory, chain, ways, private, seed):
    folder, rng, ways = tmp_path_factory.mktemp("chain"), np.random.default_rng(seed), iter(ways)
    clinic, learned, start = Clinic(folder), set(), Trainer.__init__
    latest = set()

    def spy(self, inputs, train, validation, *others, **named):
        latest.update(clinic.patient_of[case.images["oct"].path.resolve()] for case in (*train, *validation))
        start(self, inputs, train, validation, *others, **named)

    def some(count):
        return clinic.data(sorted(rng.choice(PATIENTS, count, replace=False)), next(ways))

    (with_pool, later), done, run = chain, [], None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "__init__", spy)
        for step, (command, pooled) in enumerate([("train", with_pool), *later]):
            if command == "finetune" and (private or ("adapt" in done)):
                continue  # it is refused
            done.append(command)
            options = {"out": folder / f"run{step}", "unlabelled": some(16) if pooled else None}
            if command == "train":
                first = data = some(32)
                run = octkeras.train(data, backbone=tiny, pseudonymize=private, **options)
            elif command == "finetune":
                run = octkeras.finetune(first, from_run=run, epochs=1, **options)
            else:
                data = some(40)
                run = octkeras.adapt(run, data, **options)
            if not private:  # an adapted run scores its own patients, out of fold
                assert not clinic.patients_in(run.predictions, data) & (
                    learned if command == "adapt" else learned | latest
                )
            learned |= latest
    everyone = clinic.data(range(PATIENTS), next(ways))
    result = octkeras.evaluate(run, everyone)
    assert result.metrics["n"] == PATIENTS - len(learned)
    assert private or not clinic.patients_in(read_csv(result.path / "predictions.csv"), everyone) & learned


@pytest.fixture
def anonymous(tmp_path):
    """Three slices of each of 32 patients, under names that tell nothing, and their rows."""
    rows = []
    for n in np.random.default_rng(0).permutation([n for n in range(32 * SLICES) if n % SLICES < 3]):
        path = tmp_path / "scans" / phantoms()[n].labels[0] / f"img{len(rows)}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), phantoms()[n].pixels)
        rows.append(
            {"image": str(path), "patient": n // SLICES, "label": "" if n % SLICES else phantoms()[n].labels[0]}
        )
    return rows


def test_ids_on_a_tables_unlabelled_rows_keep_test_patients_out_of_the_pool(anonymous, tiny, tmp_path):
    write_csv(tmp_path / "labels.csv", anonymous)
    run = octkeras.train(tmp_path / "labels.csv", backbone=tiny, unlabelled=tmp_path / "scans", out=tmp_path / "run")
    assert f" {3 * len(run.predictions)} were left out as a test patient's" in run.record.notes[-1]


def test_a_trained_patients_unused_scans_are_known_without_their_ids(anonymous, tiny, tmp_path):
    rows = [{**row, "label": row["image"].split("/")[-2]} for row in anonymous]
    write_csv(tmp_path / "labels.csv", rows)
    run = octkeras.train(tmp_path / "labels.csv", backbone=tiny, shots=4, out=tmp_path / "run")
    trained = {row["patient"] for row in run.split if row["split"] != "test"}
    assert octkeras.evaluate(run, tmp_path / "scans").metrics["n"] == 3 * (32 - len(trained))


def test_adapt_takes_equal_ids_for_other_people_only_when_told(tiny, tmp_path):
    clinic = Clinic(tmp_path)
    run = octkeras.train(
        clinic.data(range(24), "patient"), backbone=tiny, settings={"split.test": 0}, out=tmp_path / "1"
    )
    data = clinic.data(range(24), "patient")
    with pytest.raises(UserError, match="--other-patients"):
        octkeras.adapt(run, data, out=tmp_path / "2")
    assert len(octkeras.adapt(run, data, other_patients=True, out=tmp_path / "2").predictions) == 24


def test_adapt_judges_a_gain_over_patients():
    gains = np.repeat([0.5, -0.3, 0.4, -0.2, -0.1], 40)
    losses, weights = {"joining": 1 + gains, "recalibrating": np.ones(200)}, np.ones(200)
    assert chosen_method(losses, weights, range(200)) == "recalibrating"
    assert chosen_method(losses, weights, np.arange(200) // 40) == "joining"


def test_with_no_ids_near_identical_slices_are_never_on_both_sides(tiny, tmp_path):
    rng, patient_of = np.random.default_rng(0), {}
    for scan in phantom_scans(patients=40, scans=1, size=(128, 192)):
        for part in ("now", "now", "now", "later"):
            name = f"{scan.labels[0]}/{''.join(rng.choice(list('bcdfghjk'), 8))}.png"
            (tmp_path / part / name).parent.mkdir(parents=True, exist_ok=True)
            noisy = np.roll(scan.pixels, rng.integers(-1, 2), axis=1) + rng.normal(0, 3, scan.pixels.shape)
            cv2.imwrite(str(tmp_path / part / name), np.where(scan.pixels > 250, 255, noisy).clip(0, 255).astype("u1"))
            patient_of[name] = scan.patient
    run = octkeras.train(tmp_path / "now", backbone=tiny, out=tmp_path / "run")
    assert len({(patient_of[row["image"]], row["split"]) for row in run.split}) == 40 and run.record.data.look_alikes
    private = octkeras.train(tmp_path / "now", backbone=tiny, pseudonymize=True, out=tmp_path / "private")
    for each in (run, private):  # a slice may miss the limit for near-identical ones
        assert 0 <= octkeras.evaluate(each, tmp_path / "later").metrics["n"] - len(run.predictions) / 3 <= 3


def test_photographs_among_the_scans_are_not_learned(scans, paired, tmp_path):
    data = shutil.copytree(scans, tmp_path / "data")
    shutil.copy(next(paired.parent.glob("fundus/*")), data / "CNV" / "CNV-1-1.png")
    assert [(each.image, each.reason) for each in octkeras.audit(data).dataset.omitted] == [
        ("CNV/CNV-1-1.png", "not-oct")
    ]
    shutil.copytree(paired.parent / "fundus", data / "no scan")
    assert len(octkeras.audit(data).dataset.cases) >= 64 + 23  # a class of them is meant

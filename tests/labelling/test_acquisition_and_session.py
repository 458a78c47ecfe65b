"""With features that are made up, so that no backbone runs."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from made_up_pool import NAMES, at, features_of, give, session_at, truth, write_pool
from PIL import Image

import octkeras
from octkeras import UserError
from octkeras.data.readers.read import read_dataset
from octkeras.labelling.acquisition import choose
from octkeras.labelling.label_table import Response, task_of
from octkeras.labelling.pool import read_pool
from octkeras.labelling.probe import fit_probe
from octkeras.support.spreadsheet import read_csv


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_pool(tmp_path_factory.mktemp("pool") / "-scans é")


def label(session, count, answer=truth):
    guesses = {}
    for _ in range(count):
        session.refit()
        scan = at(session).current()
        guesses[scan] = at(session).guess(give(session, answer(scan)))
    session.refit()
    session.measure()
    return guesses


def test_audit_takes_a_folder_with_no_labels(folder):
    summary = octkeras.audit(folder).summary()
    assert (summary["images"], summary["patients"], summary["classes"]) == (200, 100, {})


def test_the_first_scans_cover_the_classes_and_later_ones_lie_near_a_boundary(folder):
    pool = read_pool(folder)
    features, everyone = features_of(pool), np.ones(len(pool), bool)
    first = choose(features, None, 16, known=[], allowed=everyone)
    assert {truth(scan) for scan in first} == {(name,) for name in NAMES}
    assert len(set(pool.groups[first])) == 16
    between = next(scan for scan in range(200) if scan not in first)
    features.values[between] = features.values[[truth(scan) != ("rare",) for scan in range(200)]].mean(axis=0)
    probe = fit_probe(features, {scan: truth(scan) for scan in first}, task_of(NAMES, ()))
    later = choose(features, probe, 8, known=first, allowed=everyone)
    assert between in later and not set(later) & set(first)


def test_copies_and_damaged_files_are_never_asked_for(folder, tmp_path):
    for path in sorted(folder.iterdir())[:6]:
        shutil.copy(path, tmp_path)
        Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / f"mirrored {path.name}")
    (tmp_path / "cut.png").write_bytes(path.read_bytes()[:300])
    pool = read_pool(tmp_path)
    chosen = choose(features_of(pool), None, 13, known=[], allowed=np.ones(13, bool))
    assert sorted(pool.cases[scan].id.removeprefix("mirrored ") for scan in chosen) == sorted(
        path.name for path in tmp_path.glob("patient*")
    )


def test_the_table_is_data_and_its_test_rows_owe_nothing_to_the_model(folder, tmp_path):
    session = session_at(folder, tmp_path / "labels.csv")
    guesses = label(session, 70)
    cases = read_dataset(tmp_path / "labels.csv").cases
    assert {session.pool.row_of(case.images["oct"]): case.labels for case in cases} == {s: truth(s) for s in guesses}
    assert {case.columns["labelled_by"] for case in cases} == {"Dr Ö"}
    train, test = ({case.patient for case in cases if case.split == part} for part in ("train", "test"))
    assert len(test) == 14 and not train & test
    assert {guesses[scan] for scan in session.labels(test=True)} == {None}
    assert session.progress.curve[-1][1] == 1 and session.progress.settled

    random = np.random.default_rng(0)
    shuffled = session_at(folder, tmp_path / "shuffled.csv")
    label(shuffled, 70, lambda scan: truth(random.integers(200)))
    assert list(shuffled.labels(test=True)) == list(session.labels(test=True))
    assert shuffled.labels(test=False).keys() != session.labels(test=False).keys()
    assert shuffled.progress.curve[-1][1] < 0.85 and not shuffled.progress.settled


def test_the_scan_that_is_loaded_ahead_is_the_next_one(folder, tmp_path):
    session = session_at(folder, tmp_path / "labels.csv")
    session.refit()
    for _ in range(12):
        scan, upcoming = at(session).current(), at(session).upcoming()
        give(session, truth(scan))
        assert at(session).current() == upcoming != scan


def test_a_wrong_label_leads_the_doubtful_ones(folder, tmp_path):
    session = session_at(folder, tmp_path / "labels.csv")
    label(session, 40)
    scan = next(scan for scan, labels in session.labels(test=False).items() if labels == ("well",))
    give(session, ["=sick"], scan)
    session.refit()
    assert session.doubtful()[0][0] == scan


def test_no_answer_is_lost_to_a_second_tab_an_editor_or_a_restart(folder, tmp_path):
    table = tmp_path / "labels.csv"
    session = session_at(folder, table)
    first = at(session).current()
    session.rename("", "new one")
    give(session, ["new one"])
    with pytest.raises(UserError, match="another tab"):
        at(session).answer({first: 0}, Response(["well"]), "in another tab")
    give(session, None)
    third = give(session, ["well"])
    at(session).undo(third, f"{third} after 0")
    assert [(row["label"], row["note"]) for row in read_csv(table)] == [("new one", ""), ("", "cannot grade"), ("", "")]

    table.write_bytes(edited := table.read_bytes().replace(b"new one", b"edited"))
    with pytest.raises(UserError, match="Another program"):
        give(session, ["well"])
    assert table.read_bytes() == edited
    again = session_at(folder, table)
    assert again.labels(test=False) == {first: ("edited",)} and at(again).current() == third


def test_a_new_finding_is_not_taken_as_absent_from_earlier_scans(folder, tmp_path):
    table = tmp_path / "labels.csv"
    session = session_at(folder, table, (), ("fluid", "drusen"))
    earlier = label(
        session, 24, lambda scan: ["fluid"] if truth(scan) == ("=sick",) else ["drusen"] if scan % 2 else []
    )
    assert read_dataset(table).classes == ("drusen", "fluid") and len(read_dataset(table).cases) == 24
    session.rename("", "hole")
    again = label(session, 2, lambda scan: ["hole"] if scan == next(iter(earlier)) else [])
    assert list(again) == list(earlier)[:2]
    assert {case.labels for case in read_dataset(table).cases} == {("hole",), ()}
    assert session_at(folder, table, (), ("fluid", "drusen")).table.task.classes == ("fluid", "drusen", "hole")


def test_a_table_inside_the_folder_hides_no_scan(folder, tmp_path):
    inside = Path(shutil.copytree(folder, tmp_path / "scans"))
    label(session_at(inside, inside / "labels.csv"), 5)
    again = session_at(inside, inside / "labels.csv")
    assert len(again.pool) == 200 and len(again.table.rows) == 5
    assert len(set(again.pool.groups)) == 100


@pytest.mark.parametrize(
    ("classes", "findings"), [((), ()), (["a"], ()), (["a", "A"], ()), (["a", "NA"], ()), ((), ["a", "split"])]
)
def test_names_that_a_table_would_misread_are_refused(classes, findings):
    with pytest.raises(UserError):
        task_of(classes, findings)

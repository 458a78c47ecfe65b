"""Several graders, ranges of slices, and changes of the names: no answer is lost, and training gets the right one."""

import json
import random
import shutil
from types import SimpleNamespace

import pytest
from made_up_pool import NAMES, at, give, session_at, truth, write_eyes, write_pool

from octkeras import UserError
from octkeras.data.gradings import was_graded_as_a_slice
from octkeras.data.readers.read import read_dataset
from octkeras.data.splits.splits import Split
from octkeras.engine.fit.volume_labels import with_slice_labels
from octkeras.labelling.agreement import agreements
from octkeras.labelling.background import Background
from octkeras.labelling.label_table import Response
from octkeras.labelling.pool import read_pool
from octkeras.support.spreadsheet import read_csv
from octkeras.web.labelling_views import Views

FINDINGS = ("fluid", "drusen", "hole")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_pool(tmp_path_factory.mktemp("pool") / "scans", 60)


@pytest.fixture
def table(tmp_path):
    return tmp_path / "labels.csv"


def learned(table):
    return [case.labels for case in read_dataset(table).cases]


def settle(session, names, scan, by="Cy"):
    at(session, by).reveal([scan])
    give(session, names, scan, by=by, settling=True)


def test_a_second_grader_gets_the_same_scans_and_training_says_which_answer_it_takes(folder, table):
    first = session_at(folder, table, grader="Ada")
    for scan in range(4):
        give(first, ["well"], scan, note=f"by Ada {scan}", unsure=scan == 3)
    session = session_at(folder, table, grader="Bo")
    asked = [give(session, {0: ["rare"], 1: None, 2: ["rare"], 3: ["well"]}[at(session).current()]) for _ in range(4)]
    assert sorted(asked) == [0, 1, 2, 3] and at(session).current() not in asked
    assert learned(table) == [("well",)] * 4

    settle(session, ["=sick"], 0)
    dataset, row = read_dataset(table), read_csv(table)[0]
    assert [case.labels for case in dataset.cases] == [("=sick",), *[("well",)] * 3]
    assert dataset.classes == ("=sick", "well")
    assert [row[key] for key in ("settled_by", "grader1_label", "grader1_note", "grader2_label")] == [
        "Cy",
        "well",
        "by Ada 0",
        "rare",
    ]
    assert "agree on 1. The settled label is used for 1, and the first answer for 2" in dataset.notes[1]
    assert "by Ada" in dataset.notes[0] and "unsure (1)" in dataset.notes[2]
    assert [case.labels for case in read_dataset(table, "grader2_label").cases] == [("rare",), ("rare",), ("well",)]

    again = session_at(folder, table, grader="ada")
    with pytest.raises(UserError, match="compared"):
        give(again, ["=sick"], 0)
    assert [(each.graders, each.scans, each.agreed) for each in agreements(again.table.gradings.values())] == [
        (("Ada", "Bo"), 4, 1)
    ]


def test_kappa_is_cohens(folder, table):
    """The usual textbook table: 20 and 15 agree, 5 and 10 do not."""
    session = session_at(folder, table)
    for scan, (one, other) in enumerate([(1, 1)] * 20 + [(1, 2)] * 5 + [(2, 1)] * 10 + [(2, 2)] * 15):
        answers = [("Ada", one), ("Bo", other)]
        for name, answer in answers[:: 1 if scan % 2 else -1]:  # whoever comes first
            give(session, [NAMES[answer]], scan, by=name)
    [agreement] = agreements(session.table.gradings.values())
    assert agreement.kappas == [pytest.approx(0.4)]


def test_who_has_seen_a_disagreement_cannot_join_the_other_after_a_restart(folder, table):
    session = session_at(folder, table, (), FINDINGS[:2])
    give(session, ["fluid"], 0, by="Ada")
    give(session, [], 0, by="Bo")
    at(session, "Bo").reveal([0])
    session = session_at(folder, table, (), FINDINGS[:2])
    with pytest.raises(UserError, match="compared"):
        give(session, ["fluid"], 0, by="bo")
    assert learned(table) == [("fluid",)] and not at(session, "Ada").has_compared(0)

    session.rename("", "hole")
    give(session, ["hole"], 0, by="Ada")
    give(session, [], 0, by="Bo")
    assert not at(session, "Bo").has_compared(0)


def test_a_settled_scan_shows_a_blind_grader_no_other_answer(folder, table):
    session = session_at(folder, table)
    for scan in (0, 1):
        give(session, ["well"], scan, by="Ada")
    give(session, ["rare"], 0, by="Bo")
    settle(session, ["well"], 0, by="Ada")
    views = Views(session, None, at(session, "Bo"))
    with pytest.raises(UserError, match="settled"):
        views.scan(0)
    views.disagreements()
    assert len(views.scan(0)["slices"][0]["opinions"]) == 2


def test_a_graders_initials_may_be_what_a_table_reads_as_no_label(folder, table):
    session = session_at(folder, table)
    for name in ("NA", "Bo"):
        give(session, ["well"], 0, by=name)
    assert session.table.graders() == ["NA", "Bo"]


@pytest.mark.parametrize("findings", [(), FINDINGS])
def test_another_grader_can_finish_a_regrade(folder, table, findings):
    session = session_at(folder, table, () if findings else FINDINGS, findings)
    give(session, ["hole"], 0, by="Ada")
    session.rename(*(("", "scar") if findings else ("hole", "")))
    assert give(session, ["fluid"], by="Bo") == 0 == at(session, "Ada").current()
    assert learned(table) == [("fluid",)]


def test_an_answer_that_the_page_called_not_saved_gives_way_to_the_next(tmp_path, table):
    grader = at(session_at(write_eyes(tmp_path / "scans"), table))
    grader.answer(dict.fromkeys(range(7), 0), Response(["rare"]), "reply lost")
    grader.answer({3: 0}, Response(["well"]), "reply lost")
    assert learned(table) == [("well",)]
    grader.skip(3, 0, Response(None), "reply lost")
    assert not any(row["label"] for row in read_csv(table)) and grader.skipped == {3}


def test_only_a_learned_label_counts_as_changed_since_training(folder, table):
    record = SimpleNamespace(scored_on="test", tested=True, case_name="scan")
    run = SimpleNamespace(record=record, metrics={"test": {"accuracy": {"value": 1}, "n": 5}})
    session = session_at(folder, table)
    give(session, ["well"], 0)
    background = Background(session, lambda: run)
    background.start_training()
    give(session, ["rare"], 0, by="Bo")
    assert "have changed" not in background.about_the_report(run)
    settle(session, ["rare"], 0)
    assert "have changed" in background.about_the_report(run)


def test_undo_by_one_grader_leaves_the_others_answer_to_be_learned(folder, table):
    session = session_at(folder, table)
    give(session, ["well"], 0, by="Ada")
    give(session, ["rare"], 0, by="Bo")
    at(session, "Ada").undo(0, "0 after 0")
    assert learned(table) == [("rare",)] and read_csv(table)[0]["labelled_by"] == "Bo"


def test_a_skipped_scan_keeps_its_note_and_hides_no_answer(folder, table):
    session = session_at(folder, table)
    at(session, "Ada").skip(0, 0, Response(None, "ask Bo"), "skip")
    give(session, ["rare"], 0, by="Bo")
    assert learned(table) == [("rare",)] and at(session_at(folder, table), "Ada").opinion(0).note == "ask Bo"


def test_graders_who_share_the_work_get_different_scans(folder, table):
    session = session_at(folder, table)
    for name in ("Ada", "Bo"):
        at(session, name).grade_theirs(False)
    assert at(session, "Ada").current() != at(session, "Bo").current()
    assert len({give(session, ["well"], by=name) for name in ("Ada", "Bo") * 3}) == 6


@pytest.mark.parametrize("findings", [(), FINDINGS])
def test_a_rename_and_a_removal_reach_every_answer_and_outlast_a_restart(folder, table, findings):
    def start():
        return session_at(folder, table, () if findings else FINDINGS, findings, "Ada")

    session = start()
    for scan, name in enumerate(FINDINGS):
        give(session, [name], scan)
        give(session, ["fluid"], scan, by="Bo")
    settle(session, ["hole"], 1)
    session.rename("fluid", "=Ödem")
    at(session).undo(0, "0 after 0")  # it would bring the old name back
    session.rename("hole", "")
    assert learned(table) == ([("=Ödem",), (), ()] if findings else [("=Ödem",)])

    session = start()
    assert session.table.task.classes == ("=Ödem", "drusen")
    assert findings or at(session).current() == 2
    for old, new in (("drusen", "hole"), ("drusen", "=ödem"), ("drusen", ""), ("gone", "other")):
        with pytest.raises(UserError):
            session.rename(old, new)
    session.rename("", "hole")
    assert learned(table) == [("=Ödem",), ("hole",), ("hole",)]
    session = start()
    for name, given in (("Ada", ["=Ödem", "drusen", "hole"]), ("Bo", ["=Ödem"] * 3)):
        assert [session.table.ticked(at(session, name).opinion(scan))[0] for scan in range(3)] == given


def test_a_new_finding_reopens_a_settled_scan_and_keeps_the_settlement_on_record(folder, table):
    session = session_at(folder, table, (), FINDINGS[:2], "Ada")
    for scan in (0, 1):
        give(session, ["fluid"], scan)
    give(session, [], 0, by="Bo")
    settle(session, ["drusen"], 0)
    session.rename("", "hole")
    assert give(session, ["hole"]) == 0
    give(session, [], 2)
    dataset = read_dataset(table)
    assert [case.labels for case in dataset.cases] == [("hole",), ()] and "graded again" in dataset.notes[-1]
    assert [each["labelled_by"] for each in json.loads(read_csv(table)[0]["earlier_answers"])] == ["Ada", "Cy"]


def test_no_column_of_the_page_is_read_as_a_finding_or_a_fact(tmp_path, table):
    folder = write_pool(tmp_path / "scans", 4)
    for number, path in enumerate(sorted(folder.iterdir())):
        path.rename(folder / f"{'abcd'[number]}.png")
    names = ("diagnosis", "hole complete", "set", "side", "subject")
    session = session_at(folder, folder / "labels.csv", (), (*names, "patient id"), "1")
    for scan in range(4):
        give(session, names[scan : scan + 2], scan, note=["a.png", "test", "1", "train"][scan], unsure=True)
        give(session, names[:scan], scan, by="0")
    session.rename("patient id", "")
    for source in (folder, folder / "labels.csv"):
        dataset = read_dataset(source)
        assert dataset.classes == names and [case.labels for case in dataset.cases] == [
            names[n : n + 2] for n in range(4)
        ]
        assert {(case.patient, case.eye, case.links, case.split) for case in dataset.cases} == {
            (None, None, (), "train")
        }


def test_a_range_is_stored_and_taken_back_whole_and_its_slices_keep_their_label(tmp_path, table):
    session = session_at(write_eyes(tmp_path / "scans"), table)
    grader = at(session)
    grader.answer(dict.fromkeys(range(7), 0), Response(["well"], whole_eye=True), "eye")
    before = table.read_bytes()
    with pytest.raises(UserError, match="another tab"):
        grader.answer({2: grader.version(2), 3: 0}, Response(["rare"]), "stale")
    assert table.read_bytes() == before
    grader.answer({scan: grader.version(scan) for scan in (2, 3)}, Response(["rare"]), "range")
    assert [row["slice_number"] for row in read_csv(table) if row["label"] == "rare"] == ["3", "4"]
    assert [case.position for case in read_dataset(table).cases if was_graded_as_a_slice(case)] == [2, 3]
    grader.undo(2, "range")
    assert learned(table) == [("well",)] * 7


@pytest.mark.parametrize("whole_eye", [False, True])
def test_training_looks_for_healthy_slices_only_in_a_whole_eye(tmp_path, table, whole_eye):
    session = session_at(write_eyes(tmp_path / "scans"), table)
    for first, name in ((0, "well"), (7, "rare")):
        at(session).answer(dict.fromkeys(range(first, first + 7), 0), Response([name], whole_eye=whole_eye), name)
    dataset = read_dataset(table)
    job = SimpleNamespace(dataset=dataset, split=Split(list(dataset.cases), [], []), inputs=SimpleNamespace(audit=None))
    job.recipe, job.reporting = SimpleNamespace(relabel_slices=True, branches=()), SimpleNamespace(healthy=None)
    assert ("one label a volume" in str(with_slice_labels(job).notes)) == whole_eye


def test_the_slices_of_two_eyes_give_the_interval_of_two_patients(tmp_path, table):
    session = session_at(write_eyes(tmp_path / "scans", 10), table)
    for scan in range(70):
        give(session, truth(scan), scan)
    session.refit()
    session.measure()
    assert session.progress.tested == 14 and session.progress.interval["value"] == 1
    assert session.progress.interval["low"] == pytest.approx(0.342, abs=0.001)  # Wilson's, for 2 of 2


def test_a_table_among_the_scans_changes_no_volume_and_prints_no_label(real_data, tmp_path, capsys):
    folder = shutil.copytree(real_data / "devices" / "heidelberg-xml", tmp_path / "scans")
    session = session_at(folder, folder / "labels.csv")
    give(session, ["rare"])
    pools = session.pool, read_pool(folder)
    before, after = ([(pool.slice_number(n), pool.slices_beside(n)) for n in range(98)] for pool in pools)
    assert before == after and "rare" not in capsys.readouterr().err


@pytest.mark.parametrize("findings", [(), FINDINGS])
def test_no_order_of_answers_settlements_removals_and_restarts_loses_an_answer(tmp_path, table, findings):
    def start():
        return session_at(folder, table, () if findings else FINDINGS, findings)

    folder, chance = write_pool(tmp_path / "scans", 4), random.Random(0)
    session, given, settled = start(), {}, {}
    for step in range(150):
        scan, name, answer = chance.randrange(4), chance.choice("ABC"), chance.choice([None, *zip(FINDINGS)])
        grader = at(session, name)
        if step % 10 == 9:
            session.rename(removed := chance.choice(FINDINGS), "")
            (session := start()).rename("", removed)
        elif (scan in settled or session.table.grading(scan).is_disputed) and step > 60 and chance.random() < 0.3:
            settle(session, answer, scan, name)
            settled[scan] = answer
        elif not grader.has_compared(scan):
            action = f"{scan} after {grader.version(scan)}"
            give(session, answer, scan, by=name)
            if chance.random() < 0.3 and not grader.has_compared(scan):
                grader.undo(scan, action)
            else:
                given[scan, name] = answer
        for (scan, name), answer in given.items():
            opinion = at(session, name).opinion(scan)
            assert (None if opinion.is_ungradable else session.table.ticked(opinion)) == answer
        firsts = {scan: answer for (scan, _), answer in reversed(given.items())}
        assert all(session.table.labels_of(scan) == answer for scan, answer in (firsts | settled).items())
    assert settled

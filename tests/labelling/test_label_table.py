"""The label table is also the user's file: `label` and `suggest` lose nothing that it holds."""

import codecs
import csv
import json
import os
import shutil
import stat
from types import SimpleNamespace

import pytest
from made_up_pool import NAMES, at, features_of, give, session_at, write_pool

import octkeras
from octkeras import UserError
from octkeras.data.readers.read import read_dataset
from octkeras.labelling.features import Features
from octkeras.labelling.table_file import locked
from octkeras.support.spreadsheet import read_csv

FINDINGS = ("fluid", "drusen")


def image(scan):
    return f"scans/patient {100 + scan // 2} scan {scan % 2}.png"


@pytest.fixture
def folder(tmp_path):
    return write_pool(tmp_path / "scans", 24)


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text(f"image,label,split\n{image(0)},well,train\n{image(2)},,train\n")
    return path


@pytest.fixture
def suggest(folder, monkeypatch):
    """`suggest` on made-up features, adding to a table. `meanwhile` happens during the backbone's pass."""

    def suggest(table, meanwhile=lambda: None, **options):
        def fill(features):
            meanwhile()
            vars(features).update(vars(features_of(features.pool)))
            yield len(features.ready)

        monkeypatch.setattr(Features, "fill", fill)
        return octkeras.suggest(folder, **{"count": 3, "labels": table, "out": table, **options})

    return suggest


@pytest.fixture(params=["label", "suggest"])
def write_to(request, folder, suggest):
    """Either command adds a row."""
    return suggest if request.param == "suggest" else lambda table: give(session_at(folder, table), ["rare"], 9)


def test_suggest_keeps_what_is_saved_while_it_runs_and_names_none_of_it_again(suggest, table):
    saved = "image,label,split\n" + "".join(f"{image(scan)},{NAMES[1 + scan % 2]},train\n" for scan in range(20))
    rows = suggest(table, lambda: table.write_text(saved), count=10)
    assert {row["image"] for row in rows} == set(map(image, range(20, 24)))
    assert [row["label"] for row in read_csv(table)] == ["rare", "well"] * 10 + [""] * 4


def test_suggest_replaces_no_file_that_appears_while_it_runs(suggest, tmp_path):
    with pytest.raises(UserError, match="exists"):
        suggest(tmp_path / "new.csv", lambda: (tmp_path / "new.csv").write_text("image\nmine\n"), labels=None)
    assert (tmp_path / "new.csv").read_text() == "image\nmine\n"


def test_label_and_suggest_share_one_lock_under_each_name_of_a_table(suggest, folder, table, tmp_path):
    def label():
        with pytest.raises(UserError, match="is writing"):
            octkeras.label(folder, classes=NAMES, labels=link, port=-1)

    link = tmp_path / "link.csv"
    link.symlink_to(table)
    with locked(table), pytest.raises(UserError, match="is writing"):
        suggest(link)
    suggest(table, label)


@pytest.mark.parametrize("make_link", [os.symlink, os.link])
def test_a_link_and_the_mode_survive(write_to, make_link, table, tmp_path):
    (tmp_path / "shared").mkdir()
    real = table.rename(tmp_path / "shared" / "real.csv")
    real.chmod(0o660)
    if os.geteuid() == 0:
        os.chown(real, 1234, 4321)
    before = real.stat()
    make_link(real, table)
    write_to(table)
    after = real.stat()
    assert table.samefile(real) and len(read_csv(real)) > 2
    assert (stat.S_IMODE(after.st_mode), after.st_uid, after.st_gid) == (0o660, before.st_uid, before.st_gid)
    assert {path.name for path in real.parent.iterdir()} <= {"real.csv", ".real.csv.lock"}


def test_a_read_only_table_is_refused(suggest, table, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write to any file
    with pytest.raises(UserError, match="read-only"):
        suggest(table)


@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8"), (";", "utf-8-sig")])
def test_the_users_own_columns_rows_and_spelling_survive(write_to, table, separator, encoding):
    own = [
        ["sphere", "Image", "Label", "remark", "", "remark"],
        ["-1.50", image(0), "WELL", "'tis é", "x", 'a "b",\nc;'],
        [],
        ["=SUM(A2:A3)", "", "", "checked on Monday"],
        ["+2", "scans/deleted.png", "rare", "@", "", ""],
        ["007", image(2), "rare", "", "", "second"],
    ]
    with table.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator).writerows(own)
    start = table.read_bytes()[:9]
    write_to(table)
    with table.open(encoding="utf-8-sig", newline="") as file:
        lines = list(csv.reader(file, delimiter=separator))
    assert [cells[: len(mine)] for cells, mine in zip(lines, own, strict=False)] == own and len(lines) > len(own)
    assert table.read_bytes().startswith((start, codecs.BOM_UTF8 + start))
    assert len(read_dataset(table).cases) >= 2


def test_suggest_hides_no_labels_behind_an_empty_column(suggest, table):
    table.write_text(before := f"image,diagnosis,consent\n{image(0)},well,1\n{image(2)},rare,0\n")
    with pytest.raises(UserError, match="no column `label`"):
        suggest(table)
    assert table.read_text() == before


def test_a_test_patient_whose_scan_is_gone_is_still_not_learned_from(folder, table):
    table.write_text(f"image,label,split,patient\n{image(0)},well,train,100\n")
    drawn = session_at(folder, table)
    scan = next(scan for scan in range(2, 24) if not drawn.table.is_test(give(drawn, ["well"], scan)))
    table.write_text(f"image,label,split,patient\n{image(0)},well,train,100\ngone.png,well,test,{100 + scan // 2}\n")
    session = session_at(folder, table)
    assert session.table.is_test(give(session, ["well"], scan))


def test_a_row_states_the_visit_that_only_data_knows(folder, tmp_path):
    data = tmp_path / "data.csv"
    data.write_text(f"image,visit\n{image(0)},baseline\n{image(1)},month 3\n")
    give(session_at(data, tmp_path / "new.csv"), ["well"], 1)
    assert [case.visit for case in read_dataset(tmp_path / "new.csv").cases] == ["month 3"]


def test_cannot_grade_keeps_the_users_note(folder, table):
    table.write_text(f"image,label,note\n{image(0)},,ask Ada\n")
    give(session_at(folder, table), None, 0)
    session = session_at(folder, table)
    assert read_csv(table)[0]["note"] == "cannot grade; ask Ada" and at(session).opinion(0).is_ungradable
    give(session, ["well"], 0)
    assert read_csv(table)[0]["note"] == "ask Ada"


def test_a_changed_answer_stays_on_record(folder, table):
    give(session_at(folder, table, grader="Ada"), ["rare"], 0)
    give(session_at(folder, table, grader="Ada"), None, 0)
    before, session = table.read_bytes(), session_at(folder, table, grader="Ada")
    give(session, ["=sick"], 0)
    earlier = json.loads(read_csv(table)[0]["earlier_answers"])
    assert [(each.get("labelled_by"), each.get("label")) for each in earlier] == [
        (None, "well"),
        ("Ada", "rare"),
        ("Ada", None),
    ]
    assert [case.labels for case in read_dataset(table).cases] == [("=sick",)]
    at(session).undo(0, "0 after 0")
    assert table.read_bytes() == before


def test_a_table_that_a_spreadsheet_saved_in_its_code_page_loses_no_letter(folder, table):
    note = "Flüssigkeit über der Fovea; größer als früher"
    table.write_bytes(f'image;label;note\r\n{image(0)};well;"{note}"\r\n'.encode("cp1252"))
    give(session_at(folder, table), ["rare"], 2, note="黄斑")
    assert [case.columns["note"] for case in read_dataset(table).cases] == [note, "黄斑"]


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman"])
def test_a_lone_accent_makes_no_second_grader_and_the_original_is_kept(folder, table, encoding):
    rows = "".join(f"{image(scan)},well,train,Muñoz,2027-01-12\n" for scan in range(9))
    table.write_bytes(saved := f"image,label,split,labelled_by,labelled_at\n{rows}".encode(encoding))
    give(session := session_at(folder, table, grader="Muñoz"), ["rare"], 10)
    assert session.table.graders() == ["Muñoz"]
    assert [copy.read_bytes() for copy in table.parent.glob("*.bak")] == [saved]


def test_the_first_accent_brings_the_mark_by_which_excel_knows_utf8(folder, table):
    session = session_at(folder, table, grader="Ada")
    give(session, ["well"], 2)
    assert table.read_bytes().isascii()
    give(session, ["well"], 4, note="Ödem")
    assert table.read_bytes().startswith(codecs.BOM_UTF8) and read_csv(table)[2]["note"] == "Ödem"


def test_answers_that_a_spreadsheet_saves_over_are_kept_beside_the_table(folder, table):
    opened, session = table.read_bytes(), session_at(folder, table)
    give(session, ["rare"], 2)
    table.write_bytes(opened)
    with pytest.raises(UserError, match=r"labels\.csv\.\w+\.bak"):
        give(session, ["rare"], 4)
    [copy] = table.parent.glob("*.bak")
    assert [row["label"] for row in read_csv(copy)] == ["well", "rare"] and table.read_bytes() == opened


@pytest.mark.parametrize("inside", [False, True])
def test_the_only_labelled_scan_may_be_deleted_but_a_moved_table_is_refused(folder, tmp_path, inside):
    table = (folder if inside else tmp_path) / "labels.csv"
    give(session_at(folder, table), ["rare"], 0)
    (tmp_path / image(0)).unlink()
    give(session_at(folder, table), ["well"], 2)
    assert [row["label"] for row in read_csv(table)] == ["rare", "well"]
    (tmp_path / "elsewhere").mkdir()
    with pytest.raises(UserError, match="relative to the table"):
        session_at(folder, table.rename(tmp_path / "elsewhere" / "labels.csv"))


@pytest.mark.parametrize("used", [[], ["last"], ["last", "a|b"]])
def test_added_classes_keep_their_keys_at_a_restart(folder, tmp_path, used):
    session = session_at(folder, tmp_path / "new.csv")
    for name in ("a|b", "-unused", "last"):
        session.rename("", name)
    for name in used:
        give(session, [name])
    assert session_at(folder, tmp_path / "new.csv").table.task.classes == (*NAMES, "a|b", "-unused", "last")


def with_own_flags(folder, table):
    """A table of three findings, to which the user has added `dilated` among them."""
    session = session_at(folder, table, (), FINDINGS)
    session.rename("", "hole")
    for names in (["fluid"], ["drusen", "hole"], []):
        give(session, names)
    lines = [line.split(",") for line in table.read_text(encoding="utf-8").splitlines()]
    cells = zip(lines, ["dilated", "1", "0", "1"], strict=True)
    table.write_text("".join(",".join([*line[:3], own, *line[3:]]) + "\n" for line, own in cells), encoding="utf-8")
    return table


def test_a_users_own_0_1_column_is_no_finding_on_the_page(folder, tmp_path):
    table = with_own_flags(folder, tmp_path / "findings.csv")
    session = session_at(folder, table, (), FINDINGS)
    assert session.table.task.classes == (*FINDINGS, "hole")
    give(session, [], next(iter(session.table.rows)))
    give(session, ["fluid"])
    with pytest.raises(UserError, match="of its own"):
        session.rename("", "Dilated")
    assert [row["dilated"] for row in read_csv(table)] == ["1", "0", "1", ""]

    table.write_text(f"image,fluid,drusen,dilated,split\n{image(0)},1,0,1,train\n")
    assert session_at(folder, table, (), FINDINGS).table.task.classes == FINDINGS


def test_a_users_own_0_1_column_is_no_finding_in_training(folder, tmp_path):
    assert read_dataset(with_own_flags(folder, tmp_path / "findings.csv")).classes == ("drusen", "fluid", "hole")


def test_tables_of_the_first_release_open_whole(folder, table):
    when = "Ada,2027-01-12T14:02:11+00:00"
    table.write_text(
        "image,fluid,drusen,hole,split,patient,note,labelled_by,labelled_at,dilated\n"
        f"{image(0)},1,0,1,train,100,,{when},1\n{image(2)},0,1,,test,101,,{when},0\n"
        f"{image(4)},,,,train,102,cannot grade,{when},1\n"
    )
    for _ in range(2):  # as it was, and once it has been written to
        session = session_at(folder, table, (), FINDINGS, "Ada")
        assert session.table.task.classes == (*FINDINGS, "hole") and at(session).opinion(4).is_ungradable
        assert (
            session.table.labels_of(0) == ("fluid", "hole") and session.table.is_test(2) and at(session).current() == 2
        )
        give(session, [], 6)
    table.write_text(
        "image,label,split,patient,note,labelled_by,labelled_at\n"
        f"{image(0)},added,train,100,,{when}\n{image(2)},'=sick,train,101,,{when}\n"
    )
    assert session_at(folder, table).labels(test=False) == {0: ("added",), 2: ("=sick",)}


@pytest.mark.parametrize(("room", "kinds"), [(0, set()), (30_000, {"activations"}), (2**30, {"activations", "pixels"})])
def test_suggest_leaves_a_small_cache_disk_its_reserve(folder, tiny, tmp_path, monkeypatch, room, kinds):
    def entries():
        return [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]

    def free():
        return 2**30 + room - sum(path.stat().st_size for path in entries())

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free()))
    assert len(octkeras.suggest(folder, count=3, backbone=tiny, cache_dir=tmp_path / "cache")) == 3
    assert {path.parents[2].name for path in entries()} == kinds and free() >= 2**30

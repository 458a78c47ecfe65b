"""The page of answers in a real browser, served and saved."""

import gc
import re
import shutil
import threading
from base64 import b64encode
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import uvicorn
from device_files import spectralis_export
from PIL import Image

import octkeras
from octkeras.data.formats.heidelberg_xml import Picture
from octkeras.support.spreadsheet import read_csv
from octkeras.web import dropped
from octkeras.web.prediction_page import LARGEST_UPLOAD, PredictionPage
from octkeras.web.server import application, listen
from octkeras.web.views import View

MARKUP = "<img src=x onerror=alert(1)>'"
DROP = """(files) => {
    const dataTransfer = new DataTransfer();
    const bytes = (text) => Uint8Array.from(text, (letter) => letter.charCodeAt(0));
    for (const [name, base64] of files) dataTransfer.items.add(new File([bytes(atob(base64))], name));
    document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""
# The next upload fails, before or after the server has acted.
FAIL_ONCE = """(arrives) => {
    const real = window.fetch;
    window.fetch = async (address, options) => {
        if (address !== "predict") return real(address, options);
        window.fetch = real;
        if (arrives) await real(address, options);
        throw new TypeError("Failed to fetch");
    };
}"""


@pytest.fixture(scope="module")
def plain(learned, many_scans):
    """For each class, the scans that the model is surest of."""
    sure = [row for row in learned.predictions if row["unsure"] == "false" and row["predicted"] == row["label"]]
    sure.sort(key=lambda row: -float(row["confidence"]))
    return {name: [many_scans / row["image"] for row in sure if row["label"] == name] for name in learned.classes}


@pytest.fixture(scope="module")
def morning(plain, tmp_path_factory):
    """Two exports in one folder, with DME in slices 3 and 4 of the first; and loose files."""
    folder = tmp_path_factory.mktemp("clinic") / "morning"
    well, worst, ill = map(Image.open, (plain["NORMAL"][0], plain["DME"][0], plain["DME"][3]))
    spectralis_export(folder / "exports", [well, well, worst, ill, well], "4711", prefix="a")
    spectralis_export(folder / "exports", [well, well], "4711", eye="L", prefix="b")
    well.save(folder / "1001_OD_1.png")
    well.save(folder / "1002_OS_1.png")
    (folder / "1002_OS_2.png").write_bytes(plain["DME"][0].read_bytes()[:500])
    (folder / "Überweisung.pdf").write_text("%PDF")
    return folder


@pytest.fixture(scope="module")
def site(browser, learned):
    listener = listen(None)
    app = application("serve.html", PredictionPage(learned, None).routes(), "token", LARGEST_UPLOAD)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", ws="none"))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    address, page = f"http://127.0.0.1:{listener.getsockname()[1]}/token/", browser.new_page()
    site = SimpleNamespace(address=address, page=page, faults=[], asked=[])
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: site.faults.append(error))
    page.on(
        "request", lambda sent: sent.url.startswith((address, "data:", "blob:", "file:")) or site.faults.append(sent)
    )
    page.on("dialog", lambda dialog: site.asked.append(dialog.type) or dialog.accept())
    yield site
    page.context.close()
    server.should_exit = True
    thread.join()


@pytest.fixture
def page(site):
    site.page.request.post(f"{site.address}clear")
    site.page.goto(site.address)
    site.page.wait_for_selector("#about p")
    site.asked.clear()
    yield site.page
    assert not site.faults and "alert" not in site.asked


def drop(page, *drops):
    """Each is a folder, or files by name. None waits for the one before."""
    for files in drops:
        if isinstance(files, Path):
            page.set_input_files("#folder", files)
        else:
            page.evaluate(DROP, [[name, b64encode(path.read_bytes()).decode()] for name, path in files.items()])
    page.wait_for_selector("#busy", state="hidden")


def rows(page):
    """Each visible row's name, and the status of what each of its cells holds."""
    return page.eval_on_selector_all(
        "#worklist tbody tr:not([hidden])",
        """(rows) => rows.map((row) => [row.querySelector(".name").textContent, ...[...row.querySelectorAll(".eye")]
            .map((cell) => [...cell.children].map((entry) => entry.dataset.status).join())])""",
    )


def saved(page, what, path):
    with page.expect_download() as saving:
        page.click(f"#save-{what}")
    saving.value.save_as(path)
    return path


def check_the_worklist_and_the_viewer(page):
    everyone = [["4711", "finding", "clear"], ["1002", "", "unsure"], ["1001", "clear", ""]]
    assert rows(page) == everyone
    assert page.locator("#filter button").all_inner_texts()[1:] == ["▲ Finding 1", "? Unsure 1", "○ No finding 2"]
    assert "1002_OS_2.png" in page.inner_text(".entry.unsure") and "Überweisung.pdf" in page.inner_text("#left-out")
    assert "Patients were read from the names of files" in page.inner_text("#answers")
    assert not re.search(r"photograph|octkeras|--\w", page.inner_text("body"))
    page.click("[data-filter=clear]")
    assert rows(page) == everyone[::2]
    page.fill("#search", "2024-03")
    assert rows(page) == everyone[:1]
    page.fill("#search", "")
    page.click("[data-filter='']")

    page.click(".entry.finding button")
    page.wait_for_selector("#scan")
    assert page.inner_text("#slice-number") == "Slice 3 of 5" and "DME" in page.inner_text("#own-answer")
    assert re.search(r"Patient 4711, right eye\s+2024-03-04.*319\sµm.*260\sµm", page.inner_text("#details"), re.DOTALL)
    assert page.eval_on_selector_all("#strip span", "all => all.map(each => each.className)") == [
        "",
        "",
        "full",
        "full",
        "",
    ]
    assert page.is_hidden("#heat")
    page.keyboard.press("h")
    page.wait_for_function("() => !heat.hidden && heat.naturalWidth && localizer.firstElementChild.naturalWidth")
    third = page.get_attribute("#scan", "src")
    page.keyboard.press("End")
    assert page.inner_text("#slice-number") == "Slice 5 of 5" and page.get_attribute("#scan", "src") != third
    assert page.get_attribute("#line", "d") == "M0.2 0.6222L0.8 0.6222"
    page.fill("#slice", "1")
    page.keyboard.press("ArrowRight")
    assert page.get_attribute("#scan", "src") == third
    page.keyboard.press("+")
    assert page.evaluate("layers.style.scale") == "1.4"
    page.keyboard.press("ArrowDown")
    assert page.inner_text("dialog h2") == "Patient 4711, left eye"
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.querySelector('dialog').scrollWidth") <= 360
    page.keyboard.press("Escape")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_viewport_size({"width": 1280, "height": 720})


def test_a_morning_is_a_worklist_when_served_and_when_saved(page, morning, learned, tmp_path):
    drop(page, morning)
    check_the_worklist_and_the_viewer(page)
    table = saved(page, "table", tmp_path / "page.csv")
    assert table.read_bytes().startswith(b"\xef\xbb\xbfimage,")
    found = {row["image"]: row for row in read_csv(table)}
    octkeras.predict(learned, morning, level="eye", out=tmp_path / "out.csv")
    for row in read_csv(tmp_path / "out.csv"):
        assert {column: found[row["image"]][column].replace("morning/", "") for column in row} == row
    assert (
        found["morning/1002_OS_2.png"]["patient"] == "1002" and "morning/Überweisung.pdf" in found and len(found) == 6
    )
    page.goto(saved(page, "page", tmp_path / "saved.html").as_uri())
    assert re.search(rf"Model {learned.path.name} \(\w+\). Answers as of 20\d\d-", page.inner_text("#about"))
    check_the_worklist_and_the_viewer(page)


def test_the_report_shows_each_scan_as_the_table_has_it(page, morning, learned, tmp_path, capsys):
    scans = octkeras.predict(learned, morning, report=tmp_path / "page.html")
    said = capsys.readouterr().err
    assert "(1001_OD_1.png -> 1001)" in said and "photograph" not in said
    page.goto((tmp_path / "page.html").as_uri())
    shown = page.eval_on_selector_all(".entry", "all => all.flatMap(each => JSON.parse(each.dataset.series)[0].slices)")
    assert {each["name"]: each["title"].split(",")[0] for each in shown} == {
        row["image"]: row["predicted"] for row in scans
    }
    assert [row[0] for row in rows(page)] == ["4711", "1002", "1001"]
    octkeras.predict(learned, morning, level="patient", report=tmp_path / "page.html")
    page.reload()
    assert page.locator(".entry").count() == 3
    (tmp_path / "mine.html").write_text("<p>mine")
    with pytest.raises(octkeras.UserError, match="exists"):
        octkeras.predict(learned, morning, report=tmp_path / "mine.html")


def test_drops_add_up_as_if_they_were_one_and_outlast_a_reload(page, site, plain, tmp_path):
    files = {"1001_OD_1.png": plain["NORMAL"][0], "1001_OD_2.png": plain["DME"][0], f"{MARKUP}.png": plain["CNV"][0]}
    drop(page, files)
    at_once, listed = saved(page, "table", tmp_path / "a.csv").read_bytes(), rows(page)
    assert f"{MARKUP}.png" in [row[0] for row in listed]
    page.click("#clear")
    page.wait_for_selector("#worklist", state="detached")
    drop(page, *({name: files[name]} for name in [*reversed(files), "1001_OD_1.png"]))
    assert not site.asked
    page.reload()
    page.wait_for_selector("#worklist")
    assert site.asked == ["beforeunload"] and rows(page) == listed
    assert saved(page, "table", tmp_path / "b.csv").read_bytes() == at_once
    page.reload()
    assert site.asked == ["beforeunload"]


def test_another_file_of_the_same_name_replaces_nothing(page, plain):
    drop(page, {"scan.png": plain["DME"][0]}, {"scan.png": plain["NORMAL"][0]})
    assert rows(page) == [["scan.png", "finding"], ["drop2/scan.png", "clear"]]


def test_people_who_share_a_number_have_a_row_each(page, plain, learned, tmp_path):
    for name, kind in (("Müller", "DME"), ("Meier", "NORMAL")):
        spectralis_export(tmp_path / "both" / name, [Image.open(plain[kind][0])] * 2, "1111", name)
    drop(page, tmp_path / "both")
    assert rows(page) == [["1111", "finding", ""], ["1111", "clear", ""]]
    assert "Another person" in page.inner_text("#worklist")
    table = octkeras.predict(learned, tmp_path / "both", level="eye", report=tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    assert rows(page) == [["1111", "finding", ""], ["1111", "clear", ""]]
    assert all(f"{row['patient']} in tables" in page.inner_text("#worklist") for row in table)


def test_a_namesake_is_another_visit_and_takes_no_other_patient_with_it(page, plain):
    well, ill = plain["NORMAL"][0], plain["DME"][0]
    drop(page, {"1001_OD.png": well, "7_OD.png": well}, {"1001_OD.png": ill, "7_OD.png": well, "7_OS.png": well})
    assert rows(page) == [["1001", "finding", ""], ["1001", "clear", ""], ["7", "clear", "clear"]]


@pytest.mark.parametrize("order", [1, -1])
def test_a_folder_that_comes_alone_and_in_its_parent_counts_once(page, plain, tmp_path, order):
    export = spectralis_export(tmp_path / "all" / "eye", [Image.open(plain["NORMAL"][0])] * 2)
    drop(page, *[export, export.parent][::order])
    assert page.inner_text("#summary") == "1 answer from 2 scans."


def test_undated_folders_of_one_eye_are_pointed_out_and_heat_maps_are_no_scans(page, plain, tmp_path):
    names = ["spring/1001_OD.png", "autumn/1001_OD.png", *(f"maps/{n}_OD_1.png" for n in range(1001, 1011))]
    for name in (*names, "maps/.octkeras-heatmaps"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(plain["NORMAL"][0], tmp_path / name)
    drop(page, tmp_path)
    assert rows(page) == [["1001", "clear", ""]] and "Undated scans from 2 folders" in page.inner_text(".entry")


def test_an_open_eye_follows_a_later_drop_and_says_why_a_slice_has_no_map(page, plain):
    drop(page, {f"1001_OD_{n}.png": plain["NORMAL"][0] for n in range(16)})
    page.click(".entry button")
    page.keyboard.press("End")
    assert "only the marked ones get one" in page.inner_text("#own-heat")
    drop(page, {"1001_OD_extra.png": plain["DME"][0]})
    assert page.locator("#details .called:not(.clear)").count() == 1


def test_a_cleared_list_leaves_nothing_in_memory(page, plain, tmp_path):
    def held():
        gc.collect()
        return sum(type(each) in (View, Picture) for each in gc.get_objects())

    before = held()
    drop(page, spectralis_export(tmp_path / "eye", [Image.open(plain["NORMAL"][0])]))
    saved(page, "table", tmp_path / "a.csv")
    page.click("#clear")
    page.wait_for_selector("#worklist", state="detached")
    assert held() <= before


def test_a_missing_slice_keeps_its_place_and_a_whole_copy_mends_the_eye(page, plain, tmp_path):
    whole = spectralis_export(tmp_path / "whole" / "eye", [Image.open(plain["NORMAL"][0])] * 3)
    (shutil.copytree(whole, tmp_path / "eye") / "19.tif").unlink()
    drop(page, tmp_path / "eye")
    page.click(".entry.unsure button")
    page.click("#strip .cross")
    assert (
        page.inner_text("#slice-number") == "Slice 2 of 3"
        and page.is_hidden("#scan")
        and page.is_visible("#no-picture")
    )
    page.keyboard.press("Escape")
    drop(page, whole)
    assert rows(page) == [["7", "clear", ""]]


@pytest.mark.parametrize("arrives", [False, True])
def test_a_failed_request_shows_on_its_eye_and_can_be_tried_again(page, plain, arrives, tmp_path):
    drop(page, {"1001_OD_1.png": plain["NORMAL"][0]})
    page.evaluate(FAIL_ONCE, arrives)
    drop(page, {"1001_OS_1.png": plain["DME"][0]})
    assert "1001_OS_1.png" in page.inner_text("#trouble")
    assert rows(page) == [["1001", "clear", "finding" if arrives else "failed"]]
    assert len(read_csv(saved(page, "table", tmp_path / "a.csv"))) == 2
    page.click("#retry")
    page.wait_for_selector("#busy", state="hidden")
    assert rows(page) == [["1001", "clear", "finding"]] and page.is_hidden("#trouble")
    assert page.inner_text("#summary").startswith("2 answers from 2 scans")


def test_the_whole_list_is_judged_as_a_group_beside_the_accuracy(learned, plain, tmp_path, monkeypatch):
    strict = replace(dropped.detector_of(learned), group_limit=-1)
    monkeypatch.setattr(dropped, "detector_of", lambda _: strict)
    monkeypatch.setattr("octkeras.inference.predictor.SMALLEST_GROUP", 3)
    scans, warned = dropped.DroppedScans(learned, learned.record.policy), []
    for number, path in enumerate(plain["NORMAL"][:3]):
        (tmp_path / str(number)).mkdir()
        shutil.copy(path, tmp_path / str(number) / f"{number}.png")
        scans.add(tmp_path / str(number))
        warned.append("another device" in scans.answers().as_list({})["about"])
    assert warned == [False, False, True]


def test_a_volume_that_comes_in_two_drops_shows_all_its_slices(page, plain):
    drop(page, *({f"1001_OD_{n}.png": plain["NORMAL"][0] for n in range(start, start + 5)} for start in (1, 6)))
    page.click(".entry button")
    assert page.inner_text("#slice-number").endswith("of 10")


def test_an_eye_that_comes_back_has_its_course_drawn(page, plain, tmp_path):
    visits = {"2024-03-01": plain["NORMAL"][1], "2024-01-01": plain["DME"][0], "2024-01-21": plain["NORMAL"][0]}
    drop(page, *({f"patient 1001_OD_{date}.png": path} for date, path in visits.items()))
    said = ["Changed since 2024-01-01", "First of 3 visits", "No clear change since 2024-01-21"]
    assert sorted(text.strip() for text in page.locator(".trend span").all_inner_texts()) == said
    changed = {row["visit"]: row["changed"] for row in read_csv(saved(page, "table", tmp_path / "a.csv"))}
    assert changed == {"2024-01-01": "", "2024-01-21": "true", "2024-03-01": "false"}
    page.click(".entry:has(.trend b) button")
    first, second, third = (point.bounding_box() for point in page.locator("#details circle").all())
    assert first["y"] + 50 < second["y"] and third["x"] - second["x"] > 1.8 * (second["x"] - first["x"]) > 0

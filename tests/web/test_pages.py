"""Both pages in a real browser, each against its own command."""

import http.client
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from PIL import Image

import octkeras
from octkeras import UserError
from octkeras.support.spreadsheet import read_csv

WITHOUT_KERAS = "import sys; sys.modules.update(keras=None, tensorflow=None, jax=None); "
MARKUP = "<img src=x onerror=alert(1)>"


@contextmanager
def server(*arguments, first="", **options):
    """Yields the printed address. The server is then killed, with no chance to tidy up."""
    script = f"{first}from octkeras.cli.main import main; main()"
    words = [sys.executable, "-c", script, *map(str, arguments), "--no-browser"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


@contextmanager
def opened(browser, address):
    """A page that must load nothing from elsewhere, and raise no error."""
    page, faults = browser.new_context().new_page(), []
    page.set_default_timeout(180_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
    page.on("request", lambda request: request.url.startswith((address, "data:", "blob:")) or faults.append(request))
    page.goto(address)
    yield page
    assert not faults
    page.context.close()


def shown(page, other_than=None):
    """The file name of the scan on the screen."""
    page.wait_for_selector("#scan[data-id]" + (f":not([data-id='{other_than}'])" if other_than else ""))
    return page.text_content("#file")


def press(page, key):
    before = page.get_attribute("#scan", "data-id")
    page.keyboard.press(key)
    return shown(page, before)


def test_label_kill_go_on_and_train(browser, scans, tiny, tmp_path):
    (tmp_path / "flat").mkdir()
    for path in scans.rglob("*.png"):
        shutil.copy(path, tmp_path / "flat")
    classes = sorted(path.name for path in scans.iterdir() if path.is_dir())
    command, given = ["label", "flat", "--classes", *classes, "--backbone", tiny], {}

    def label(page, count):
        for _ in range(count):
            name = shown(page)
            given[f"flat/{name}"] = name.split("-")[0]
            press(page, str(1 + classes.index(name.split("-")[0])))

    def stored():
        return {row["image"]: row["label"] for row in read_csv(tmp_path / "labels.csv") if row["label"]}

    # Without Keras the model fails, and labelling must go on.
    with server(*command, first=WITHOUT_KERAS, cwd=tmp_path) as address, opened(browser, address) as page:
        label(page, 30)
        page.wait_for_selector("#fault")
    assert stored() == given and len(given) == 30

    with server(*command, cwd=tmp_path) as address, opened(browser, address) as page:
        name = shown(page)
        assert page.text_content("#count") == "30 of 64 scans labelled" and f"flat/{name}" not in given
        page.click("#edit-names")
        page.fill("#new-name", MARKUP)
        page.keyboard.press("Enter")
        page.wait_for_selector("#names button:nth-child(5)")
        page.click("text=Done")
        assert page.text_content("#names button:nth-child(5) span") == MARKUP
        for key in ("5", "0", "Space"):
            assert press(page, key) != name
            assert press(page, "Backspace") == name
        page.reload()
        assert shown(page) == name
        with opened(browser, address) as second:
            assert shown(second) == name
            label(page, 1)
            press(second, "5")
            assert "another tab" in second.wait_for_selector("#error").text_content()
        page.wait_for_selector("#curve[points]", state="attached")
        label(page, 9)
        assert stored() == given
        with page.context.expect_page(timeout=180_000) as report:
            page.click("#train")
        assert "8 test scans" in report.value.text_content("h1")
        assert page.text_content("#reported").split("The report has ")[1].split()[0] in report.value.text_content(
            "body"
        )


@pytest.fixture(scope="module")
def served(learned, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("uploads")
    first = f"{WITHOUT_KERAS}import tempfile; tempfile.tempdir = {str(temporary)!r}; "
    with server("serve", learned.path, first=first) as address:
        yield address, temporary


def test_serve_answers_for_a_dropped_scan_and_names_a_damaged_file(browser, served, learned, many_scans):
    address, temporary = served
    scan = next((many_scans / "CNV").iterdir())
    [expected] = octkeras.predict(learned, scan)
    with opened(browser, address) as page:
        page.wait_for_selector("#model:has-text('synthetic')")
        dropped = page.evaluate_handle(
            """(files) => {
                const dropped = new DataTransfer();
                for (const [name, bytes] of files) dropped.items.add(new File([new Uint8Array(bytes)], name));
                return dropped;
            }""",
            [[f"{MARKUP}.png", list(scan.read_bytes())], ["cut.png", list(scan.read_bytes()[:500])]],
        )
        page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
        assert page.text_content(".called b") == expected["predicted"]
        assert page.text_content(".answer h3") == f"{MARKUP}.png"
        assert page.eval_on_selector_all(".answer img", "all => all.map(each => each.alt)") == ["The scan", "Heat map"]
        assert "cut.png" in page.text_content("#left-out") and str(temporary) not in page.content()
        with page.expect_download() as saving:
            page.click("#save-table")
        [row] = read_csv(Path(saving.value.path()))
        assert float(row["confidence"]) == pytest.approx(expected["confidence"], abs=1e-5)
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not list(temporary.iterdir())


def test_a_drop_during_reading_waits_and_gets_its_own_answer(browser, served, many_scans):
    scans = [[f"{name}.png", list(next((many_scans / name).iterdir()).read_bytes())] for name in ("CNV", "NORMAL")]
    with opened(browser, served[0]) as page:
        page.wait_for_selector("#model:has-text('synthetic')")
        page.evaluate(
            """(files) => files.forEach(([name, bytes]) => {
                const dataTransfer = new DataTransfer();
                dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
                document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
            })""",
            [*scans, ["letter.pdf", [37]]],
        )
        with page.expect_download() as saving:
            page.click("#save-table")
        names = [name for name, _ in scans]
        assert [row["image"] for row in read_csv(Path(saving.value.path()))] == names
        assert page.locator("section h3").all_text_contents() == names
        assert "letter.pdf" in page.text_content("section:last-child #left-out")
        with page.expect_download() as saving:
            page.click("#save-page")
        assert Path(saving.value.path()).read_text(encoding="utf-8").count("<article") == 2


def test_the_server_wants_its_token_its_host_and_a_bounded_upload(served):
    address, temporary = urlsplit(served[0]), served[1]

    def status(method, path, body=None, **headers):
        connection = http.client.HTTPConnection(address.netloc)
        connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
        return connection.getresponse().status

    assert address.hostname == "127.0.0.1" and status("GET", address.path) == 200
    assert status("GET", "/") == status("GET", "/other/about") == 403
    assert status("GET", address.path, Host="other.invalid") == 400
    assert status("POST", f"{address.path}predict", Content_Length=str(3 * 10**9)) == 413
    assert status("POST", f"{address.path}predict", Transfer_Encoding="chunked") == 411
    for name in ("../outside.png", str(temporary / "outside.png")):
        body = f'--x\r\nContent-Disposition: form-data; name="files"; filename="{name}"\r\n\r\nscan\r\n--x--\r\n'
        assert status("POST", f"{address.path}predict", body, Content_Type="multipart/form-data; boundary=x") == 400
    assert not list(temporary.iterdir())


def test_the_offline_page_has_one_answer_for_each_eye(browser, learned, many_scans, tmp_path):
    for eye, name in (("OD", "CNV"), ("OS", "NORMAL")):
        slices = [Image.open(path) for path in sorted((many_scans / name).iterdir())[:3]]
        (tmp_path / "scans").mkdir(exist_ok=True)
        slices[0].save(tmp_path / "scans" / f"patient 7 {eye}.tif", save_all=True, append_images=slices[1:])
    eyes = octkeras.predict(learned, tmp_path / "scans", level="eye", report=tmp_path / "page.html")
    assert len(octkeras.predict(learned, tmp_path / "scans", report=tmp_path / "page.html")) == 6
    with opened(browser, (tmp_path / "page.html").as_uri()) as page:
        assert page.locator("h3").all_text_contents() == ["Patient 7, right eye", "Patient 7, left eye"]
        assert page.locator(".called b").all_text_contents() == [row["predicted"] for row in eyes]
        assert page.evaluate("[...document.images].filter(each => each.naturalWidth).length") == 4
    (tmp_path / "mine.html").write_text("<p>mine")
    with pytest.raises(UserError, match="exists"):
        octkeras.predict(learned, tmp_path / "scans", report=tmp_path / "mine.html")

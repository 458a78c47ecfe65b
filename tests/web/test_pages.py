"""Both pages in a real browser, each against its own command."""

import http.client
import shutil
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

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

    def label_with_no_wait(page, count):
        """By the page's requests, since it takes a key only after the time that a person needs."""
        scan = page.request.get(f"{page.url}next").json()["scan"]
        for _ in range(count):
            name = scan["slices"][0]["name"]
            given[f"flat/{name}"] = name.split("-")[0]
            answer = {"versions": {scan["id"]: 0}, "labels": [given[f"flat/{name}"]]}
            scan = page.request.post(f"{page.url}answer", data=answer).json()["scan"]
        page.reload()

    def stored():
        return {row["image"]: row["label"] for row in read_csv(tmp_path / "labels.csv") if row["label"]}

    # Without Keras the model fails, and labelling must go on.
    with server(*command, first=WITHOUT_KERAS, cwd=tmp_path) as address, opened(browser, address) as page:
        label_with_no_wait(page, 28)
        page.wait_for_selector("#fault")
        label(page, 2)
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
        label_with_no_wait(page, 9)
        shown(page)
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


def test_serve_answers_without_keras_and_keeps_no_file(browser, served, many_scans):
    address, temporary = served
    scan = next((many_scans / "CNV").iterdir()).read_bytes()
    files = {"whole.png": scan, "cut.png": scan[:500]}
    with opened(browser, address) as page:
        page.wait_for_selector("#about:has-text('synthetic')")
        page.set_input_files(
            "#files", [{"name": name, "mimeType": "image/png", "buffer": files[name]} for name in files]
        )
        assert "cut.png" in page.text_content(".entry.failed") and str(temporary) not in page.content()
        assert '"explained"' in page.get_attribute(".entry:not(.failed)", "data-series")
    assert not list(temporary.iterdir())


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

"""The labelling page in a real browser: no press may give, drop or take back another label than the user meant."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
import uvicorn
from made_up_pool import NAMES, give, session_at, truth, write_pool
from PIL import Image

from octkeras.labelling.background import Background
from octkeras.support.spreadsheet import read_csv
from octkeras.web.labelling_page import LARGEST_REQUEST, LabellingPage
from octkeras.web.server import application, listen

# The second press comes in the moment that the next scan is on the screen.
TWICE = """(press) => new Promise((done) => {
    const scan = document.getElementById("scan");
    const go = () => press.startsWith("#") ? document.querySelector(press).click()
        : document.body.dispatchEvent(new KeyboardEvent("keydown", { key: press, bubbles: true }));
    const seen = new MutationObserver(() => scan.hidden || (seen.disconnect(), setTimeout(() => done(go()))));
    seen.observe(scan, { attributeFilter: ["hidden"] });
    go();
})"""
# The next POST fails, before or after the server has acted. Playwright's own routes can take hold too late.
FAIL_ONCE = """(arrives) => {
    const real = window.fetch;
    window.fetch = async (address, options) => {
        if (options?.method !== "POST") return real(address, options);
        window.fetch = real;
        if (arrives) await real(address, options);
        throw new TypeError("Failed to fetch");
    };
}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_pool(tmp_path_factory.mktemp("pool") / "scans", 60)


@pytest.fixture(scope="module")
def site(browser):
    """One server and two tabs. Each test puts its own `app` behind the server."""
    listener, context = listen(None), browser.new_context()
    site = SimpleNamespace(address=f"http://127.0.0.1:{listener.getsockname()[1]}/token/", faults=[])
    site.tabs = [context.new_page(), context.new_page()]
    context.set_default_timeout(30_000)
    context.on("weberror", site.faults.append)

    async def app(scope, receive, send):
        await site.app(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", ws="none"))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    yield site
    context.close()
    server.should_exit = True
    thread.join()


@pytest.fixture
def open_tab(site):
    def open_tab(session, number=0):
        routes = LabellingPage(session, Background(session, None)).routes()
        site.app = application("label.html", routes, "token", LARGEST_REQUEST)
        site.tabs[number].goto(site.address)
        shown(site.tabs[number])
        return site.tabs[number]

    yield open_tab
    assert not site.faults


@pytest.fixture
def session(folder, tmp_path):
    return session_at(folder, tmp_path / "labels.csv")


def shown(page, other_than=None):
    """The number of the scan on the screen, once it can be answered."""
    page.wait_for_function("(old) => ![undefined, old].includes(scan.dataset.id)", arg=str(other_than), polling=20)
    return int(page.get_attribute("#scan", "data-id"))


def press(page, key):
    before = shown(page)
    page.keyboard.press(key)
    return shown(page, before)


def says(page, text):
    page.wait_for_selector(f"aside p:has-text('{text}')")


def stored(session):
    return [row["label"] for row in read_csv(session.table.path)]


def with_wrong_labels(session):
    """Label all but ten scans, three of them wrongly, and return the labels."""
    scans = [give(session, truth(session.current())) for _ in range(50)]
    for scan in [scan for scan in scans if truth(scan) == ("well",) and not session.table.is_test(scan)][:3]:
        give(session, ["=sick"], scan)
    session.refit()
    return stored(session)


def test_a_double_press_never_reaches_the_next_scan(open_tab, session):
    page = open_tab(session)
    for press_, expected in (("1", 1), ("#names button", 2), ("0", 3), (" ", 3)):
        before = shown(page)
        page.evaluate(TWICE, press_)
        shown(page, before)
        assert len(stored(session)) == expected
        says(page, "was not counted")
    assert press(page, "Backspace") == before


def test_a_held_or_doubled_enter_saves_no_findings_for_unseen_scans(open_tab, folder, tmp_path):
    session = session_at(folder, tmp_path / "labels.csv", (), ("fluid", "drusen"))
    page = open_tab(session)
    first = shown(page)
    page.focus("#save")
    page.keyboard.down("Enter")
    second = shown(page, first)
    page.keyboard.down("Enter")  # as the keyboard repeats it
    page.keyboard.up("Enter")
    page.fill("#new-name", "hole")
    page.evaluate("""() => {
        const enter = (target) => target.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
        enter(document.getElementById("new-name"));
        enter(document.body);
        document.activeElement.blur();
    }""")
    press(page, "0")
    assert list(session.table.rows) == [first, second] and session.table.rows[second]["note"] == "cannot grade"


def test_a_key_on_a_neighbouring_slice_answers_for_the_slice_that_the_banner_names(open_tab, tmp_path):
    (tmp_path / "scans").mkdir()
    slices = list(map(Image.fromarray, np.random.default_rng(0).integers(256, size=(5, 96, 96), dtype=np.uint8)))
    slices[0].save(tmp_path / "scans" / "eye.tif", save_all=True, append_images=slices[1:])
    session = session_at(tmp_path / "scans", tmp_path / "labels.csv")
    page = open_tab(session)
    own = shown(page)
    page.keyboard.press("ArrowLeft" if own else "ArrowRight")
    assert page.text_content("#neighbour").endswith(f"for slice {own + 1}.")
    press(page, "3")
    assert [(row["image"], row["label"]) for row in read_csv(session.table.path)] == [(f"scans/eye.tif#{own}", "well")]
    says(page, f"Saved slice {own + 1} as well")


def test_undo_after_a_skip_in_review_takes_back_the_skip(open_tab, session):
    before = with_wrong_labels(session)
    page = open_tab(session)
    new = shown(page)
    page.click("#doubtful")
    first = shown(page, new)
    second = press(page, "3")
    mended, third = stored(session), press(page, "Space")
    assert press(page, "Backspace") == second and stored(session) == mended != before
    assert press(page, "Backspace") == first and stored(session) == before
    assert [press(page, "Space"), press(page, "Space")] == [second, third]


def test_undo_takes_back_its_own_tabs_action_and_no_other(open_tab, session):
    one, two = open_tab(session), open_tab(session, 1)
    first = shown(one)
    press(one, "1")
    press(two, "Space")  # of the scan that the first tab has just answered
    assert press(one, "Backspace") == first and stored(session) == [""]

    second = press(one, "2")
    assert shown(two) == second
    press(two, "3")
    press(one, "1")
    says(one, "Not saved")
    one.keyboard.press("Backspace")
    says(one, "Nothing was taken back")
    assert stored(session) == ["rare", "well"]


def test_undo_after_a_failed_request_takes_back_the_last_answer(open_tab, session):
    page = open_tab(session)
    second = press(page, "1")
    press(page, "2")
    page.evaluate(FAIL_ONCE, False)
    page.keyboard.press("Backspace")
    says(page, "does not answer")
    assert press(page, "Backspace") == second and stored(session) == [NAMES[0], ""]


def test_an_answer_whose_reply_is_lost_can_be_undone_or_given_again(open_tab, session):
    def lose_the_reply(key):
        page.evaluate(FAIL_ONCE, True)
        page.keyboard.press(key)
        says(page, "Not saved")

    page = open_tab(session)
    second = press(page, "1")
    lose_the_reply("2")
    page.keyboard.press("Backspace")
    says(page, "Taken back")
    assert shown(page) == second and stored(session) == [NAMES[0], ""]
    lose_the_reply("2")
    press(page, "3")
    assert stored(session) == [NAMES[0], "well"] and page.is_hidden("#error")
    assert press(page, "Backspace") == second and stored(session) == [NAMES[0], ""]


def test_the_page_says_how_many_labels_a_model_has_checked(open_tab, session):
    scans = [give(session, truth(scan), scan) for scan in range(2, 40)]
    taught = [scan for scan in scans if not session.table.is_test(scan)]
    page = open_tab(session)
    page.click("#doubtful")
    says(page, "No model has looked")
    session.features.ready[taught[:3]] = False
    session.refit()
    page.click("#doubtful")
    says(page, f"none of the {len(taught) - 3} training labels that it has checked. It has not looked at the other 3")

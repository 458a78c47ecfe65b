"""The labelling page in a real browser: no press may give, drop or take back another label than the user meant."""

import json
import threading
from types import SimpleNamespace

import pytest
import uvicorn
from made_up_pool import NAMES, at, give, session_at, truth, write_eyes, write_pool
from starlette.responses import Response

from octkeras.labelling.background import Background
from octkeras.support.spreadsheet import read_csv
from octkeras.web.labelling_page import LARGEST_REQUEST, LabellingPage
from octkeras.web.server import STATIC, application, listen

NOTE = "=<b>a cyst?</b>"
WITH_NO_WAIT = (STATIC / "question.js").read_text("utf-8").replace("REACTION_TIME = 300", "REACTION_TIME = 0")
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
    listener = listen(None)
    site = SimpleNamespace(address=f"http://127.0.0.1:{listener.getsockname()[1]}/token/", faults=[])
    # Each has its own window. Behind another, a tab is drawn once a second, and a click waits for two frames.
    site.tabs = [browser.new_page(viewport={"width": 1366, "height": 650}) for _ in range(2)]
    for tab in site.tabs:
        tab.on("pageerror", lambda error: site.faults.append(error))

    async def app(scope, receive, send):
        is_replaced = scope["path"].endswith("question.js") and not site.waits
        await (Response(WITH_NO_WAIT, media_type="text/javascript") if is_replaced else site.app)(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", ws="none"))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    yield site
    for tab in site.tabs:
        tab.close()
    server.should_exit = True
    thread.join()


@pytest.fixture
def open_tab(site):
    def open_tab(session, number=0, waits=False):
        """Unless it `waits` as for a person, the page takes a key as soon as the scan is on the screen."""
        site.waits = waits
        if not number:
            site.background = Background(session, None)
            site.app = application(
                "label.html", LabellingPage(session, site.background).routes(), "token", LARGEST_REQUEST
            )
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
    number = "(old) => scan.dataset.id !== old && scan.dataset.id"
    return int(page.wait_for_function(number, arg=str(other_than), polling=20).json_value())


def press(page, key):
    before = shown(page)
    page.keyboard.press(key)
    return shown(page, before)


def says(page, text):
    """Playwright's own waiting looks ever more rarely."""
    visible = "[...document.querySelectorAll('p')].filter((p) => p.checkVisibility())"
    found = f"(text) => {visible}.some((p) => p.textContent.includes(text))"
    page.wait_for_function(found, arg=text, polling=20)


def stored(session):
    return [row["label"] for row in read_csv(session.table.path)]


def with_wrong_labels(session):
    """Label all but ten scans, three of them wrongly, and return the labels."""
    scans = [give(session, truth(at(session).current())) for _ in range(50)]
    for scan in [scan for scan in scans if truth(scan) == ("well",) and not session.table.is_test(scan)][:3]:
        give(session, ["=sick"], scan)
    session.refit()
    return stored(session)


def test_a_double_press_never_reaches_the_next_scan(open_tab, session):
    page = open_tab(session, waits=True)
    for press_, expected in (("1", 1), ("#names button", 2), ("0", 3), (" ", 3)):
        before = shown(page)
        page.evaluate(TWICE, press_)
        shown(page, before)
        assert len(stored(session)) == expected
        says(page, "was not counted")
    assert press(page, "Backspace") == before


def test_a_held_or_doubled_enter_saves_no_findings_for_unseen_scans(open_tab, folder, tmp_path):
    session = session_at(folder, tmp_path / "labels.csv", (), ("fluid", "drusen"))
    page = open_tab(session, waits=True)
    first = shown(page)
    page.focus("#save")
    page.keyboard.down("Enter")
    second = shown(page, first)
    page.keyboard.down("Enter")  # as the keyboard repeats it
    page.keyboard.up("Enter")
    page.evaluate("""() => {
        const enter = (target) => target.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
        enter(document.getElementById("note"));
        enter(document.body);
        document.activeElement.blur();
    }""")
    press(page, "0")
    assert list(session.table.rows) == [first, second] and session.table.rows[second]["note"] == "cannot grade"


def test_a_neighbour_a_range_and_the_whole_eye_are_labelled_by_their_numbers(open_tab, tmp_path):
    def labels():
        return {int(row["slice_number"]): row["label"] for row in read_csv(session.table.path) if row["label"]}

    def turn(*keys):
        for key in keys:
            page.keyboard.press(key)
        page.wait_for_function("() => scan.complete")

    def save(key, text):
        page.keyboard.press(key)
        says(page, text)
        return shown(page)

    session = session_at(write_eyes(tmp_path / "scans", 1), tmp_path / "labels.csv")
    session.put({3: session.row(3)})
    page = open_tab(session)
    turn("ArrowRight")
    assert page.text_content("#question") == "What does slice 5 show?" and page.text_content("#eye") == "right eye"
    assert save("2", "Saved slice 5 as rare. Now answer for the slice that was asked about") == 3
    assert labels() == {5: "rare"} and read_csv(session.table.path)[1]["image"].endswith(".tif#4")

    page.click("text=Whole eye")
    says(page, "replaces your answers for 1 slice")
    page.keyboard.press("3")
    says(page, "No scan is left")
    page.click("#to-gallery")
    page.click(".card:has-text('slices 1 to 7')")
    shown(page)
    page.click("text=This slice")
    turn("Home", "ArrowRight", "Shift+ArrowRight", "Shift+ArrowRight")
    page.keyboard.press("1")
    page.wait_for_selector(".card:has-text('slices 2 to 4')")
    assert labels() == {number: NAMES[0] if number in (2, 3, 4) else "well" for number in range(1, 8)}
    page.keyboard.press("Backspace")
    says(page, "Taken back")
    assert set(labels().values()) == {"well"}


def test_the_gallery_mends_an_old_answer_after_a_reload_and_a_failed_request(open_tab, session):
    scans = [give(session, ["well"]) for _ in range(20)]
    page = open_tab(session)
    skipped = shown(page)
    press(page, "Space")
    page.reload()
    shown(page)
    page.click("#to-gallery")
    page.select_option("#filter", "Skipped (1)")
    page.click(".card")
    assert shown(page) == skipped
    page.keyboard.press("2")
    says(page, "No scan fits this filter")
    page.select_option("#filter", "well (20)")
    page.click(f".card[data-id='{scans[0]}']")
    shown(page)
    page.keyboard.press("?")
    page.fill("#note", NOTE)
    page.keyboard.press("Enter")
    page.evaluate(FAIL_ONCE, False)
    page.keyboard.press("1")
    says(page, "Not saved")
    assert stored(session) == ["well"] * 20 + ["rare"]
    for name in ("#error", "#train", "#doubtful"):
        box = page.locator(name).bounding_box()
        assert 0 <= box["y"] < box["y"] + box["height"] <= 650
    page.keyboard.press("1")
    page.wait_for_selector("#filter:has-text('well (19)'):visible")
    page.select_option("#filter", "Unsure (1)")
    says(page, NOTE)
    row = read_csv(session.table.path)[0]
    assert stored(session) == [NAMES[0], *["well"] * 19, "rare"] and (row["note"], row["marked_unsure"]) == (
        NOTE,
        "yes",
    )


def test_a_second_grader_is_blind_and_the_disagreement_is_settled(open_tab, site, session):
    scans = [give(session, truth(scan), scan, note="a secret") for scan in (0, 2, 4, 6, 8)]
    session.refit()
    first, page = open_tab(session), open_tab(session, 1)
    page.click("#change-grader")
    page.fill("#grader-name", "Bo")
    page.keyboard.press("Enter")
    says(page, "5 scans to go")

    def sent():
        addresses = ["state", "gallery", "doubtful", "report", *(f"scans/{scan}" for scan in scans)]
        replies = [page.request.get(f"{site.address}{address}?grader=Bo").text() for address in addresses]
        state = json.loads(replies[0])
        assert "secret" not in str(replies) and not state["agreement"] and "error" in replies[2]
        return [name["count"] for name in state["names"]], [
            json.loads(own)["slices"][0]["labels"] for own in replies[4:]
        ]

    assert sent() == ([0, 0, 0], [[]] * 5)
    press(first, "3")  # both grade at once
    wrong = shown(page)
    page.evaluate(FAIL_ONCE, True)
    page.keyboard.press("0")
    says(page, "Not saved")
    page.reload()
    assert shown(page) != wrong and page.text_content("#grader") == "Bo"
    page.click("#train")
    says(page, "5 scans to grade blind")
    page.click("#confirm >> text=Cancel")
    for _ in range(5):
        sent()
        press(page, str(1 + NAMES.index(session.table.labels_of(shown(page))[0])))
        assert "model" not in page.text_content("#last")
    for tab in (first, page):
        says(tab, "Bo and Dr Ö agree on 5 of 6 scans. Kappa: 0.7")

    page.click("#to-compare")
    says(page, "a secret")
    page.click("#settle-all")
    assert shown(page) == wrong and "Bo: cannot grade" in page.text_content("#opinions")
    page.keyboard.press("2")
    page.wait_for_selector(".card:has-text('Settled: rare')")
    says(page, "agree on 5 of 6 scans")
    row = session.table.rows[wrong]
    assert (row["label"], row["grader1_label"], row["grader2_note"]) == ("rare", truth(wrong)[0], "cannot grade")
    first.click("#to-gallery")
    says(first, "Settled as rare")
    page.keyboard.press("Backspace")
    says(page, "Taken back")
    assert session.table.labels_of(wrong) == truth(wrong) and not site.background.training


def test_findings_are_renamed_and_removed_and_train_warns_of_a_regrade(open_tab, site, folder, tmp_path):
    session = session_at(folder, tmp_path / "labels.csv", (), ("fluid", "drusen"))
    scans = [give(session, ["fluid"], scan) for scan in (0, 2, 4)]
    page = open_tab(session)
    page.click("#edit-names")
    page.fill("#new-name", "hole")
    page.keyboard.press("Enter")
    page.wait_for_selector("#name-list form:nth-child(3)")
    page.fill("#name-list input", NOTE)
    page.press("#name-list input", "Enter")
    says(page, "in every answer")
    page.click("#name-list form:nth-child(2) >> text=Remove")
    page.click("#confirmed")
    says(page, "Removed “drusen”")
    page.click("text=Done")
    assert page.locator("#names span").all_text_contents() == [NOTE, "hole"]
    stale = {"versions": {0: 0}, "labels": [], "among": ["fluid", "drusen"]}
    assert "have changed" in page.request.post(f"{site.address}answer", data=stale).text()
    page.keyboard.press("2")
    assert press(page, "Enter") == scans[0]
    press(page, "Enter")
    assert session.table.labels_of(0) == (NOTE,)
    page.click("#train")
    says(page, "leave out 2 scans")
    assert not site.background.training


def test_a_finding_that_another_tab_renames_is_not_saved_as_absent(open_tab, folder, tmp_path):
    session = session_at(folder, tmp_path / "labels.csv", (), ("fluid", "drusen"))
    give(session, ["fluid"], 0)
    session.rename("", "hole")
    page = open_tab(session)
    session.rename("fluid", "oedema")
    page.wait_for_selector("#names:has-text('oedema')")
    page.keyboard.press("Enter")
    says(page, "Not saved. The findings have changed in another tab")
    press(page, "Enter")
    assert session.table.labels_of(0) == ("oedema",)


def test_a_scan_that_is_deleted_meanwhile_gets_no_label_and_can_be_skipped(open_tab, tmp_path):
    session = session_at(write_pool(tmp_path / "scans", 4), tmp_path / "labels.csv")
    page = open_tab(session)
    gone = shown(page)
    session.pool.image(gone).path.unlink()
    page.reload()
    says(page, "may have been deleted")
    page.keyboard.press("1")
    page.keyboard.press("Space")
    assert shown(page) != gone and not session.table.rows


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

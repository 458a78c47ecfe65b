"""How quick the page of answers is with 20 whole exports: python -m experiments.benchmarks.worklist RUN EXPORTS

EXPORTS holds folders of Heidelberg XML exports. They are copied in turn, each with a new patient id and its pictures
shifted a little, until there are 20. Chromium must be on PATH.
"""

import re
import shutil
import statistics
import subprocess
import sys
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import cv2
import numpy as np
from playwright.sync_api import sync_playwright

EXPORTS = 20
# In the page, so that the time does not include how Playwright hands over the files.
WATCH_THE_DROP = """() => {
    document.addEventListener("change", () => (window.dropped = performance.now()), true);
    new MutationObserver(() => document.querySelector(".entry") && (window.firstRow ??= performance.now()))
        .observe(document.getElementById("answers"), { childList: true });
}"""
# From a key to the next slice, decoded and in a frame.
TIME_THE_STEPS = """async () => {
    const press = async (key) => {
        const started = performance.now();
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
        await document.getElementById("scan").decode();
        await new Promise(requestAnimationFrame);
        return performance.now() - started;
    };
    await press("Home");
    const times = [];
    while (times.length < document.getElementById("slice").max) times.push(await press("ArrowRight"));
    return times;
}"""


def write_exports(originals, folder):
    for number, original in zip(range(EXPORTS), cycle(originals)):
        (copy := folder / f"export {number:02}").mkdir(parents=True)
        for path in original.iterdir():
            if path.suffix == ".xml":
                renumbered = re.sub(rb"<ID>\d+", b"<ID>%d" % (5000 + number), path.read_bytes(), count=1)
                (copy / path.name).write_bytes(renumbered)
            else:
                cv2.imwrite(str(copy / path.name), np.roll(cv2.imread(str(path)), number, axis=0))


def steps_in(page):
    page.click(".entry button")
    page.check("#show-heat")
    times = page.evaluate(TIME_THE_STEPS)
    page.keyboard.press("Escape")
    return f"a step between slices takes {statistics.median(times):.0f} ms (median), {max(times):.0f} ms at most"


def measure(page, address, folder):
    page.goto(address)
    page.wait_for_selector("#about p")
    page.evaluate(WATCH_THE_DROP)
    page.set_input_files("#folder", folder / "morning")
    page.wait_for_selector(".entry")
    page.wait_for_selector("#busy", state="hidden")
    first, last = page.evaluate("[firstRow - dropped, performance.now() - dropped]")
    print(f"the first row shows after {first / 1000:.1f} s, and all after {last / 1000:.1f} s")
    print(f"{page.text_content('#summary')} Served: {steps_in(page)}")
    started = perf_counter()
    with page.expect_download() as saving:
        page.click("#save-page")
    saving.value.save_as(saved := folder / "answers.html")
    print(f"the saved page has {saved.stat().st_size / 1e6:.1f} MB, and took {perf_counter() - started:.1f} s")
    page.goto(saved.as_uri())
    print(f"saved: {steps_in(page)}")


if __name__ == "__main__":
    run, exports = sys.argv[1:]
    words = [sys.executable, "-m", "octkeras", "serve", run, "--no-browser"]
    with TemporaryDirectory() as scratch, sync_playwright() as playwright:
        write_exports(sorted(Path(exports).iterdir()), Path(scratch) / "morning")
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.set_default_timeout(600_000)
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
            try:
                measure(tab, server.stdout.readline().strip(), Path(scratch))
            finally:
                server.kill()

"""How quick the labelling page is: python -m experiments.benchmarks.labelling_page DATA [SCANS]

The pool is DATA's scans, each shifted a little to make SCANS files: 10,000, or at least 600. Chromium must be on PATH.
Cold: `octkeras label` with an empty cache, until the first scan is on the screen, and then 30 labels during the pass.
Warm: the backbone is too slow to run on all the files here, so each has the features of its original, with noise.
"""

import shutil
import statistics
import subprocess
import sys
import threading
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import cv2
import numpy as np
import uvicorn
from playwright.sync_api import sync_playwright

from octkeras.data.formats.images import read_image
from octkeras.data.readers.read import read_dataset
from octkeras.labelling.background import Background
from octkeras.labelling.features import Features, recipe_for
from octkeras.labelling.grader import Grader
from octkeras.labelling.label_table import Response
from octkeras.labelling.pool import Pool, read_pool
from octkeras.labelling.session import LabellingSession
from octkeras.labelling.table_kinds import ClassTable
from octkeras.support.cache import made_cache_folder
from octkeras.web.labelling_page import LARGEST_REQUEST, LabellingPage
from octkeras.web.server import application, listen

SCANS = int(sys.argv[2]) if sys.argv[2:] else 10_000
# In the page: from a key to the next scan, decoded and shown.
TIME_A_KEY = """(key) => new Promise((done) => {
    const scan = document.getElementById("scan"), started = performance.now();
    const seen = new MutationObserver(() => !scan.hidden && (seen.disconnect(), done(performance.now() - started)));
    seen.observe(scan, { attributeFilter: ["hidden"] });
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
})"""


def write_pool(dataset, folder):
    """File n is a copy of scan n % len(DATA), rolled so far that it counts as another scan."""
    folder.mkdir()
    for original, case in enumerate(dataset.cases):
        pixels = read_image(case.images["oct"])
        for number in range(original, SCANS, len(dataset.cases)):
            rolled = np.roll(pixels, 13 * (number // len(dataset.cases)), axis=1)
            cv2.imwrite(str(folder / f"{number:05}.jpg"), rolled, [cv2.IMWRITE_JPEG_QUALITY, 80])


def truth(dataset, number):
    return dataset.cases[number % len(dataset.cases)].labels


def label_in(page, dataset, count=30):
    times = []
    for _ in range(count):
        number = int(page.get_attribute("#scan", "data-id"))
        times.append(page.evaluate(TIME_A_KEY, str(1 + dataset.classes.index(truth(dataset, number)[0]))))
        sleep(0.5)  # a quick reader
    return f"the next scan shows after {statistics.median(times):.0f} ms (median), {max(times):.0f} ms at most"


def cold(page, dataset, folder):
    words = ["label", "pool", "--classes", *dataset.classes, "--cache-dir", "cache", "--no-browser"]
    started = perf_counter()
    with subprocess.Popen([sys.executable, "-m", "octkeras", *words], cwd=folder, stdout=subprocess.PIPE) as server:
        try:
            page.goto(server.stdout.readline().decode().strip())
            page.wait_for_selector("#scan[data-id]")
            print(f"cold: the first scan shows after {perf_counter() - started:.1f} s; {label_in(page, dataset)}")
        finally:
            server.kill()


def warm(page, dataset, folder):
    originals = Pool(dataset.cases)
    real = Features(originals, recipe_for(originals, None), made_cache_folder())
    sum(real.fill())
    pool, random = read_pool(folder / "pool"), np.random.default_rng(0)
    features = Features(pool, recipe_for(pool, None), made_cache_folder())
    features.values = real.values[np.arange(SCANS) % len(originals)]
    features.values += 0.3 * real.values.std(axis=0) * random.standard_normal(features.values.shape, np.float32)
    features.ready[:] = True
    features.fill = lambda: iter(())
    session = LabellingSession(features, ClassTable(folder / "warm.csv", pool, dataset.task), "benchmark", 0)
    grader = Grader(session, session.grader)

    def answer():
        scan = grader.current()
        grader.answer({scan: 0}, Response(truth(dataset, scan)), str(scan))

    for size in (100, 500):
        while len(session.table.rows) < size:
            answer()
        session.refit()  # the first also imports, and finds the scaling
        for _ in range(10):
            answer()
        started = perf_counter()
        session.refit()
        print(f"warm, {size} labels: a refit and the choice of the next scans take {perf_counter() - started:.2f} s")
    background, listener = Background(session, None), listen(None)
    app = application("label.html", LabellingPage(session, background).routes(), "benchmark", LARGEST_REQUEST)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    threading.Thread(target=server.run, args=[[listener]], daemon=True).start()
    background.start()
    page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/benchmark/")
    page.wait_for_selector("#scan[data-id]")
    print(f"warm, 500 labels: {label_in(page, dataset)}")
    background.stop()


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    data = read_dataset(Path(sys.argv[1]))
    with TemporaryDirectory() as scratch, sync_playwright() as playwright:
        write_pool(data, Path(scratch) / "pool")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        cold(browser.new_page(), data, Path(scratch))
        warm(browser.new_page(), data, Path(scratch))

"""The commands of the guides run as they are printed, on phantoms under the names that the guides use."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
from helpers import PROJECT
from phantom_clinic import write_clinic
from PIL import Image

import octkeras
from octkeras.cli.main import main
from octkeras.data.phantoms.data_sets import phantom_scans, write_phantoms
from octkeras.support.spreadsheet import read_csv, write_csv

GUIDES = PROJECT / "docs" / "guides"
FIRST = GUIDES / "first-model.md"  # the others start from its run
CLINIC = GUIDES / "clinic-spreadsheet.md"
IN_PYTHON = GUIDES / "your-own-model.md"
SIZE = (128, 192)
ELSEWHERE = {"CNV": "AMD", "DRUSEN": "AMD", "DME": "DME", "NORMAL": "NORMAL"}
GRADES = {"NORMAL": "0", "DRUSEN": "0", "DME": "NPDR", "CNV": "PDR"}


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_graded(folder):
    """Laid out like the download of OCT and Eye Fundus."""
    eyes = list(phantom_scans("paired", patients=28, scans=1, seed=1, size=SIZE))
    for table, letter, pixels in (("OCT", "o", "pixels"), ("EYE FUNDUS", "f", "fundus")):
        rows = [{"Name": f"{eye.patient}_OD_{letter}_1", "DME": 0, "DR": GRADES[eye.labels[0]]} for eye in eyes]
        for eye, row in zip(eyes, rows, strict=True):
            save(folder / table / f"{row['Name']}.jpg", getattr(eye, pixels))
        write_csv(folder / f"{table}.csv", rows)


def write_data(folder):
    """Returns the diagnoses of the unlabelled scans."""
    write_phantoms(folder / "scans", patients=24, scans=1, size=SIZE)
    write_graded(folder / "oct-and-fundus")
    write_clinic(folder / "clinic.xlsx", range(1001, 1025), 2, SIZE)
    write_clinic(folder / "follow-up.xlsx", [2001], 3, SIZE, columns=7)
    for seed, name in enumerate(("their-scans", "their-labels", "their-others"), 2):
        for scan in phantom_scans(patients=12, scans=1, seed=seed, size=SIZE):
            save(folder / name / ELSEWHERE[scan.labels[0]] / f"P{scan.patient}_OD_1.png", scan.pixels)
    for n, scan in enumerate(phantom_scans(patients=12, scans=5, seed=5, size=SIZE)):
        save(folder / "volumes" / scan.labels[0] / f"patient {scan.patient}" / f"slice_{n % 5}.png", scan.pixels)
    for n, scan in enumerate(phantom_scans(patients=2, scans=5, seed=6, size=SIZE)):
        save(folder / "new-volumes" / f"patient {scan.patient}" / f"slice_{n % 5}.png", scan.pixels)
        save(folder / "new-scans" / f"P{scan.patient}_OD_{n}.png", scan.pixels)
    diagnoses = {}
    for scan in phantom_scans(patients=32, scans=1, seed=7, size=SIZE):
        name = f"unlabelled/P{scan.patient}_OD_1.png"
        save(folder / name, scan.pixels)
        diagnoses[name] = scan.labels[0]
    return diagnoses


def blocks(guide, language):
    return re.findall(rf"^```{language}\n(.*?)^```", guide.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(guide):
    return [shlex.split(line) for block in blocks(guide, "sh") for line in block.splitlines()]


def open_page(words):
    program = [sys.executable, "-m", *words, "--no-browser"]
    with subprocess.Popen(program, stdout=subprocess.PIPE, text=True) as server:
        try:
            page = build_opener(ProxyHandler({})).open(server.stdout.readline().strip(), timeout=60).read()
        finally:
            server.terminate()
    assert b"<title>" in page


def run_script(script, pattern):
    images = sorted(Path().glob(pattern))
    table = subprocess.run([sys.executable, script, *images], capture_output=True, text=True, check=True).stdout
    assert len(table.splitlines()) == 1 + len(images)


def run_command(words):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        patch.setattr(sys, "argv", words)
        main()
    assert ended.value.code == 0, shlex.join(words)


def fill_in(table, diagnoses):
    write_csv(table, [{**row, "label": diagnoses[row["image"]]} for row in read_csv(table)])


def follow(guide, diagnoses):
    assert commands(guide)
    for words in commands(guide):
        if words[0] == "python":
            run_script(*words[1:])
        elif words[1] in ("label", "serve"):
            open_page(words)
        else:
            run_command(words)
        written = [Path(words[words.index(option) + 1]) for option in ("--out", "--report") if option in words]
        assert all(path.exists() for path in written), shlex.join(words)
        if words[1] == "suggest":
            fill_in(written[0], diagnoses)


@pytest.fixture(scope="module")
def diagnoses(tmp_path_factory):
    """Meanwhile, the working folder is that of someone who has followed the first guide."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("guides"))
        diagnoses = write_data(Path.cwd())
        follow(FIRST, diagnoses)
        yield diagnoses


@pytest.mark.parametrize(
    "guide", sorted(set(GUIDES.glob("*.md")) - {FIRST, CLINIC, IN_PYTHON}), ids=lambda guide: guide.stem
)
def test_a_guide_can_be_followed(guide, diagnoses):
    follow(guide, diagnoses)


def test_the_clinics_guide_leads_to_its_results(diagnoses):
    follow(CLINIC, diagnoses)
    figures = octkeras.load("runs/acuity").metrics["test"]
    assert figures["mae"]["value"] < figures["baseline_mae"]["value"] and "over_records" in figures["inputs"]["mae"]
    assert len(list(Path("runs/acuity").glob("evaluations/*/figures/bland-altman.pdf"))) == 1
    assert Path("against-thickness/roc.pdf").exists()
    first, second, _ = read_csv(Path("changes.csv"))
    assert float(second["change"]) == pytest.approx(float(second["predicted"]) - float(first["predicted"]), abs=1e-3)
    assert float(second["change"]) < 0 < float(second["noise"])  # an oedema has come
    assert f"since {first['visit']}" in Path("changes.html").read_text(encoding="utf-8")


def test_the_guide_in_python_runs_with_a_shorter_search(diagnoses):
    names, code = {}, "".join(blocks(IN_PYTHON, "python"))
    exec(code.replace("max_trials=4", "max_trials=2").replace("epochs=4", "epochs=1"), names)
    assert [trial.status for trial in names["tuner"].oracle.trials.values()] == ["COMPLETED"] * 2
    assert names["probabilities"].shape == (4,) and names["probabilities"].sum() == pytest.approx(1, 1e-4)


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [*PROJECT.glob("*.md"), *(PROJECT / "docs").rglob("*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {link}"

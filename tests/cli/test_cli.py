import inspect
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from helpers import command

import octkeras
from octkeras import __version__
from octkeras.cli import main as cli
from octkeras.cli.arguments import SHARED, expanded
from octkeras.engine.plan.options import Options


@pytest.fixture
def typed(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process; gives the exit status, standard output and standard error."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["octkeras", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize("words", ["--help", "list", "audit"])
def test_the_quick_commands_never_import_tensorflow(words, scans):
    done = command(words, *[scans] * (words == "audit"), env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0 and done.stdout and not re.search("tensorflow|keras$(?<!octkeras)", done.stderr, re.M)


def test_each_command_has_an_example_and_each_shared_option_a_python_twin(typed):
    names = re.findall(r"^  (\w+)  ", typed("--help")[1].partition("Commands:")[2], re.M)
    assert len(names) == 16 and all(f"Example: octkeras {name}" in typed(name, "--help")[1] for name in names)
    assert {each.name for each in SHARED} ^ set(Options.__annotations__) == {"set", "settings", "callbacks"}
    assert typed("--version")[1] == f"octkeras {__version__}\n"


def test_the_shell_completes_commands():
    env = {"_OCTKERAS_COMPLETE": "complete_bash", "COMP_WORDS": "octkeras fine", "COMP_CWORD": "1"}
    assert command(env=env).stdout.strip() == "finetune"


def test_lists_of_values_and_a_bare_ray(tmp_path):
    assert expanded(["--positive", "CNV", "DME", str(tmp_path), "--ray"]) == [
        *("--positive", "CNV", "--positive", "DME", str(tmp_path), "--ray", "local")
    ]
    assert expanded(["--ray", "scans"]) == ["--ray", "local", "scans"]
    assert expanded(["--ray", "head:6379"]) == ["--ray", "head:6379"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tune nowhere", "nowhere"),
        ("tune one", "class"),
        ("tune few", "patients"),
        ("tune DATA --backbone densenet210", "Did you mean 'densenet201'"),
        ("tune DATA --set head.unit=3", "Did you mean 'units'"),
        ("tune DATA --set head.units=many", "head.units"),
        ("tune DATA --weights absent.safetensors", "no weight file"),
        ("tune DATA --trials 0", "at least one trial"),
        ("train DATA --recipe m2lc-net", "fundus"),
        ("train DATA --positive glaucoma", "positive class"),
        ("tune DATA --healthy sano", "healthy class"),
        ("train DATA --by sex", "sex"),
        ("train DATA --level eye", "eye"),
        ("train DATA --folds 3 --shots 5", "--shots"),
        ("finetune --from DATA", "no run folder"),
        ("predict nowhere DATA", "no run folder"),
        ("experiment nothing DATA", "Unknown experiment"),
    ],
)
def test_a_mistake_is_one_message_before_any_work(typed, scans, tmp_path, words, message):
    shutil.copytree(scans / "CNV", tmp_path / "one/CNV")
    for name in ("CNV", "DME"):
        (tmp_path / "few" / name).mkdir(parents=True)
        shutil.copy(min((scans / name).iterdir()), tmp_path / "few" / name)
    status, out, err = typed(*(scans if word == "DATA" else word for word in words.split()))
    assert (status, out, err.count("Error:")) == (2, "", 1) and message in err.partition("Error:")[2]
    assert "Device" not in err and not (tmp_path / "runs").exists()


def test_with_no_data_everything_says_synthetic_and_the_same_command_finds_its_run(typed, tiny, tmp_path):
    status, out, err = typed("train", "--backbone", tiny)
    (run,) = (tmp_path / "runs").iterdir()
    assert status == 0 and "synthetic" in err.splitlines()[0] and "Synthetic" in out.splitlines()[0]
    assert "Healthy class: NORMAL, as its name says" in err and "Unsure " in out
    assert "Device: " in err and json.loads((run / "metrics.json").read_text())["synthetic"]
    assert all("ynthetic" in (run / name).read_text() for name in ("report.html", "methods.md"))
    status, again, err = typed("train", "--backbone", tiny)
    assert again == out and "finished already" in err


def test_files_that_are_left_out_are_named_and_a_given_leak_is_marked(typed, scans, tiny, tmp_path, no_report):
    for number, path in enumerate(sorted(scans.glob("*/*.png"))):
        target = tmp_path / "data" / ("test" if number % 16 < 3 else "train") / f"={path.parent.name}" / path.name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
    (tmp_path / "data/train/=CNV/broken.png").write_text("no image")
    _, out, err = typed("train", "data", "--backbone", tiny, "--out", "mended")
    assert "5 images left out" in err and "Leaking" not in out
    assert (tmp_path / "mended/left_out.csv").read_text().count(",leak,") == 4
    assert ",=" not in (tmp_path / "mended/predictions.csv").read_text()
    assert typed("train", "data", "--backbone", tiny, "--split", "given")[1].startswith("Leaking")


def test_audit_and_training_begin_by_saying_how_the_data_was_read(typed, scans, tiny, no_report):
    audited, trained = typed("audit", scans)[1], typed("train", scans, "--backbone", tiny)[2]
    assert audited.splitlines()[:5] == trained.splitlines()[:5]
    assert audited.splitlines()[2].startswith("  patients  from file names (CNV/CNV-")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("experiment grid --set head.units=8", {"grid": "grid", "settings": {"head.units": 8}}),
        ("evaluate run scans --map CNV=AMD DRUSEN=AMD --json", {"mapping": {"CNV": "AMD", "DRUSEN": "AMD"}}),
        ("adapt run scans --other-patients", {"mapping": {}, "other_patients": True}),
        ("suggest scans --count 3 --out new.csv", {"count": 3, "out": Path("new.csv")}),
        ("label scans --classes AMD DME --no-browser", {"classes": ["AMD", "DME"], "browser": False}),
    ],
)
def test_a_command_gives_its_python_function_every_argument(typed, monkeypatch, words, expected):
    name, given = words.split()[0], {}
    parameters = inspect.signature(getattr(octkeras, name)).parameters

    def record(**arguments):
        given.update(arguments)
        raise octkeras.UserError("recorded")

    monkeypatch.setattr(octkeras, name, record)
    typed(*words.split())
    assert given.keys() == parameters.keys() and expected.items() <= given.items()

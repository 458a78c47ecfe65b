import io
import shutil
import subprocess
import sys
from dataclasses import asdict, replace

import numpy as np
import pytest
from generated_predictions import task_of
from PIL import Image, ImageEnhance, ImageOps

from octkeras.commands.audit import audit
from octkeras.data.audit.audit import audit_dataset
from octkeras.data.audit.copies import SIGNATURE_BYTES, copies_of, find_copies, signature
from octkeras.data.audit.survey import survey
from octkeras.data.dataset import Case, Dataset, ImageRef, Omission
from octkeras.data.phantoms.drawing import draw_scan, random_eye
from octkeras.data.readers.read import read_dataset
from octkeras.data.splits.splits import make_split
from octkeras.recipe import Splitting
from octkeras.support.errors import UserError


def grain(seed, size=(72, 64), low=0):
    return Image.fromarray(np.random.default_rng(seed).integers(low, 200, size[::-1], np.uint8))


def signatures(images):
    return np.array([signature(np.asarray(image)) for image in images])


def jpeg(image, quality):
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=quality)
    return Image.open(encoded)


@pytest.fixture(scope="module")
def healthy():
    """Four similar scans each of ten healthy eyes."""
    return [Image.fromarray(draw_scan(random_eye([], [0, eye]), n)[0]) for eye in range(10) for n in range(4)]


@pytest.fixture
def case(tmp_path):
    def write(name, image, labels="A", patient=None, **fields):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"no image") if image is None else image.save(tmp_path / name)
        return Case(name, {"oct": ImageRef(tmp_path / name)}, tuple(labels), patient, **fields)

    return write


@pytest.fixture
def run(tmp_path):
    def audit_cases(cases, multilabel=False, **fields):
        classes = tuple(sorted({label for case in cases for label in case.labels}))
        result = audit_dataset(Dataset(tmp_path, cases, task_of(classes, multilabel), **fields))
        result.findings[:] = [finding for finding in result.findings if finding.kind != "no-retina"]  # they are noise
        return result

    return audit_cases


def found(result):
    return {finding.kind: finding.images for finding in result.findings}


def shortcuts(result):
    return [finding.message for finding in result.findings if finding.kind == "shortcut"]


@pytest.mark.parametrize(
    "change",
    [
        lambda image: jpeg(image, 50),
        lambda image: image.resize((200, 170)),
        ImageOps.mirror,
        ImageOps.flip,
        lambda image: jpeg(image.transpose(Image.Transpose.ROTATE_90), 75),
        lambda image: image.transpose(Image.Transpose.ROTATE_180),
        lambda image: ImageEnhance.Contrast(image).enhance(1.3),
        lambda image: jpeg(ImageOps.mirror(image.point(lambda level: 255 * (level / 255) ** 0.7)).convert("RGB"), 75),
    ],
)
def test_altered_copies_are_found_and_other_scans_of_the_eye_are_not(healthy, change):
    assert copies_of(signatures(healthy[::2]), signatures(map(change, healthy))).tolist() == [True, False] * 20


@pytest.mark.parametrize("side", [28, 64, 224])
def test_similar_scans_are_no_copies_at_any_size(healthy, side):
    small = [image.resize((side, side)) for image in healthy]
    likely, _ = find_copies(signatures([*small, ImageOps.mirror(small[3])]))
    assert likely.tolist() == [*range(40), 3]


def test_a_crowd_of_copies_hides_no_other_pair(healthy):
    rng = np.random.default_rng(0)
    crowd = [np.asarray(grain(0)) + rng.integers(0, 3, (64, 72), np.uint8) for _ in range(300)]
    blank = np.zeros((64, 64), np.uint8)
    likely, _ = find_copies(signatures([healthy[0], *crowd, blank, blank, jpeg(healthy[0], 60)]))
    assert likely.tolist() == [0, *[1] * 300, 301, 302, 0]


def test_copies_of_takes_empty_stacks():
    some, none = signatures([grain(0)]), np.zeros((0, SIGNATURE_BYTES), np.uint8)
    assert copies_of(none, some).tolist() == [False]
    assert copies_of(some, none).tolist() == copies_of(none, none).tolist() == []


def test_duplicates_stay_and_conflicts_go(case, run):
    cases = [
        case("a.png", grain(1), "A", "1"),
        case("b.png", ImageOps.mirror(grain(1)), "A", "2"),
        case("c.png", grain(2), "A", "3"),
        case("d.bmp", grain(2), "C", "4"),
        case("e.png", None, "B", "5"),
        case("f.png", grain(3), "B", "5"),
    ]
    result = run(cases, omitted=[Omission("g.png", "missing")])
    assert found(result) == {
        "missing": ["g.png"],
        "unreadable": ["e.png"],
        "conflicting-labels": ["c.png", "d.bmp"],
        "duplicate": ["a.png", "b.png", "c.png", "d.bmp"],
    }
    assert result.summary() | {"findings": [], "read": []} == {
        "images": 3,
        "patients": 3,
        "classes": {"A": 2, "B": 1},
        "splits": {},
        "read": [],
        "notes": [],
        "findings": [],
    }
    assert result.signatures_of(result.dataset.cases).shape == (3, 1, SIGNATURE_BYTES)


def test_groups_pass_through_omitted_images_in_any_order(case, run):
    cases = [
        case("a.png", grain(1), "A", "1", split="train"),
        case("b.png", grain(2), "A", "1"),
        case("c.png", grain(2), "B", "2"),
        case("d.png", None, "B", "2", volume="v"),
        case("e.png", grain(3), "B", volume="v", split="test"),
        case("f.png", grain(4), "B", "v", split="test"),
    ]
    result = run(cases)
    assert result.groups == run(cases[::-1]).groups == {"a.png": "a.png", "e.png": "a.png", "f.png": "f.png"}
    assert found(result)["leak"] == ["a.png", "e.png"]
    assert found(result)["no-patient-ids"] == ["e.png"]


def test_a_shared_fundus_photograph_is_a_copy_only_across_patients(case, run):
    def paired(n, label, patient):
        scan, photograph = case(f"o{n}.png", grain(n), label, patient), case(f"f{n}.png", grain(99))
        return replace(scan, images={**scan.images, "fundus": photograph.images["oct"]})

    assert run([paired(1, "A", "1"), paired(2, "B", "1")]).findings == []
    result = run([paired(1, "A", "1"), paired(2, "B", "2")])
    assert found(result) == {"duplicate": ["o1.png", "o2.png"]}
    assert result.groups == {"o1.png": "o1.png", "o2.png": "o1.png"}


def test_blank_images_link_nobody(case, run):
    result = run([case(f"{n}.png", Image.new("L", (64, 64)), "AB"[n], str(n)) for n in range(2)])
    assert found(result) == {"blank": ["0.png", "1.png"]}
    assert len(set(result.groups.values())) == 2


def test_nothing_readable_is_refused(case, run):
    with pytest.raises(UserError, match=r"No image.*a\.png"):
        run([case("a.png", None)])


def test_colour_and_progress(case, tmp_path):
    red = Image.merge("RGB", [grain(0, low=100), grain(1).point(lambda v: v // 4), grain(2).point(lambda v: v // 4)])
    done = []
    for image, colour in ((red, True), (grain(0).convert("RGB"), False)):
        assert audit_dataset(Dataset(tmp_path, [case("a.png", image)], task_of("A")), done.append).colour is colour
    assert done == [1, 1]


def test_the_fingerprint_follows_content_not_place(case, run, tmp_path):
    first = case("a.png", grain(1), "A", "1")
    original = run([first]).fingerprint
    moved = replace(first, images={"oct": ImageRef(shutil.copy(tmp_path / "a.png", tmp_path / "moved.png"))})
    assert run([moved]).fingerprint == original
    for change in ({"id": "b.png"}, {"labels": ("B",)}, {"patient": "2"}, {"split": "test"}):
        assert run([replace(first, **change)]).fingerprint != original
    assert run([case("a.png", grain(2), "A", "1")]).fingerprint != original


def test_the_pixels_of_test_images_do_not_change_the_split(case, run):
    cases = [case(f"{n}.png", grain(n), "AB"[n % 2], str(n % 20)) for n in range(40)]
    before = make_split(run(cases), Splitting(), 0)
    for number, tested in enumerate(before.test):
        case(tested.id, grain(100 + number, (90, 90)))
    assert make_split(run(cases), Splitting(), 0) == before


TELLS = {
    "size": lambda n, sick: {"image": grain(n, (80 if sick else 72, 64))},
    "format": lambda n, sick: {"name": f"{n}.bmp" if sick else f"{n}.png"},
    "background": lambda n, sick: {"image": grain(n, low=60 * sick)},
    "folder": lambda n, sick: {"name": f"site{int(sick)}/{n}.png"},
    "order of the patient ids": lambda n, sick: {"patient": f"P{n + 100 * sick}"},
    "order of the file ids": lambda n, sick: {"patient": None, "name": f"{n + 100 * sick}.png"},
}


def told(case, tell, count, labels=lambda n: "AB"[n % 2], **fixed):
    plain = [{"name": f"{n}.png", "image": grain(n), "patient": str(n), "labels": labels(n)} for n in range(count)]
    return [case(**row | tell(n, "B" in row["labels"]) | fixed) for n, row in enumerate(plain)]


@pytest.mark.parametrize("clue", TELLS)
def test_a_shortcut_is_named_once_there_is_evidence(case, run, clue):
    (message,) = shortcuts(run(told(case, TELLS[clue], 30)))
    assert f"{clue} " in message
    assert shortcuts(run(told(case, TELLS[clue], 6))) == []


def test_a_shortcut_to_one_of_several_findings(case, run):
    cases = told(case, TELLS["size"], 40, labels=lambda n: ("", "A", "B", "AB")[n % 4])
    (message,) = shortcuts(run(cases, multilabel=True))
    assert "gives away the finding B:" in message


def test_many_scans_of_few_patients_are_no_evidence(case, run):
    cases = [replace(one, patient=str(n % 4)) for n, one in enumerate(told(case, TELLS["size"], 40))]
    assert shortcuts(run(cases)) == []


def test_class_folders_and_a_size_or_folder_for_each_patient_are_no_shortcut(case, run):
    def tell(n, sick):
        return {"name": f"{'b' if sick else 'A'}/{n}/scan.png", "image": grain(n, (64 + n, 64))}

    assert run(told(case, tell, 40)).findings == []


def test_the_audit_loads_no_heavy_library(case, tmp_path):
    for n in range(4):
        case(f"{'AB'[n % 2]}/{n}.png", grain(n % 2))
    code = "import sys; from octkeras.commands.audit import audit; print(len(audit(sys.argv[1]).groups), *sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split()
    assert words[0] == "4"
    assert not {"tensorflow", "keras", "sklearn", "scipy.stats"} & set(words)


def test_real_kermany_scans_raise_no_false_alarm(real_data):
    result = audit(real_data / "kermany")
    assert (len(result.dataset.cases), len(set(result.groups.values())), result.findings) == (778, 484, [])


def test_the_real_flaws_of_oct_and_fundus_are_found(real_data):
    dataset = read_dataset(real_data / "oct-and-fundus")
    result = audit_dataset(replace(dataset, cases=[case for case in dataset.cases if int(case.patient) % 100 < 30]))
    assert any("order of the patient ids" in message for message in shortcuts(result))
    copies = [case for case in result.dataset.cases if case.id in found(result)["duplicate"]]
    assert len({case.patient for case in copies}) > len({result.groups[case.id] for case in copies})


def test_a_cached_survey_decodes_only_what_changed_and_finds_the_same(case, healthy, tmp_path, monkeypatch):
    cases = [case("a.png", healthy[0], patient="1"), case("b.png", healthy[0]), case("c.png", healthy[4].rotate(180))]

    def traits(cache):
        return [asdict(found) for found in survey(cases, None, cache).values()]

    expected = traits(None)
    assert expected[1]["thumbnail"].any() and expected[2]["remarks"]
    np.testing.assert_equal(traits(tmp_path / "cache"), expected)
    with monkeypatch.context() as patched:
        patched.setattr("octkeras.data.formats.images.read_image", lambda ref: pytest.fail("decoded again"))
        np.testing.assert_equal(traits(tmp_path / "cache"), expected)
    case("c.png", healthy[8])
    np.testing.assert_equal(traits(tmp_path / "cache"), traits(None))

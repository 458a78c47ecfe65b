import ast
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from reader_files import noise, pages, text, tree

import octkeras
from octkeras.data.dataset import ImageRef
from octkeras.data.formats.images import Unreadable, digest, read_image
from octkeras.data.readers.discovery import find_images
from octkeras.inference.runtime import runtime_modules
from octkeras.support.errors import UserError

FORMS = {
    "grey": Image.fromarray,
    **{mode: lambda grey, mode=mode: Image.fromarray(grey).convert(mode) for mode in ("RGB", "RGBA", "LA", "P")},
    **{f"x{n}": lambda grey, n=n: Image.fromarray(grey.astype(np.uint16) * n) for n in (1, 4, 16, 64, 256, 257)},
}


@pytest.mark.parametrize("suffix", [".png", ".TIF"])
@pytest.mark.parametrize("form", FORMS)
def test_lossless_forms_give_the_same_pixels(tmp_path, form, suffix):
    FORMS[form](noise()).save(tmp_path / f"a{suffix}")
    pixels = read_image(ImageRef(tmp_path / f"a{suffix}"))
    assert pixels.dtype == np.uint8
    np.testing.assert_array_equal(pixels, noise())


@pytest.mark.parametrize("factor", [256, 257])
def test_a_dark_16_bit_scan_is_not_taken_for_a_12_bit_one(tmp_path, factor):
    Image.fromarray((noise() // 20).astype(np.uint16) * factor).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(ImageRef(tmp_path / "a.png")), noise() // 20)


@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_floats(tmp_path, scale):
    Image.fromarray(noise().astype(np.float32) * scale).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(read_image(ImageRef(tmp_path / "a.tif")), noise())


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("factor", [16, 257])
def test_deep_colour_keeps_its_brightness_and_channel_order(tmp_path, suffix, factor):
    colour = noise(shape=(12, 16, 3))
    cv2.imwrite(str(tmp_path / f"a{suffix}"), colour[..., ::-1].astype(np.uint16) * factor)
    np.testing.assert_array_equal(read_image(ImageRef(tmp_path / f"a{suffix}")), colour)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_exif_rotation(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(noise())).save(tmp_path / f"a{suffix}", exif=exif)
    np.testing.assert_array_equal(read_image(ImageRef(tmp_path / f"a{suffix}")), noise())


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif"])
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_cut_file_is_unreadable(tmp_path, suffix, kept):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(noise(shape=(96, 96))).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(Unreadable, match=path.name):
        read_image(ImageRef(path))


def test_too_many_pixels_are_refused(tmp_path):
    Image.new("1", (8000, 8000)).save(tmp_path / "a.png")
    with pytest.raises(Unreadable, match="limit of 50,000,000 pixels"):
        read_image(ImageRef(tmp_path / "a.png"))


def test_a_digest_follows_content_and_frame_but_not_name(tmp_path):
    first = pages(tmp_path / "a.tif", [noise(0), noise(1)])
    second = Path(shutil.copy(first, tmp_path / "b.tif"))
    before = digest(ImageRef(first, 1))
    assert digest(ImageRef(second, 1)) == before != digest(ImageRef(first, 0))
    pages(first, [noise(0), noise(2), noise(3)])
    assert digest(ImageRef(first, 1)) != before


def test_finding_images_in_one_folder(tmp_path):
    tree(tmp_path, "x/a.png", "b.JPG", ".hidden/c.png", "__MACOSX/d.png", "x/._a.png")
    pages(tmp_path / "x/v.tif", [noise(0), noise(1)])
    text(tmp_path / "notes.txt", "hello")
    text(tmp_path / "bad.tif", "hello")
    text(tmp_path / "cube.img", "hello")
    (tmp_path / "x/loop").symlink_to(tmp_path)
    (tmp_path / "alias").symlink_to(tmp_path / "x")
    (tmp_path / "gone.png").symlink_to(tmp_path / "nothing")
    cases, omitted = find_images([tmp_path])
    assert {case.id: case.volume for case in cases} == {
        "b.JPG": None,
        "x/a.png": None,
        "x/v.tif#0": "x/v.tif",
        "x/v.tif#1": "x/v.tif",
    }
    assert {item.image: item.reason for item in omitted} == {
        "bad.tif": "unreadable",
        "cube.img": "unreadable",
        "gone.png": "missing",
        "notes.txt": "not-read",
        "alias/": "second-copy",
    }
    np.testing.assert_array_equal(read_image(cases[-1].images["oct"]), noise(1))


def test_several_paths_keep_their_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tree(tmp_path, "x/a.png", "y/a.png"))
    cases, _ = find_images([Path("x"), Path("y"), Path("x/a.png")])
    assert [case.id for case in cases] == ["x/a.png", "y/a.png"]
    with pytest.raises(UserError, match="no file or folder 'z'"):
        find_images([Path("x"), Path("z")])


def test_advice_fits_the_cause(tmp_path):
    Image.new("1", (8000, 8000)).save(tmp_path / "large.png")
    text(tmp_path / "cube.img", "hello")
    for name, advice in (("large.png", "smaller size"), ("cube.img", "as PNG"), ("gone.png", "Check the path")):
        with pytest.raises(Unreadable, match=advice) as caught:
            read_image(ImageRef(tmp_path / name))
        assert advice in caught.value.cause and "again" not in str(caught.value)


def test_the_data_modules_that_are_exported_stand_alone():
    modules = [module for module in runtime_modules() if module.parts[0] == "data"]
    assert Path("data/formats/topcon.py") in modules
    for module in modules:
        for node in ast.parse((Path(octkeras.__file__).parent / module).read_text()).body:
            if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                assert {name.partition(".")[0] for name in names} <= {*sys.stdlib_module_names, "numpy", "PIL", "cv2"}

import struct

import numpy as np
import pytest
from device_files import spectralis_export
from PIL import Image

from octkeras.data.readers.discovery import find_images
from octkeras.data.readers.localizers import Thickness, localizer_of


def first_localizer(path):
    return localizer_of(find_images([path])[0][0])


def test_an_xml_export_gives_what_it_still_has(tmp_path):
    folder = spectralis_export(tmp_path / "a.b #1", [Image.new("L", (64, 64), 9)] * 3)
    found = first_localizer(tmp_path)
    assert found.photograph.shape == (90, 90) and found.thickness == Thickness(1, 319, 260)
    np.testing.assert_allclose(
        [found.lines[n] for n in range(3)], [[0.2, y / 9, 0.8, y / 9] for y in (6, 5.9, 5.8)], 1e-3
    )
    (folder / "0.tif").write_bytes(b"damaged")
    assert first_localizer(folder).photograph is None and first_localizer(folder).thickness == found.thickness
    (folder / "e.xml").write_bytes((folder / "e.xml").read_bytes().replace(b"0.319", b"3.4e38"))
    assert first_localizer(folder).thickness is None


def test_real_exports_agree_with_their_own_text(real_data):
    found = first_localizer(real_data / "devices" / "heidelberg-xml" / "AMD_patient1")
    assert found.photograph.shape == (768, 768) and found.thickness == Thickness(1, 319, 260) and len(found.lines) == 49
    assert found.lines[0] == pytest.approx(np.array([1.553, 7.766, 7.766, 7.766]) / (768 * 0.0121), abs=1e-4)


def test_a_vol_gives_its_photograph_line_and_any_grid(real_data, tmp_path):
    content = bytearray((real_data / "devices" / "other.vol").read_bytes())
    found = first_localizer(real_data / "devices" / "other.vol")
    assert found.photograph.shape == (768, 768) and found.thickness is None
    assert found.lines[None] == [0, 0.5, 1, 0.5]  # one line through the middle
    struct.pack_into("<2i", content, 208, 3, len(content))
    (tmp_path / "a.vol").write_bytes(content + struct.pack("<i5d6f", 3, 1, 3, 6, 4, 4, 0.22, 0.2, 0.3, 8, 0.27, 0.2))
    assert first_localizer(tmp_path / "a.vol").thickness == Thickness(1, 270, 220)

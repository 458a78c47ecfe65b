import numpy as np
import pytest

from octkeras.data.prepare.retina import find_retina


def test_a_vitreous_that_is_brighter_than_the_sclera_is_not_taken_for_retina():
    scan = np.zeros((400, 400), np.uint8)
    scan[:180], scan[180:240], scan[240:250] = 36, 120, 200
    assert np.median(find_retina(scan).thickness) == pytest.approx(65, abs=8)
    assert np.median(find_retina(scan, dark_vitreous=True).thickness) > 200  # as stored runs were trained

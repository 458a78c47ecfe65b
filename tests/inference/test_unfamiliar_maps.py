import numpy as np

from octkeras.data.prepare import Input
from octkeras.inference.heat import unfamiliar_map


def test_the_map_covers_the_two_columns_that_are_unfamiliar():
    heat = unfamiliar_map(np.eye(11)[7], np.zeros((50, 1200), np.uint8), Input("oct", (32, 96)))
    assert heat.shape == (50, 1200) and heat[:, 700:900].all() and not heat[:, :640].any() and not heat[:, 960:].any()

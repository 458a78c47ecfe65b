"""The head of an adapted model: a linear layer on the features, plus one on the earlier head's logits."""

import keras
import numpy as np
from keras import layers

from .builders import HEAD, standardizing_layer

ON_FEATURES, ON_LOGITS, EARLIER = "logits", "carried_over", "earlier_head"


def adapted_head(head: keras.Model, classes: int, mean: np.ndarray, deviation: np.ndarray) -> keras.Model:
    """From an earlier head to an unfitted one around it. `mean` and `deviation` are of the earlier features."""
    features = keras.Input(head.inputs[0].shape[1:], name="features")
    standardize = standardizing_layer()
    earlier = keras.Model(head.inputs[0], head.outputs[0], name=EARLIER)
    own = layers.Dense(classes, dtype="float32", name=ON_FEATURES)(standardize(features))
    carried_over = layers.Dense(classes, use_bias=False, dtype="float32", name=ON_LOGITS)(earlier(features))
    standardize.set_weights([mean, deviation**2])
    return keras.Model(features, layers.Add(dtype="float32", name="adapted")([own, carried_over]), name=HEAD)

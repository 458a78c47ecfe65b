"""For comparing a rewritten model with the plain one."""

import numpy as np
import tensorflow as tf


def with_random_weights(model):
    """As built, each BatchNorm is the identity and each bias is 0."""
    random = np.random.default_rng(1)
    for weight in model.weights:
        if len(weight.shape) == 1:
            weight.assign(random.uniform(0.5, 1.5, weight.shape) - (weight.name not in ("gamma", "moving_variance")))
    return model


def features_and_gradients(model, inputs):
    with tf.GradientTape() as tape:
        features = model(inputs, training=True)
        loss = tf.reduce_sum(features * np.random.default_rng(2).normal(size=features.shape))
    return [features, *tape.gradient(loss, model.trainable_variables)]

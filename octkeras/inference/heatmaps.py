"""Grad-CAM: which parts of a scan spoke for the predicted class, one map for each branch."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from ..data.dataset import Case
from ..data.prepare import Input, onto_picture, prepare
from ..models.devices import gradients
from ..models.forward import eager_outputs
from ..models.graph import call, single_or_list
from ..models.network import Network
from ..models.pooling import pooled_maps
from .heat import Maps, heat_from
from .predictor import picture_for


class Explainer:
    """Grad-CAM for any network, by automatic differentiation."""

    def __init__(self, network: Network) -> None:
        recipe, self._head, self._task = network.recipe, network.head, network.task
        self._inputs = [Input(branch.modality, branch.shape, recipe.prepare) for branch in recipe.branches]
        self._fronts, self._rests = [], []
        for branch in network.branches:
            maps = pooled_maps(branch)
            self._fronts.append(keras.Model(branch.inputs[0], maps or branch.outputs))
            self._rests.append(keras.Model(single_or_list(maps), branch.outputs[0]) if maps else None)

    def maps(self, cases: Sequence[Case], classes: Sequence[int]) -> Maps:
        """For each case and branch, the picture as supplied and a map of its size from 0 to 1.

        A backbone that gives only a vector has no map, and is left out.
        """
        pictures = [[picture_for(case, spec) for case in cases] for spec in self._inputs]
        taps = [
            eager_outputs(front, [np.stack([prepare(picture, spec) for picture in own])])
            for front, spec, own in zip(self._fronts, self._inputs, pictures, strict=True)
        ]

        def logit(flat: list[Any]) -> Any:
            parts = zip(self._rests, keras.tree.pack_sequence_as(taps, flat), strict=True)
            features = [call(rest, own, training=False) if rest else own[0] for rest, own in parts]
            logits = self._task.centred(self._head(keras.ops.concatenate(features, axis=-1), training=False))
            return keras.ops.sum(logits * np.eye(logits.shape[-1], dtype=np.float32)[list(classes)])

        slopes = keras.tree.pack_sequence_as(taps, gradients(logit, keras.tree.flatten(taps)))
        found: Maps = [[] for _ in cases]
        for spec, own, values, slope, rest in zip(self._inputs, pictures, taps, slopes, self._rests, strict=True):
            for row, picture in enumerate(own if rest else []):
                heat = heat_from([(x[row] * dx[row]).sum(axis=-1) for x, dx in zip(values, slope, strict=True)])
                found[row].append((picture, onto_picture(heat, picture, spec)))
        return found

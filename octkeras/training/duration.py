"""How long a stage will take on a CPU, from the backbone's size alone, so that one machine always says the same."""

from math import prod

from ..models.builders import BRANCH_PREFIX, build_branch
from ..models.cost import multiply_accumulates
from ..models.devices import device
from ..models.keras_internals import nodes
from ..recipe import Recipe
from ..support.threads import CORES
from .inputs import TrainingInputs

# What one core gets through in a second, counted in the forward pass. docs/fine-tuning.md has the measurements.
_TRAINING_RATE = 30e9  # multiply-accumulates, when all layers train
_VALUES_RATE = 200e6  # values that layers write, which is where a DenseNet's time goes
_TOP_SHARE = 0.35  # of the time for all layers
_USEFUL_CORES = 8  # a small batch keeps no more busy


def estimated_seconds(recipe: Recipe, inputs: TrainingInputs, cases: int) -> dict[str, float] | None:
    """Of the last stage, for each value of `trainable`. None on a GPU, whose speed we cannot foresee."""
    if device().gpu:
        return None
    a_case = 0.0
    for position, branch in enumerate(recipe.branches):
        model = build_branch(branch, f"{BRANCH_PREFIX}{position}", inputs.weights_of(branch), recipe.seed)
        values = sum(prod(x.shape[1:]) for node in nodes(model) for x in node.outputs)
        a_case += multiply_accumulates(model) / _TRAINING_RATE + values / _VALUES_RATE
    whole = a_case * cases * recipe.stages[-1].epochs / min(CORES, _USEFUL_CORES)
    return {"all": whole, "top": whole * _TOP_SHARE, "head": whole * _TOP_SHARE}

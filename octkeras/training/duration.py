"""From a recipe to the seconds that it trains on a CPU, by its size alone, so that a machine always says the same."""

from ..models.cost import multiply_accumulates
from ..models.devices import device
from ..recipe import Recipe
from ..support.threads import CORES
from .inputs import TrainingInputs
from .precision import gains_from_bfloat16
from .trainer import untrained_branches

_TRAINING_RATE = 7e9  # multiply-accumulates of the forward pass that one core trains in a second, all layers
_BFLOAT16_RATE = 20e9  # the same on a CPU that has it
_TOP_SHARE = 0.3  # of that time, for the frozen front's pass and the top's training
_USEFUL_CORES = 8  # a small batch keeps no more busy


def estimated_seconds(recipe: Recipe, inputs: TrainingInputs, cases: int) -> dict[str, float] | None:
    """From a recipe and a count of cases, to its last stage's seconds for each `trainable`. None on a GPU."""
    if device().gpu:
        return None
    rate = _BFLOAT16_RATE if gains_from_bfloat16(recipe) else _TRAINING_RATE
    a_case = sum(map(multiply_accumulates, untrained_branches(recipe, inputs))) / rate
    whole = a_case * cases * recipe.stages[-1].epochs / min(CORES, _USEFUL_CORES)
    return {"all": whole, "top": whole * _TOP_SHARE, "head": whole * _TOP_SHARE}

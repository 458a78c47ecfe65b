"""Whether a CPU trains in bfloat16."""

from contextlib import AbstractContextManager, nullcontext

from ..models.backbones.registry import backbone_named
from ..models.devices import bfloat16_steps, has_bfloat16
from ..recipe import Recipe, Stage


def gains_from_bfloat16(recipe: Recipe) -> bool:
    """From a recipe, whether this CPU trains its backbones faster in bfloat16."""
    return has_bfloat16() and any(backbone_named(branch.backbone).faster_in_bfloat16 for branch in recipe.branches)


def precision_of(recipe: Recipe, stage: Stage) -> AbstractContextManager[None]:
    """From a stage, the context for its steps. Training from scratch, where BatchNorm learns too, stays in float32."""
    fine_tunes_all = stage.trainable == "all" and stage.batch_norm == "frozen"
    return bfloat16_steps() if fine_tunes_all and gains_from_bfloat16(recipe) else nullcontext()

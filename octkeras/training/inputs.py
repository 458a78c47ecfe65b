"""The data, weights and cache that a fit draws on. They hold no Keras object, so they can be sent to a worker."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..data.audit.audit import Audit
from ..models.start import start_keras
from ..models.weights import Weights, fetch_weights, require_described
from ..recipe import Branch, Recipe

WeightFiles = Mapping[tuple[str, str], Weights | None]  # by a branch's `backbone` and `weights`


@dataclass(frozen=True)
class TrainingInputs:
    """The audited data, the backbones' weight files, and the cache's folder."""

    audit: Audit
    weights: WeightFiles
    cache: Path

    def weights_of(self, branch: Branch) -> Weights | None:
        return self.weights[branch.backbone, branch.weights]


def weights_for(recipes: Iterable[Recipe], fetched: WeightFiles | None = None) -> WeightFiles:
    """From recipes to the weight file of each of their branches. Those `fetched` before are not read again."""
    found: dict[tuple[str, str], Weights | None] = {}
    for recipe in recipes:
        for position, branch in enumerate(recipe.branches):
            key = branch.backbone, branch.weights
            if key not in found:
                found[key] = fetched[key] if fetched and key in fetched else fetch_weights(branch)
            require_described(branch, found[key], f"branches.{position}")
    return found


def check_files(recipes: Iterable[Recipe], weights: WeightFiles) -> None:
    """Raise a UserError if a user's file does not fit one of the ways in which these recipes use it.

    Only Keras can tell, so each is built now, and none fails after the others ran.
    """
    uses = {}
    for recipe in recipes:
        for position, branch in enumerate(recipe.branches):
            if Path(branch.backbone).suffix or Path(branch.weights).suffix:
                use = branch.backbone, branch.weights, branch.shape, branch.single_channel, branch.attention
                uses[use] = position, branch
    if uses and (len(uses) > 1 or len(weights) > 1):
        start_keras()
        from ..models.builders import BRANCH_PREFIX, build_branch

        for position, branch in uses.values():
            build_branch(branch, f"{BRANCH_PREFIX}{position}", weights[branch.backbone, branch.weights], seed=0)

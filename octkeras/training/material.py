"""What a fit draws on. It holds no Keras object, so that it is made before Keras starts and can travel."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..data.audit import Audit
from ..models.weights import Weights, fetch_weights
from ..recipe import Branch, Recipe


@dataclass(frozen=True)
class Material:
    audit: Audit
    weights: Mapping[tuple[str, str], Weights | None]  # by a branch's `backbone` and `weights`
    cache: Path

    def weights_of(self, branch: Branch) -> Weights | None:
        return self.weights[branch.backbone, branch.weights]


def weights_for(recipes: Iterable[Recipe]) -> dict[tuple[str, str], Weights | None]:
    branches = {(branch.backbone, branch.weights): branch for recipe in recipes for branch in recipe.branches}
    return {key: fetch_weights(branch) for key, branch in branches.items()}

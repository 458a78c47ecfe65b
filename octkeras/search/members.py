"""A cheap trial as a member of an ensemble, and the recipe of several such members. Needs no Keras."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from ..recipe import Head, Member, Reading, Recipe, Stage, load_recipe

_OF_HEAD = {"layers", "units", "activation", "dropout"}
_OF_STAGE = {"optimizer", "learning_rate", "momentum", "l2", "batch_size", "epochs"}
_CLOSE_PENALTY = 0.03


def is_cheap(recipe: Recipe) -> bool:
    """Whether it is a probe and at most plain hidden layers, on features that can be cached."""
    probe, *later = recipe.stages
    if probe.solver != "probe" or recipe.augment.views == "fresh":
        return False
    if not later:
        return True
    plain = len(later) == 1 and _others(later[0]) in _plain_stages() and later[0].balance == probe.balance
    return plain and recipe.head.layers > 0 and not recipe.head.batch_norm


def _others(stage: Stage) -> dict[str, Any]:
    return stage.model_dump(exclude={*_OF_STAGE, "balance", "l2_on", "penalty"})


@cache
def _plain_stages() -> list[dict[str, Any]]:
    """A member trains for all its epochs, so the early stopping that `tune` starts from has no effect."""
    return [_others(Stage()), _others(load_recipe("extractor").stages[-1])]


def probe_alone(recipe: Recipe, penalty: float | None) -> Recipe:
    probe = recipe.stages[0].model_copy(update={"penalty": penalty})
    return recipe.model_copy(update={"head": Head(standardize=True), "stages": (probe,)})


def as_ensemble(recipe: Recipe, wide: Recipe, shift: bool = True) -> Recipe:
    """An ensemble of one. `wide` pools all that `recipe` does and perhaps more, and the member reads its part."""
    reads = tuple(
        Reading(branch=position, depths=branch.pooling.depths, max_depths=branch.pooling.max_depths)
        for position, branch in enumerate(recipe.branches)
    )
    network = recipe.head.model_dump(include=_OF_HEAD) | recipe.stages[-1].model_dump(include=_OF_STAGE)
    shift = shift and recipe.stages[0].balance  # so that members which fit alike are equal recipes
    member = Member(
        reads=reads, shift=shift, penalty=recipe.stages[0].penalty, **(network if recipe.head.layers else {})
    )
    stage = Stage(solver="ensemble", balance=recipe.stages[0].balance)
    head = Head(standardize=True, members=(member,))
    return recipe.model_copy(update={"branches": wide.branches, "head": head, "stages": (stage,)})


def with_close_probe(ensemble: Recipe) -> Recipe:
    """Beside its one probe, one with next to no penalty. A penalty that the user set holds for both.

    A few patients choose the penalty only roughly, and the mean of the two does better. Both learn from every view:
    a probe of the scans alone gains a little at home, and takes half the healthy slices beside the fovea for diseased.
    """
    (probe,) = ensemble.head.members or ()
    close = probe.model_copy(update={"penalty": probe.penalty or _CLOSE_PENALTY})
    head = Head(standardize=True, members=tuple(dict.fromkeys((probe, close))))
    return ensemble.model_copy(update={"head": head})


def merged(ensembles: Sequence[Recipe], shares: Mapping[int, float]) -> Recipe:
    """One ensemble of those whose positions have a share, which their members split. A backbone has one branch."""
    chosen = [(ensembles[position], share) for position, share in sorted(shares.items())]
    branches = list(dict.fromkeys(branch for recipe, _ in chosen for branch in recipe.branches))
    total: defaultdict[Member, float] = defaultdict(float)
    for recipe, share in chosen:
        places = [branches.index(branch) for branch in recipe.branches]
        own = recipe.head.members or ()
        for member in own:
            reads = tuple(each.model_copy(update={"branch": places[each.branch]}) for each in member.reads)
            total[member.model_copy(update={"reads": reads})] += share / len(own)
    members = tuple(member.model_copy(update={"share": share}) for member, share in total.items())
    head = Head(standardize=True, members=members)
    return chosen[0][0].model_copy(update={"branches": tuple(branches), "head": head})

"""From a cross-validated trial's recipe to a member of an ensemble, and from several to one recipe. Needs no Keras.

A member is a linear probe (a ridge classifier on frozen features), alone or averaged with a small network.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..recipe import Head, HiddenLayers, Member, Optimization, Reading, Recipe, Stage, flattened
from ..support.errors import UserError

_EARLY_STOPPING = {"patience", "min_gain"}  # a member trains for all its epochs
_WEAK_PENALTY = 0.03


def require_members(recipes: Sequence[Recipe], given: Sequence[Mapping[str, Any]]) -> None:
    """Refuse recipes with a setting that a member would ignore; early stopping only if the user has `given` it."""
    stated = {path.strip().lower().split(".")[-1] for each in given for path, value in flattened(each) if value}
    for recipe in recipes:
        for path in _unsupported_settings(recipe):
            if path.split(".")[-1] not in _EARLY_STOPPING - stated:
                raise UserError(
                    f"A cross-validated search cannot use {path}={recipe.places(path)[path]}: it fits a probe and "
                    "plain hidden layers on cached features. Leave that out, or add --set search=held-out to train "
                    "each trial in Keras and keep the best one."
                )


def _unsupported_settings(recipe: Recipe) -> Iterator[str]:
    probe, *later = recipe.stages
    if probe.solver != "probe":
        yield "stages.0.solver"
    if recipe.augment.views == "fresh":
        yield "augment.views"
    if later[1:]:
        yield "stages.2.solver"
    if later:
        honoured = later[0].model_dump(include={*Optimization.model_fields, "l2_on", "penalty"})
        plain = dict(flattened(Stage(balance=probe.balance, **honoured).model_dump()))
        yield from (f"stages.1.{path}" for path, value in flattened(later[0].model_dump()) if value != plain.get(path))
        if not recipe.head.layers:
            yield "head.layers"
        if recipe.head.batch_norm:
            yield "head.batch_norm"


def probe_alone(recipe: Recipe, penalty: float | None) -> Recipe:
    """The recipe with no head but its probe, at this penalty."""
    probe = recipe.stages[0].model_copy(update={"penalty": penalty})
    return recipe.model_copy(update={"head": Head(standardize=True), "stages": (probe,)})


def as_ensemble(recipe: Recipe, wide: Recipe, shift: bool = True) -> Recipe:
    """A trial's recipe as an ensemble of one member. `wide` pools perhaps more, and the member reads its part."""
    reads = tuple(
        Reading(branch=position, depths=branch.pooling.depths, max_depths=branch.pooling.max_depths)
        for position, branch in enumerate(recipe.branches)
    )
    network = recipe.head.model_dump(include=set(HiddenLayers.model_fields))
    network |= recipe.stages[-1].model_dump(include=set(Optimization.model_fields))
    shift = shift and recipe.stages[0].balance  # so that members which fit alike are equal recipes
    member = Member(
        reads=reads, shift=shift, penalty=recipe.stages[0].penalty, **(network if recipe.head.layers else {})
    )
    stage = Stage(solver="ensemble", balance=recipe.stages[0].balance)
    head = Head(standardize=True, members=(member,))
    return recipe.model_copy(update={"branches": wide.branches, "head": head, "stages": (stage,)})


def with_weak_penalty_probe(ensemble: Recipe) -> Recipe:
    """From an ensemble of one probe, to one with a second that has next to no penalty, unless the user set one.

    A few patients choose the penalty only roughly, and the mean of the two does better. Both learn from every view:
    a probe of the scans alone gains a little at home, and takes half the healthy slices beside the fovea for diseased.
    """
    (probe,) = ensemble.head.members or ()
    weak = probe.model_copy(update={"penalty": probe.penalty or _WEAK_PENALTY})
    head = Head(standardize=True, members=tuple(dict.fromkeys((probe, weak))))
    return ensemble.model_copy(update={"head": head})


def merged(ensembles: Sequence[Recipe], shares: Mapping[int, float]) -> Recipe:
    """From ensembles and the shares of some, by position, to one ensemble of those. A backbone has one branch."""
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

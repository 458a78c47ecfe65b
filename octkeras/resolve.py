"""From a recipe as it is asked for to the one that is trained, for a command and for each trial. Needs no Keras."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .data.dataset import Dataset
from .data.prepare import Input
from .models.backbones.own import stored_size
from .models.backbones.registry import backbone_named
from .recipe import USUAL_SIZE, Branch, Pooling, Recipe, Stage, load_recipe
from .support.errors import UserError, unknown
from .tasks.task import Task
from .training.fallback import fallback_obstacle
from .training.solvers.registry import solver_of

_FROM_SCRATCH = {"trainable": "all", "batch_norm": "train", "balance": True, "epochs": 60, "patience": 12}
# A search has many trials to run, so each trains the top on cached activations, and stops early.
_TOP_TRIAL = Stage(trainable="top", learning_rate=1e-5, momentum=0.9, epochs=10, patience=2, min_gain=0.002)

_WITHOUT_CLASSES = {
    **{"stages.all.balance": False, "stages.all.smoothing": 0, "stages.all.loss.beta": 0, "stages.all.loss.gamma": 0},
    **{"stages.all.monitor": "loss", "relabel_slices": False, "split.shots": None, "split.train_shots": None},
}
_RESIZING = ("zoom", "axial_scale", "off_centre")  # these keep a diagnosis, and change a thickness or an area

# A setting whose path has none of these words cannot make another setting invalid.
INTERACTING = frozenset(
    {"backbone", "weights", "modality", "size", "single_channel", "normalization", "attention", "depths", "projection"}
    | {"standardize", "layers", "solver", "trainable"}
)


@dataclass(frozen=True)
class Draft:
    """A recipe, and what is yet to be applied to it."""

    recipe: Recipe
    backbone: str | None = None  # for every branch
    add_head: bool = False  # a probe has no optimizer or neurons to search, so it gets a head that has
    fine_tune: bool = False  # the last stage trains the backbone's top
    continues: bool = False  # the recipe is a finished run's, and a stage is added to it
    settings: Mapping[str, Any] = field(default_factory=dict)  # by dotted path
    epochs: int | None = None
    modalities: Collection[str] = ()  # of the data, once it has been read
    task: Task | None = None  # likewise
    own: Mapping[str, Any] = field(default_factory=dict)  # what the user's recipe file states, by dotted path

    def for_data(self, dataset: Dataset) -> "Draft":
        """The draft, with what the data decides."""
        return replace(self, modalities=dataset.modalities, task=dataset.task)

    @property
    def stated(self) -> set[str]:
        """The branches' settings that the user gave, in a recipe file or with --set, each by its own dotted path."""
        given = [(self.recipe, self.own), (self.recipe.with_settings(_of_branches(self.settings)), self.settings)]
        return {
            place
            for recipe, settings in given
            for path, value in _of_branches(settings).items()
            for place in _named_places(recipe, path, value)
        }

    @property
    def names_a_modality(self) -> bool:
        """Whether the user has said which kind of image a branch reads."""
        return any(path.endswith(".modality") for path in self.stated)


def _of_branches(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {path: value for path, value in settings.items() if path.strip().lower().startswith("branches")}


def resolve(draft: Draft, choices: Mapping[str, Any] | None = None) -> Recipe:
    """From a draft and a trial's settings (`choices`), to the recipe to train, or a UserError if there is none."""
    choices = choices or {}
    recipe = _as_asked(draft, choices)
    if fallback_obstacle(recipe):  # `notes_on` tells the user
        recipe = recipe.with_settings({"stages.last.refit": False})
    if _follows_photographs(recipe, draft.modalities) and not draft.continues:
        recipe = _adjusted(recipe, _for_photographs(recipe, draft.stated, draft.backbone), unless=choices)
    if _adds_the_photograph(recipe, draft):
        recipe = recipe.model_copy(update={"branches": (*recipe.branches, _branch_for_photographs(draft))})
    if draft.task and draft.task.quantity:
        recipe = _for_a_number(recipe, {**draft.own, **draft.settings, **choices})
    if draft.modalities:
        _check_modalities(recipe, draft.modalities)
    recipe = recipe.with_settings(_for_each_branch(recipe, _from_the_registry))
    for position, stage in enumerate(recipe.stages):
        solver_of(stage).check(recipe, position)
    if recipe.head.members and recipe.stages[0].solver != "ensemble":
        raise UserError("`head.members` are fitted by a first stage with `solver: ensemble`. Or set them to null.")
    for position, branch in enumerate(recipe.branches):
        _check_branch(branch, f"branches.{position}")
        _check_random_layers(recipe, branch, f"branches.{position}")
    return recipe


def with_checked_branches(recipe: Recipe) -> Recipe:
    """The recipe of a model that its user will train, so that only the branches have to make sense."""
    for position, branch in enumerate(recipe.branches):
        _check_branch(branch, f"branches.{position}")
    return recipe.with_settings(_for_each_branch(recipe, _from_the_registry))


def frozen_recipe(backbone: str | Path | None, modality: str, settings: Mapping[str, Any] | None = None) -> Recipe:
    """The default recipe for this modality, on `backbone` if given. Its features are those that `train` caches."""
    name = None if backbone is None else str(backbone)
    draft = Draft(load_recipe("default"), name, settings=settings or {}, modalities=[modality])
    [branch] = _with_backbone(draft.recipe, name).with_settings(_of_branches(draft.settings)).branches
    if starts_at_random(branch):
        raise UserError(f"'{branch.backbone}' has no pretrained weights, so it cannot tell scans apart. Give another.")
    return resolve(draft)


def input_for(draft: Draft, modality: str, size: Any = None) -> Input:
    """How a recipe prepares pictures of this modality: at `size`, or else at the largest that it reads them in."""
    if modality not in ("oct", "fundus"):
        raise unknown("modality", modality, ("oct", "fundus"))
    if size is not None:
        draft = replace(draft, settings={**draft.settings, "branches.all.size": size})
    recipe = resolve(draft)
    if modality not in dict(recipe.inputs):
        recipe = resolve(replace(draft, modalities=[modality]))
    return Input(modality, max(shape for kind, shape in recipe.inputs if kind == modality), recipe.prepare)


def default_size(modality: str, backbone: str) -> Sequence[int]:
    """The size at which the default recipe reads this modality, unless the backbone's file has its own."""
    recipe = load_recipe("default")
    own = stored_size(backbone) if backbone_named(backbone).is_own else None
    return own or (recipe.branches[0].shape if modality == "oct" else USUAL_SIZE)


def notes_on(draft: Draft) -> list[str]:
    """What `resolve` cannot do as the draft asks, as notes to the user."""
    return list(filter(None, [fallback_obstacle(_as_asked(draft, {}))]))


def _as_asked(draft: Draft, choices: Mapping[str, Any]) -> Recipe:
    """The branches are settled first, since they decide which stages there are. Nothing overrides a choice."""
    settings = {**draft.settings, **choices}
    of_branches = _of_branches(settings)
    base = _with_stages(_with_backbone(draft.recipe, draft.backbone), draft)
    recipe = base.with_settings(of_branches)
    recipe = _adjusted(recipe, _for_own_backbones(recipe, base), unless=of_branches)
    recipe = recipe.with_settings(_for_random_weights(recipe))
    recipe = recipe.with_settings({path: value for path, value in settings.items() if path not in of_branches})
    recipe = _adjusted(recipe, _epochs(recipe, draft), unless=choices)
    return recipe.with_settings(_for_each_branch(recipe, _absolute_paths))


def _check_branch(branch: Branch, setting: str) -> None:
    """The size and the pooling must fit the backbone. `setting` is the branch's dotted path."""
    backbone = backbone_named(branch.backbone)
    if min(branch.shape) < backbone.smallest:
        raise UserError(f"{backbone.name} needs at least {backbone.smallest} pixels a side. Raise {setting}.size.")
    if branch.pooling.depths > len(backbone.taps):
        raise UserError(
            f"'{backbone.name}' can be pooled at its output only, not at {branch.pooling.depths} depths. "
            f"Add --set {setting}.pooling.depths=1."
        )


def starts_at_random(branch: Branch) -> bool:
    """Whether a branch has no pretrained weights."""
    backbone, choice = backbone_named(branch.backbone), branch.weights.lower()
    return not backbone.is_own and (choice == "none" or (choice == "default" and backbone.weights is None))


def _with_backbone(recipe: Recipe, backbone: str | None) -> Recipe:
    if backbone is None:
        return recipe
    if len({branch.backbone for branch in recipe.branches}) > 1:
        raise UserError(f"'{recipe.name}' has several backbones. Change one with --set branches.0.backbone=NAME.")
    settings: dict[str, Any] = {"branches.all.backbone": backbone}
    if backbone_named(backbone).is_own:
        settings |= {"branches.all.pooling.depths": 1, "branches.all.size": stored_size(backbone)}
    return recipe.with_settings(settings)


def _with_stages(recipe: Recipe, draft: Draft) -> Recipe:
    if draft.add_head and not solver_of(recipe.stages[-1]).iterative:
        extractor = load_recipe("extractor")
        recipe = recipe.model_copy(update={"head": extractor.head, "stages": extractor.stages})
    stages = recipe.stages
    if not draft.continues and not (draft.fine_tune and stages[-1].trainable == "head"):
        return recipe
    if not solver_of(stages[0]).iterative and not draft.continues:
        stages = stages[:1]  # hidden layers then train with the top
    goal = {"loss": stages[-1].loss, "balance": stages[-1].balance}
    fine_tuning = (load_recipe("fine-tuner").stages[-1] if draft.continues else _TOP_TRIAL).model_copy(update=goal)
    return recipe.model_copy(update={"stages": (*stages, fine_tuning), "space": "finetune", "search": "held-out"})


def _for_each_branch(recipe: Recipe, changes: Callable[[Branch], Mapping[str, Any]]) -> dict[str, Any]:
    """What `changes` gives for each branch, by its dotted path in the recipe."""
    return {
        f"branches.{position}.{name}": value
        for position, branch in enumerate(recipe.branches)
        for name, value in changes(branch).items()
    }


def _from_the_registry(branch: Branch) -> dict[str, Any]:
    """The backbone's name as the registry spells it, and its own size if none is given."""
    backbone = backbone_named(branch.backbone)
    size = {"size": backbone.size} if branch.size is None and backbone.size != USUAL_SIZE else {}
    return {"backbone": backbone.name, **size}


def _adjusted(recipe: Recipe, adjustments: Mapping[str, Any], unless: Mapping[str, Any]) -> Recipe:
    """The recipe with those adjustments that the settings `unless` do not name."""
    if not adjustments:
        return recipe
    named = {place for path, value in unless.items() for place in _named_places(recipe, path, value)}
    return recipe.with_settings({path: value for path, value in adjustments.items() if path not in named})


def _named_places(recipe: Recipe, path: str, value: Any) -> list[str]:
    places = list(recipe.places(path))
    if isinstance(value, list) and all(isinstance(part, Mapping) for part in value):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        places += [place for name, part in value.items() for place in _named_places(recipe, f"{path}.{name}", part)]
    return places


def _for_own_backbones(recipe: Recipe, before: Recipe) -> dict[str, Any]:
    """A user's file that takes another backbone's place has one depth, and may have a size of its own."""
    earlier = {position: branch.backbone for position, branch in enumerate(before.branches)}
    adjustments: dict[str, Any] = {}
    for position, branch in enumerate(recipe.branches):
        if backbone_named(branch.backbone).is_own and branch.backbone != earlier.get(position):
            adjustments[f"branches.{position}.pooling.depths"] = 1
            adjustments[f"branches.{position}.size"] = stored_size(branch.backbone) or branch.size
    return adjustments


def _for_random_weights(recipe: Recipe) -> dict[str, Any]:
    """A backbone with random weights gives dead features while it is frozen, so it trains whole."""
    if recipe.stages[0].trainable == "all" or not any(map(starts_at_random, recipe.branches)):
        return {}
    searching = {"space": "extract", "search": "held-out"}
    return {"head.standardize": False, "head.members": None, "stages": [_FROM_SCRATCH], **searching}


def _epochs(recipe: Recipe, draft: Draft) -> dict[str, Any]:
    if draft.epochs is None:
        return {}
    positions = [position for position, stage in enumerate(recipe.stages) if solver_of(stage).iterative]
    if draft.continues:
        positions = positions[-1:]
    return {f"stages.{position}.epochs": draft.epochs for position in positions}


def _absolute_paths(branch: Branch) -> dict[str, Any]:
    """So that the run's recipe.yaml works from any folder."""
    paths = {"backbone": Path(branch.backbone), "weights": Path(branch.weights)}
    return {name: str(path.expanduser().absolute()) for name, path in paths.items() if path.suffix}


def _follows_photographs(recipe: Recipe, given: Collection[str]) -> bool:
    """A recipe for one kind of image follows data that has only photographs, or takes only those of paired data."""
    wanted = {branch.modality for branch in recipe.branches}
    return len(wanted) == 1 and "fundus" in given and "oct" not in wanted.intersection(given)


def _adds_the_photograph(recipe: Recipe, draft: Draft) -> bool:
    """A probe of one backbone, as the default is, reads both images of paired data unless the user has named one."""
    is_a_probe = len(recipe.branches) == 1 and solver_of(recipe.stages[0]).name == "probe"
    return len(draft.modalities) > 1 and is_a_probe and not draft.continues and not draft.names_a_modality


def _branch_for_photographs(draft: Draft) -> Branch:
    """What the recipe would have for photographs alone. It is the same in every trial, so one pass serves them all."""
    recipe = _as_asked(draft, {})
    return recipe.with_settings(_for_photographs(recipe, stated=(), backbone=None)).branches[0]


def _for_photographs(recipe: Recipe, stated: Collection[str], backbone: str | None) -> dict[str, Any]:
    """No preparation of scans, and no shape or backbone that was meant for one, unless the user has stated it."""
    changes = _for_each_branch(recipe, _without_the_shape_of_a_retina) if recipe.prepare else {}
    if backbone is None:
        changes |= _for_each_branch(recipe, _without_a_backbone_for_scans)
    changes = {path: value for path, value in changes.items() if path not in stated}
    return {**changes, "prepare": [], **_for_each_branch(recipe, lambda _: {"modality": "fundus"})}


def _without_a_backbone_for_scans(branch: Branch) -> dict[str, Any]:
    other = backbone_named(branch.backbone).for_photographs
    return {"backbone": other} if other and branch.weights.lower() == "default" else {}


def _without_the_shape_of_a_retina(branch: Branch) -> dict[str, Any]:
    """The wide input, and the regions that it is pooled over, suit only a flattened retina."""
    height, width = branch.shape
    size = {"size": None} if height != width and not backbone_named(branch.backbone).is_own else {}
    return {"pooling.bands": 1, "pooling.centre": Pooling().centre, **size}


def _for_a_number(recipe: Recipe, stated: Mapping[str, Any]) -> Recipe:
    """Without what needs classes, which is refused if the user has `stated` it; and by default with no resizing."""
    neutral = {place: value for path, value in _WITHOUT_CLASSES.items() for place in recipe.places(path)}
    named = {place for path, value in stated.items() for place in _named_places(recipe, path, value)}
    for place, value in neutral.items():
        if place in named | {"split.shots", "split.train_shots"} and (own := recipe.places(place)[place]) != value:
            raise UserError(f"{place}={own} has no meaning in a regression: it needs classes. Leave it out.")
    augments = ["augment", *(f"stages.{n}.augment" for n, stage in enumerate(recipe.stages) if stage.augment)]
    unresized = {f"{augment}.{name}": 0 for augment in augments for name in _RESIZING}
    return _adjusted(recipe.with_settings(neutral), unresized, unless=stated)


def _check_modalities(recipe: Recipe, given: Collection[str]) -> None:
    wanted = {branch.modality for branch in recipe.branches}
    if len(wanted) > len(given):
        raise UserError(
            f"'{recipe.name}' needs an OCT scan and a fundus photograph of each eye. "
            "Give a label table with the columns `image` and `fundus`."
        )
    if missing := wanted - set(given):
        raise UserError(f"The data has no {missing.pop()} images. Leave out that `modality`.")


def _check_random_layers(recipe: Recipe, branch: Branch, setting: str) -> None:
    """No layer may keep its random first weights, and no probe may be fitted to what such a layer gives.

    A later stage does not mend that probe: it starts from it, and keeps it unless an epoch does better.
    """
    first, solver = recipe.stages[0], solver_of(recipe.stages[0])
    if starts_at_random(branch) and first.trainable != "all":
        raise UserError(
            f"{branch.backbone} starts from random weights, which the first stage would leave frozen. "
            "Leave out your settings of the stages, or use --set 'stages=[{trainable: all, batch_norm: train}]'."
        )
    all_frozen = all(stage.trainable == "head" for stage in recipe.stages)
    if branch.attention != "none" and (not solver.iterative or all_frozen):
        fault = "`trainable: head`" if solver.iterative else f"a {solver.name}"
        raise UserError(
            f"CBAM starts from random weights, and {fault} does not train it. Train it with "
            f"--set 'stages=[{{trainable: top, learning_rate: 1.0e-4}}]', or use --set {setting}.attention=none."
        )
    if branch.projection and not solver.iterative:
        raise UserError(
            f"A projection starts from random weights, and a {solver.name} does not train it. Train it with "
            f"--set 'stages=[{{trainable: head}}]', or use --set {setting}.projection=null."
        )

"""A recipe: all that decides a model. A setting has one name, its dotted path, such as `head.units`."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from .support import yaml_files
from .support.cache import key_of
from .support.errors import UserError, unknown

NO_BATCH_NORM_DIVISOR = 3  # of such a backbone's `weight_scale` rate; DINOv2 gained less without it
USUAL_SIZE = (224, 224)
MAX_BRANCHES = 8
OPTIMIZER_NAMES = {"adam": "Adam", "rmsprop": "RMSprop", "sgd": "SGD", "adadelta": "Adadelta"}  # in Keras and papers
NOT_IN_A_REQUEST = {"description", "space", "search", "oracle", "phantoms"}  # they do not bear on one fit
Fraction = Annotated[float, Field(ge=0, lt=1)]
NonNegative = Annotated[float, Field(ge=0)]
Penalty = Annotated[float, Field(ge=1e-4)]
Count = Annotated[int, Field(ge=1)]
Side = Annotated[int, Field(ge=32, le=2048)]
Width = Annotated[int, Field(ge=1, le=16384)]
Step = Literal["find-scan", "remove-fill", "flatten", "crop", "normalize", "dark-vitreous"]


class Settings(BaseModel):
    """A part of a recipe, or of another YAML file. It cannot be changed, and refuses unknown names."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)


class Pooling(Settings):
    """How a backbone's feature maps become one vector."""

    depths: Annotated[int, Field(ge=1, le=4)] = 1  # how many of the backbone's taps are averaged, deepest first
    bands: Annotated[int, Field(ge=1, le=8)] = 1  # horizontal strips, each with its own mean
    centre: Annotated[float, Field(gt=0, le=1)] = 1  # the share of the width that the means cover
    max_depths: Annotated[int, Field(ge=0, le=4)] = 0  # how many of those taps also give their overall maximum
    root: bool = False  # take the square root, which evens out rare, strong responses


class Branch(Settings):
    """One way from an image to features: a backbone at one input size, and its pooling."""

    backbone: str = "densenet201"  # a name from the backbone registry, or a .keras file
    weights: str = "default"  # "default" (the registry's), "none" or a file
    modality: Literal["oct", "fundus"] = "oct"
    size: tuple[Side, Side] | None = None  # height and width; `resolve` gives the backbone's own by default
    single_channel: bool = False  # sum the first kernel over its colour channels
    normalization: Literal["imagenet", "caffe", "symmetric", "unit", "raw"] | None = None  # the weights' by default
    attention: Literal["none", "cbam"] = "none"
    pooling: Pooling = Pooling()
    projection: Width | None = None

    @field_validator("size", mode="before")
    @classmethod
    def _square(cls, size: Any) -> Any:
        return (size, size) if isinstance(size, int) else size

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of its input."""
        return self.size or USUAL_SIZE


class Reading(Settings):
    """The features of a branch that a member reads: what it would pool with no more than these depths."""

    branch: Annotated[int, Field(ge=0)] = 0
    depths: Annotated[int, Field(ge=1, le=4)] = 4
    max_depths: Annotated[int, Field(ge=0, le=4)] = 4


class HiddenLayers(Settings):
    """The dense layers of a head, or of an ensemble's member."""

    layers: Annotated[int, Field(ge=0, le=8)] = 0
    units: Width = 256
    activation: Literal["relu", "elu", "tanh", "leaky_relu"] = "relu"
    dropout: Fraction = 0


class Optimization(Settings):
    """How gradient descent trains a stage, or an ensemble's member."""

    optimizer: Literal["adam", "rmsprop", "sgd", "adadelta"] = "adam"
    learning_rate: Annotated[float, Field(gt=0)] = 1e-3
    momentum: Fraction = 0  # of SGD only
    l2: NonNegative = 0  # times the sum of squares of the trained kernels, added to the loss
    batch_size: Annotated[int, Field(ge=1, le=4096)] = 32
    epochs: Count = 30


class Member(Optimization, HiddenLayers):
    """One model of an ensemble: a linear probe and, with `layers`, a network beside it."""

    share: Annotated[float, Field(gt=0)] = 1
    reads: Annotated[tuple[Reading, ...], Field(min_length=1)] = (Reading(),)
    views: Count | None = None  # it learns from no more than the first so many of the recipe's views
    shift: bool = True  # in a stage with `balance`, raise the logits of rare classes, so that all count alike
    penalty: Penalty | None = None


class Head(HiddenLayers):
    """The classifier, from the branches' features to the logits."""

    standardize: bool = False  # scale each feature by its mean and deviation in the training data
    batch_norm: bool = False
    members: Annotated[tuple[Member, ...], Field(max_length=32)] | None = None  # for the solver `ensemble`


class Augmentation(Settings):
    """Random changes to training images. A view is one changed copy, and view 0 is the image. Ranges go either way."""

    views: Annotated[int, Field(ge=1, le=100)] | Literal["fresh"] = 1
    probability: Annotated[float, Field(ge=0, le=1)] = 1  # of each change but the flips, which have 0.5
    flip: bool = False
    flip_vertical: bool = False
    rotation: NonNegative = 0  # degrees
    shear: NonNegative = 0  # degrees
    shift: Fraction = 0
    zoom: Fraction = 0
    axial_scale: Fraction = 0
    brightness: Fraction = 0
    contrast: Fraction = 0
    sharpness: Fraction = 0
    colour: Fraction = 0
    speckle: Fraction = 0
    # For OCT only, and for every view but the first: see data/augment/other_slices.py.
    off_centre: Fraction = 0
    shadows: Fraction = 0
    noise: Fraction = 0

    @property
    def fixed_views(self) -> int:
        """How many views of an image can be cached."""
        return 1 if self.views == "fresh" else self.views


class Loss(Settings):
    """Class-balanced focal loss; plain cross-entropy at beta 0 and gamma 0."""

    beta: Fraction = 0
    gamma: NonNegative = 0


class Schedule(Settings):
    """The learning rate is multiplied by `factor` every `epochs` epochs, or after a plateau that long."""

    kind: Literal["constant", "step", "plateau", "cosine"] = "constant"  # a cosine falls over all the stage's epochs
    warmup: Fraction = 0  # the share of the stage's steps over which the rate rises from 0
    epochs: Count = 5
    factor: Annotated[float, Field(gt=0, le=1)] = 0.1
    floor: NonNegative = 0


class Stage(Optimization):
    """One phase of training: which layers learn, and how."""

    solver: str = "gradient"  # a name from training/solvers/registry.py
    trainable: Literal["head", "top", "all"] = "head"  # "head" includes projections, "top" attention
    batch_norm: Literal["frozen", "train"] = "frozen"  # in the backbone
    loss: Loss = Loss()
    balance: bool = False  # weigh each class alike
    penalty: Penalty | None = None  # a probe's; by default, cross-validation chooses it
    l2_on: Literal["all", "head"] = "all"
    schedule: Schedule = Schedule()
    monitor: Literal["loss", "accuracy"] = "loss"  # on validation data; picks the epoch that is kept
    patience: Count | None = None  # stop after so many epochs with no gain
    min_gain: NonNegative = 0  # a smaller gain does not renew the patience
    smoothing: Fraction = 0  # of the labels
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1  # the share of the rate that the first trained layer gets
    weight_scale: Annotated[float, Field(gt=0)] | None = None  # the size of kernels that the rate is meant for
    average: Fraction = 0  # keep the mean weights of this last share of the epochs, and not the best epoch's
    augment: Augmentation | None = None  # in place of the recipe's
    refit: bool = False  # then fit the first stage again on every label, and keep the better of the two backbones
    margin: float = 1  # with `refit`, the standard errors by which the trained backbone must be the better one


class Splitting(Settings):
    """How the data is divided into training, validation and test splits."""

    method: Literal["patient", "given", "third"] = "patient"
    validation: Annotated[float, Field(gt=0, lt=1)] = 0.15
    test: Fraction = 0.15  # with 0, every label is trained on
    shots: Annotated[int, Field(ge=2)] | None = None  # images a class, for training and validation together
    train_shots: Count | None = None  # images a class for training, with the validation split extra

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test together must be less than 1")
        if self.shots and self.train_shots:
            raise ValueError("give shots or train_shots, not both")
        return self


class Recipe(Settings):
    """A model and its training: preparation, branches, a head, stages, and the split."""

    name: str = "custom"
    description: str = ""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    prepare: tuple[Step, ...] = ()  # for OCT only, before resizing
    augment: Augmentation = Augmentation()
    branches: Annotated[tuple[Branch, ...], Field(min_length=1, max_length=MAX_BRANCHES)] = (Branch(),)
    covariates: Annotated[tuple[str, ...], Field(max_length=200)] = ()  # columns of the table, read beside the images
    head: Head = Head()
    stages: Annotated[tuple[Stage, ...], Field(min_length=1)] = (Stage(),)
    relabel_slices: bool = False  # with one label a volume: learn the slices that show no lesion as healthy
    split: Splitting = Splitting()
    space: str = "extract"  # what `tune` searches unless it is given another
    search: Literal["cross-validated", "held-out"] | None = None  # how `tune` scores and combines trials
    oracle: Literal["octkeras", "keras-tuner"] = "octkeras"  # whose Bayesian optimizer picks them
    phantoms: Literal["classes", "findings"] = "classes"  # what stands in when there is no DATA

    @property
    def inputs(self) -> list[tuple[str, tuple[int, int]]]:
        """The model's inputs, as modality and size. Branches that agree in both share one."""
        return list(dict.fromkeys((branch.modality, branch.shape) for branch in self.branches))

    def in_stage(self, position: int) -> "Recipe":
        """The recipe with that stage's own augmentation, if it has one."""
        return self.model_copy(update={"augment": self.stages[position].augment or self.augment})

    def with_settings(self, settings: Mapping[str, Any]) -> "Recipe":
        """A copy with values at dotted paths replaced. A list is entered by position, `last` or `all`."""
        content = self.model_dump(mode="json")
        for path, value in settings.items():
            _assign(content, path, value)
        return validated(Recipe, content, "the recipe")

    def places(self, path: str) -> dict[str, Any]:
        """The values that a dotted path stands for, by their own paths."""
        return {place: node[key] for place, node, key in _places(self.model_dump(mode="json"), path)}

    def key(self) -> str:
        """A hash of every setting that bears on the stages, by which checkpoints are named."""
        return key_of(self.model_dump(mode="json", exclude={"oracle", "covariates"}))

    def to_yaml(self) -> str:
        """Every setting, as text that `load_recipe` reads back."""
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def load_recipe(name_or_path: str | Path) -> Recipe:
    """The recipe of that shipped name or file. One that `extends` a shipped one holds dotted paths to change."""
    path = yaml_files.locate("recipe", name_or_path)
    content = {"name": path.stem, **yaml_files.read_yaml(path)}
    if "extends" not in content:
        return validated(Recipe, content, f"'{path}'")
    base, known = content.pop("extends"), yaml_files.shipped("recipe")
    if not isinstance(base, str) or base not in known:
        raise unknown("recipe to extend", base, known)
    return load_recipe(known[base]).with_settings({str(key): value for key, value in content.items()})


def own_settings(name_or_path: str | Path) -> dict[str, Any]:
    """What a user's recipe file states itself, by dotted path. A shipped recipe states nothing of the user's."""
    path = yaml_files.locate("recipe", name_or_path)
    if path in yaml_files.shipped("recipe").values():
        return {}
    return {str(key): value for key, value in yaml_files.read_yaml(path).items() if key != "extends"}


def parse_setting(text: str) -> tuple[str, Any]:
    """From `PATH=VALUE`, as typed after --set, to the path and the value, which is read as YAML."""
    path, equals, value = text.partition("=")
    if not equals:
        raise UserError(f"The setting '{text}' has no value. Write PATH=VALUE, such as head.units=256.")
    try:
        return path.strip(), yaml.safe_load(value)
    except yaml.YAMLError:
        raise UserError(f"The value in '{text}' is not valid YAML. Write a number, a word or a [list].") from None


Model = TypeVar("Model", bound=BaseModel)
_PARTS: dict[str, type[Settings]] = {"branches": Branch, "stages": Stage}


def validated(model: type[Model], content: Any, where: str) -> Model:
    """Parse settings, and name what is wrong with them by its dotted path."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        path = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            raise UserError(f"Unknown setting '{path}' in {where}. Check its spelling against the docs.") from None
        given = "" if isinstance(fault["input"], dict) else f" (it is {fault['input']!r:.80})"
        reason = fault["msg"].removeprefix("Value error, ")
        raise UserError(f"Cannot use {f'{path} in ' if path else ''}{where}{given}: {reason}.") from None


def _assign(content: dict[str, Any], path: str, value: Any) -> None:
    for place, node, key in list(_places(content, path)):
        if isinstance(value, Mapping) and isinstance(node[key], dict):
            for name, inner in value.items():
                _assign(content, f"{place}.{name}", inner)
        elif place in _PARTS and isinstance(value, list):  # with their defaults, so that later paths find them
            node[key] = [validated(_PARTS[place], part, f"'{place}'").model_dump(mode="json") for part in value]
        else:
            node[key] = deepcopy(value)


def _places(node: Any, path: str, done: tuple[str, ...] = ()) -> Iterator[tuple[str, Any, Any]]:
    """Each place that a path stands for: its own path, its container, and its key in that."""
    part, *rest = path.strip().lower().split(".")[len(done) :]
    keys: list[Any] = [part]
    if isinstance(node, list) and node:
        positions = {str(n): [n] for n in range(len(node))} | {"last": [len(node) - 1], "all": list(range(len(node)))}
        if part not in positions:
            raise unknown(f"position in the setting '{path}':", part, positions)
        keys = positions[part]
    elif not isinstance(node, dict):
        raise UserError(f"Unknown setting '{path}': '{'.'.join(done)}' takes a value, and has no parts.")
    elif part not in node:
        raise unknown(f"part of the setting '{path}':" if "." in path else "setting", part, node)
    for key in keys:
        if rest:
            yield from _places(node[key], path, (*done, str(key)))
        else:
            yield ".".join((*done, str(key))), node, key


def flattened(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of a recipe's `model_dump`, by its dotted path."""
    if isinstance(node, list) and node and isinstance(node[0], Mapping):
        node = dict(enumerate(node))
    if not isinstance(node, Mapping):
        yield path, node
        return
    for name, value in node.items():
        yield from flattened(value, f"{path}.{name}" if path else name)

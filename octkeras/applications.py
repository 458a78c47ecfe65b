"""The papers' models, for your own Keras code. They are built of the branches and heads that the commands train.

Each takes pixels of 0 to 255, as `octkeras.datasets` gives them, and normalizes them as its weights expect. It gives
probabilities, and is not compiled. After this import, `keras.saving.load_model` knows our layers.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

import keras

from .models.assembly import assembled, frozen_maps
from .models.layers import register_layers
from .recipe import Recipe, Stage, load_recipe
from .resolve import default_size, starts_at_random, with_checked_branches
from .support.docstrings import documents_options
from .support.errors import BadValue, unknown

__all__ = ["MSSRN", "SRN", "M2LCNet", "backbone", "feature_extractor", "fine_tuner", "multi_scale"]

Size = int | tuple[int, int] | None
_OF_THE_HEAD = ("layers", "units", "activation", "dropout")

register_layers()


class ModelOptions(TypedDict, total=False):
    """The keywords that the builders share.

    Args:
        weights: "default" or "imagenet" for the backbone's published weights, a file, or None for random ones.
        modality: "oct" for one channel (the default), or "fundus" for three.
        attention: Whether CBAM follows the backbone. It always trains.
        layers: How many hidden layers the head has.
        units: Of each hidden layer.
        activation: Theirs: "relu", "elu", "tanh" or "leaky_relu".
        dropout: The rate after each, or with none before the last layer.
        multilabel: Whether the outputs are sigmoids, not a softmax.
        logits: Whether to leave that last activation out.
    """

    weights: str | Path | None
    modality: str
    attention: bool
    layers: int
    units: int
    activation: str
    dropout: float
    multilabel: bool
    logits: bool


def feature_extractor(
    backbone: str | Path, classes: int, *, size: Size = None, **options: Unpack[ModelOptions]
) -> keras.Model:
    """From a backbone's name to the Bayesian transfer paper's extractor: that backbone frozen, under two hidden layers.

    Args:
        backbone: A name from `octkeras.list()`, or your own .keras file.
        classes: How many outputs it has.
        size: The height and width of its input; by default those of `octkeras.datasets`.
        **options

    Example:
        >>> model = feature_extractor("densenet201", len(sets.classes), size=(128, 384))
    """
    recipe = _recipe("bayesian-transfer", options, [_branch(backbone, size, options)])
    return _model("feature_extractor", recipe, classes, "head", options)


def fine_tuner(
    backbone: str | Path,
    classes: int,
    *,
    size: Size = None,
    trainable: str | None = None,
    **options: Unpack[ModelOptions],
) -> keras.Model:
    """As `feature_extractor`, with the backbone's top trainable. A pretrained BatchNorm stays frozen.

    Args:
        backbone: A name from `octkeras.list()`, or your own .keras file.
        classes: How many outputs it has.
        size: The height and width of its input; by default those of `octkeras.datasets`.
        trainable: "top" or "all". By default a pretrained backbone's top trains, and all of one with random weights.
        **options

    Example:
        >>> model = fine_tuner("densenet201", 4)
        >>> model.compile(keras.optimizers.Adam(1e-4), "sparse_categorical_crossentropy")
    """
    recipe = _recipe("bayesian-densenet201-finetune", options, [_branch(backbone, size, options)])
    trainable = trainable or ("all" if starts_at_random(recipe.branches[0]) else "top")
    return _model("fine_tuner", recipe, classes, trainable, options)


def multi_scale(
    backbone: str | Path,
    classes: int,
    *,
    size: Size = None,
    scales: Sequence[float] = (0.5, 1),
    trainable: str = "all",
    **options: Unpack[ModelOptions],
) -> keras.Model:
    """From a backbone's name to a model that reads one picture at several scales, each with its own copy of it.

    Args:
        backbone: A name from `octkeras.list()`, or your own .keras file.
        classes: How many outputs it has.
        size: The height and width of its input; by default those of `octkeras.datasets`.
        scales: The shares of that size that the branches see.
        trainable: "all", "top", or "head" to freeze the backbones.
        **options

    Example:
        >>> model = multi_scale("resnet18", 4, size=(128, 384), trainable="top")
    """
    if not len(scales) or not all(0 < scale <= 1 for scale in scales):
        raise BadValue(f"`scales` are shares of `size`, such as (0.5, 1), and not {scales}.")
    branch = _branch(backbone, size, options)
    shape = _recipe("ms-srn", options, [branch]).branches[0].shape
    branches = [{**branch, "size": [round(side * scale) for side in shape]} for scale in scales]
    return _model("multi_scale", _recipe("ms-srn", options, branches), classes, trainable, options, shape)


def SRN(classes: int, *, size: Size = None, depth: int = 12, **options: Unpack[ModelOptions]) -> keras.Model:
    """From a number of classes to the MS-SRN paper's small residual network, which trains from scratch.

    Args:
        classes: How many outputs it has.
        size: The height and width of its input; by default those of `octkeras.datasets`. The paper's is 224.
        depth: 8, 10 or 12 layers.
        **options

    Example:
        >>> model = SRN(4, size=224)
    """
    return multi_scale(f"srn{depth}", classes, size=size, scales=[1], **options)


def MSSRN(classes: int, *, size: Size = None, depth: int = 12, **options: Unpack[ModelOptions]) -> keras.Model:
    """From a number of classes to MS-SRN: one `SRN` on the picture, and one on the picture at half its size.

    Args:
        classes: How many outputs it has.
        size: The height and width of its input; by default those of `octkeras.datasets`. The paper's is 448.
        depth: 8, 10 or 12 layers.
        **options

    Example:
        >>> model = MSSRN(4, size=448, multilabel=True)
    """
    return multi_scale(f"srn{depth}", classes, size=size, **options)


def M2LCNet(
    classes: int,
    *,
    size: Size = None,
    backbone: str | Path = "resnet18",
    trainable: str = "all",
    **options: Unpack[ModelOptions],
) -> keras.Model:
    """From a number of classes to M2LC-Net: a backbone with CBAM for each of its inputs, "fundus" and "oct".

    Args:
        classes: How many outputs it has.
        size: The height and width of both inputs; by default those of `octkeras.datasets`. The paper's is 224.
        backbone: A name from `octkeras.list()`, or your own .keras file.
        trainable: "all", "top", or "head" to freeze the backbones.
        **options

    Example:
        >>> model = M2LCNet(4, size=224)
        >>> model.predict({"fundus": photographs, "oct": scans})
    """
    if "modality" in options:
        raise BadValue("M2LCNet reads both modalities. For one, use fine_tuner(..., attention=True, modality=...).")
    branches = [
        own.model_dump() | _branch(backbone, size, {"attention": True, **options, "modality": own.modality})
        for own in load_recipe("m2lc-net").branches
    ]
    return _model("m2lc_net", _recipe("m2lc-net", options, branches), classes, trainable, options)


def backbone(
    name: str | Path, *, size: Size = None, weights: str | Path | None = "default", modality: str = "oct"
) -> keras.Model:
    """From a backbone's name to a frozen model from pixels to its last feature map, to put layers of your own on.

    Args:
        name: One from `octkeras.list()`, or your own .keras file.
        size: The height and width of its input; by default those of `octkeras.datasets`.
        weights: "default" or "imagenet" for the published weights, a file, or None for random ones.
        modality: "oct" for one channel, or "fundus" for three.

    Example:
        >>> model = keras.Sequential([backbone("resnet18"), CBAM(), GlobalAveragePooling2D(), Dense(4, "softmax")])
    """
    recipe = _recipe("bayesian-transfer", {}, [_branch(name, size, {"weights": weights, "modality": modality})])
    return frozen_maps(recipe.branches[0])


def _branch(backbone: str | Path, size: Size, options: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(backbone, str | Path):
        raise BadValue(
            f"The backbone is a {type(backbone).__name__} here. Give a name from `octkeras.list()`, "
            "or save your model and give the path of its .keras file."
        )
    weights, modality = options.get("weights", "default"), options.get("modality", "oct")
    return {
        "backbone": str(backbone),
        "weights": "default" if weights == "imagenet" else str(weights),
        "modality": modality,
        "size": default_size(modality, str(backbone)) if size is None else size,
        "attention": "cbam" if options.get("attention") else "none",
    }


def _recipe(paper: str, options: Mapping[str, Any], branches: list[dict[str, Any]]) -> Recipe:
    for name in options.keys() - ModelOptions.__annotations__.keys():
        raise unknown("option", name, ["size", *ModelOptions.__annotations__])
    head = {f"head.{name}": options[name] for name in _OF_THE_HEAD if name in options}
    return with_checked_branches(load_recipe(paper).with_settings({"branches": branches, **head}))


def _model(
    name: str,
    recipe: Recipe,
    classes: int,
    trainable: str,
    options: Mapping[str, Any],
    shape: tuple[int, int] | None = None,
) -> keras.Model:
    stage = Recipe().with_settings({"stages.0.trainable": trainable}).stages[0]
    if trainable == "all" and any(map(starts_at_random, recipe.branches)):
        stage = Stage(trainable="all", batch_norm="train")
    multilabel = bool(options.get("multilabel"))
    return assembled(name, recipe, stage, classes, multilabel, bool(options.get("logits")), shape)


for _builder in (feature_extractor, fine_tuner, multi_scale, SRN, MSSRN, M2LCNet):
    documents_options(_builder, ModelOptions)

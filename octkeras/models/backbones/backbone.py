"""What every backbone defines. A family subclasses `Backbone`, and overrides what it does in its own way."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from ...support.errors import UserError
from .normalization import Normalization

# NumPy's and Keras's types. `list` imports every family, and must not wait for either library.
Array = Any
Tensor = Any
Layer = Any
Model = Any
Shapes = Mapping[str, tuple[int, ...]]  # of a weight file's tensors, by name

TIMM_VARIABLES = {"kernel": "weight", "gamma": "weight", "bias": "bias", "beta": "bias"}
TIMM_VARIABLES |= {"moving_mean": "running_mean", "moving_variance": "running_var"}
TIMM_KERNEL_AXES = {"Dense": (1, 0), "Conv2D": (2, 3, 1, 0), "DepthwiseConv2D": (2, 3, 0, 1)}


@dataclass(frozen=True)
class Source:
    """Where a backbone's pretrained weights are published."""

    publisher: Literal["timm", "keras", "octkeras"]
    location: str  # a repository on huggingface.co, a URL, or the name of a file beside this one
    digest: str | None  # the file's SHA-256; of Keras's, the MD5 that Keras itself checks


def timm_source(model: str, sha256: str) -> Source:
    """From a model's name in timm and its file's hash, to where it is published."""
    return Source("timm", f"timm/{model}", sha256)


@dataclass(frozen=True)
class Backbone:
    """A network from pixels to feature maps: how to build it, where to pool it, and how to load its weights."""

    name: str
    description: str
    weights: Source | None = None
    _: KW_ONLY
    taps: tuple[str, ...]  # the layers that can be pooled, deepest first
    top_after: str = ""  # the top, which fine-tuning trains, is all that this layer does not depend on
    timm: tuple[str, ...] = ()  # the architectures in timm whose weights it takes
    kernel_values: int | None = None  # in all its kernels together, by which its weight files are recognized
    normalization: Normalization = "imagenet"
    size: tuple[int, int] = (224, 224)
    smallest: int = 32  # side of the input
    column_layer: str = ""  # with its default weights, where `unfamiliar` looks if not at the second tap
    for_photographs: str = ""  # the backbone that reads them in its place, if its weights know only scans

    is_own: ClassVar[bool] = False  # whether it is the user's own model file
    faster_in_bfloat16: ClassVar[bool] = True  # in training, on a CPU that has it
    timm_unused: ClassVar[tuple[str, ...]] = ("classifier.", "fc.", "AuxLogits.")  # tensors that we leave out
    timm_assumed: ClassVar[str] = ""  # what neither a file's tensors nor the user can tell us

    @property
    def is_shipped(self) -> bool:
        """Whether its weights come with the package."""
        return bool(self.weights and self.weights.publisher == "octkeras")

    def build(self, x: Tensor, keras_layout: bool) -> Tensor:
        """From normalized pixels to the last map, or to every tap if the last does not follow from the others.

        Where timm's network and Keras's differ, `keras_layout` chooses.
        """
        raise NotImplementedError

    def stock_model(self, shape: tuple[int, ...]) -> Model:
        """The network that a Keras weight file of this backbone was saved from."""
        import keras

        x = keras.Input(shape)
        return keras.Model(x, self.build(x, keras_layout=True))

    def keras_normalization(self, stock: Model) -> Normalization:
        """What the weights of a Keras file expect, once they are loaded into `stock_model`."""
        return self.normalization

    def fits(self, shapes: Shapes) -> bool:
        """Whether a file with these tensors, timm's or Keras's, is of this network."""
        kernels = [shape for key, shape in shapes.items() if len(shape) > 1 and not key.startswith(self.timm_unused)]
        return sum(map(math.prod, kernels)) == self.kernel_values

    def shaped_like(self, path: Path, shapes: Shapes) -> Self:
        """This backbone with whatever of its architecture a timm file decides."""
        return self

    def takes_timm(self, architecture: str) -> bool:
        """Whether the weights of this architecture in timm fit it."""
        return architecture in self.timm

    def follows_timm_argument(self, name: str, value: Any) -> bool:
        """Whether we compute the same as a timm model that was made with this argument."""
        return name == "num_classes"

    def timm_key(self, key: str) -> str:
        """What timm calls the tensor that a file has under this key."""
        return key

    def timm_name(self, layer: str) -> str:
        """What timm calls the layer of this name."""
        return layer

    def from_timm(self, layer: Layer, take: Callable[[str], Array]) -> list[Array]:
        """An array for each of the layer's weights. `take` gives the file's tensor of a name.

        Override it for tensors that are fused, split or resized, such as attention's and position embeddings.
        """
        prefix, axes = self.timm_name(layer.name), TIMM_KERNEL_AXES.get(type(layer).__name__)
        if type(layer).__name__ == "LayerScale":
            return [take(f"{prefix}.gamma")]
        arrays = [take(f"{prefix}.{TIMM_VARIABLES[variable.name]}") for variable in layer.weights]
        if axes is None and any(array.ndim > 1 for array in arrays):
            raise NotImplementedError(f"{type(self).__name__}.from_timm must order the axes of {layer.name}.")
        return [array.transpose(axes) if axes and array.ndim == len(axes) else array for array in arrays]

    def check_timm_file(self, path: Path, tensors: Mapping[str, Array], ported: bool) -> None:
        """Refuse a file whose tensors contradict its config.json. `ported` is whether that names a tf_ model."""

    def mismatch(self, path: Path, reason: str) -> UserError:
        """The error for a weight file that does not fit it."""
        return UserError(
            f"The weights in '{path}' do not fit {self.name}: {reason}. "
            "Give the file of this backbone, or name the backbone that the file belongs to."
        )

    def layers_below_top(self, branch: Model) -> list[Layer]:
        """From a branch to the layers that stay frozen while the top trains."""
        import keras

        return keras.Model(branch.input, branch.get_layer(self.top_after).output).layers

    def faster_top(self, top: Model) -> Model:
        """A model that computes what `top` does, with its weights, and trains faster on a CPU."""
        return top

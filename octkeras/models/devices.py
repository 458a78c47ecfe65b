"""The hardware, and the few things that TensorFlow and JAX do differently."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ..support.errors import UserError
from ..support.threads import CORES
from .keras_internals import all_layers

_BFLOAT16_REWRITE = "auto_mixed_precision_onednn_bfloat16"  # of TensorFlow's graphs; it does nothing without oneDNN
_CUDNN = "nvidia-cudnn-cu12"


@dataclass(frozen=True)
class Device:
    """What Keras computes on."""

    name: str
    gpu: bool = False
    strategy: Any = None  # a MirroredStrategy, with several GPUs

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync if self.strategy else 1

    def scope(self) -> AbstractContextManager[Any]:
        """The context in which variables must be made."""
        return self.strategy.scope() if self.strategy else nullcontext()


@cache
def device() -> Device:
    """The GPUs if there are any, else the CPU."""
    backend = keras.backend.backend()
    cpu = Device(f"CPU, {CORES} cores ({backend})")
    if backend == "jax":
        import jax

        first = jax.devices()[0]
        if first.platform != "gpu":
            return cpu
        _require_cudnn_for(first.device_kind, getattr(first, "compute_capability", ""))
        return Device(f"{first.device_kind} (jax, mixed precision)", gpu=True)
    if backend != "tensorflow":
        raise UserError(f"The Keras backend '{backend}' is not supported. Set KERAS_BACKEND to tensorflow or jax.")
    import tensorflow as tf

    tf.get_logger().addFilter(lambda record: "retracing" not in record.getMessage())  # each trial is a new model
    cards = tf.config.get_visible_devices("GPU")
    if not cards:
        return cpu
    with suppress(RuntimeError):  # too late in a notebook that has used the GPU already
        for card in cards:
            tf.config.experimental.set_memory_growth(card, True)
    for details in map(tf.config.experimental.get_device_details, reversed(cards)):
        name = details.get("device_name", "GPU")
        _require_cudnn_for(name, ".".join(map(str, details.get("compute_capability", ()))))
    strategy = tf.distribute.MirroredStrategy() if len(cards) > 1 else None
    return Device(f"{len(cards)} x {name} (tensorflow, mixed precision)", gpu=True, strategy=strategy)


def _require_cudnn_for(card: str, capability: str) -> None:
    """Refuse a card that pip's cuDNN has dropped. Its first convolution would fail, and not say why."""
    if not capability.replace(".", "").isdigit() or float(capability) >= 7.5:
        return
    with suppress(metadata.PackageNotFoundError):  # the system's own cuDNN does not tell its version
        version = metadata.version(_CUDNN)
        if [int(part) for part in version.split(".")[:2]] >= [9, 11]:
            raise UserError(
                f"The {card} has compute capability {capability}, and cuDNN {version} needs 7.5 or more. "
                f'Run: pip install "{_CUDNN}<9.11". Or set CUDA_VISIBLE_DEVICES=-1 to use the CPU.'
            )


@contextmanager
def mixed_precision(*models: keras.Model) -> Iterator[None]:
    """On a GPU, these models compute in float16 meanwhile. Their weights, and what is saved, stay float32."""
    layers = [layer for model in models for layer in all_layers(model)] if device().gpu else []
    layers = [layer for layer in layers if layer.compute_dtype != "float16"]  # an enclosing block restores those
    before = [layer.dtype_policy for layer in layers]
    for layer in layers:
        if not isinstance(layer, keras.layers.InputLayer):
            layer.dtype_policy = "mixed_float16"
    try:
        yield
    finally:
        for layer, policy in zip(layers, before, strict=True):
            layer.dtype_policy = policy


def has_bfloat16() -> bool:
    """Whether TensorFlow runs on a CPU with bfloat16 of its own; emulated, it is slower. Only Linux says so."""
    facts = Path("/proc/cpuinfo")
    if keras.backend.backend() != "tensorflow" or device().gpu or not facts.exists():
        return False
    return "avx512_bf16" in facts.read_text().split()


@contextmanager
def bfloat16_steps() -> Iterator[None]:
    """Meanwhile, compiled steps convolve in bfloat16. Weights, means and the loss stay float32."""
    import tensorflow as tf

    before = tf.config.optimizer.get_experimental_options().get(_BFLOAT16_REWRITE, False)
    tf.config.optimizer.set_experimental_options({_BFLOAT16_REWRITE: True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({_BFLOAT16_REWRITE: before})


@contextmanager
def exact_float32() -> Iterator[None]:
    """Meanwhile, float32 is multiplied in full. Newer cards otherwise use a mantissa of ten bits."""
    if keras.backend.backend() == "jax":
        import jax

        with jax.default_matmul_precision("highest"):
            yield
        return
    import tensorflow as tf

    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an error means that memory ran out. TensorFlow has a class for it, and JAX only a message."""
    named = type(error).__name__ == "ResourceExhaustedError" or "RESOURCE_EXHAUSTED" in str(error)
    return named or isinstance(error, MemoryError)


def gradients(total: Callable[[list[Any]], Any], at: list[np.ndarray]) -> list[np.ndarray]:
    """The gradient of a scalar function with respect to each of its inputs."""
    tensors = [keras.ops.convert_to_tensor(array) for array in at]
    if keras.backend.backend() == "jax":
        import jax

        return [np.asarray(gradient) for gradient in jax.grad(total)(tensors)]
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(tensors)
        value = total(tensors)
    return [gradient.numpy() for gradient in tape.gradient(value, tensors)]

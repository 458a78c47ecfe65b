"""From a function of batches to a runner of single items, which it calls in batches of one size.

TensorFlow must never convolve a batch of one. It then fixes the layout of the kernel, for which oneDNN has only its
reference code on a CPU with AVX2: a minute for DenseNet121. oneDNN is on by default on Windows and newer Intel laptops.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from ..support.threads import in_threads
from .onnx.runner import Runner

SMALLEST_BATCH = 2


def batched_runner(
    forward: Callable[[list[np.ndarray]], list[np.ndarray]], size: int, mapping: Callable[..., Iterable[Any]] = map
) -> Runner:
    """From `forward`, which maps a batch of each input to a batch of each output, to a runner of single items.

    `mapping` calls it on the batches, as `map` does.
    """

    def batches(loaded: Iterator[Sequence[np.ndarray]]) -> Iterator[tuple[list[np.ndarray], int]]:
        while rows := list(islice(loaded, size)):
            padded = rows + rows[:1] * (size - len(rows))  # one shape, so one compilation
            yield [np.stack(x) for x in zip(*padded, strict=True)], len(rows)

    def run(load: Callable[[Any], Sequence[np.ndarray]], items: Iterable[Any]) -> Iterator[list[np.ndarray]]:
        loaded = in_threads(load, items, ahead=size)  # the next batch loads while this one runs
        for outputs, count in mapping(lambda batch: (forward(batch[0]), batch[1]), batches(loaded)):
            yield from ([output[row] for output in outputs] for row in range(count))

    return run

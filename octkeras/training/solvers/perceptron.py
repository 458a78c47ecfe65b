"""A small network of dense layers, trained in NumPy as Keras would train it.

Compiling one for each fold of each trial would take Keras far longer than the training does.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from ...recipe import Member
from ...tasks.task import Task

Layer = tuple[np.ndarray, np.ndarray]  # kernel and bias
_EPSILON, _LEAK = 1e-7, 0.2  # Keras's

# Each activation, and its slope as a function of its output. NumPy's `expm1` and `where` are slow.
_ACTIVATIONS: dict[str, tuple[Callable[[np.ndarray], np.ndarray], Callable[[np.ndarray], np.ndarray]]] = {
    "relu": (lambda x: np.maximum(x, 0), lambda y: y > 0),
    "elu": (lambda x: np.maximum(x, 0) + (np.exp(np.minimum(x, 0)) - 1), lambda y: np.minimum(y, 0) + 1),
    "tanh": (np.tanh, lambda y: 1 - y**2),
    "leaky_relu": (lambda x: np.maximum(x, _LEAK * x), lambda y: np.maximum(y > 0, np.float32(_LEAK))),
}


class Perceptron:
    """The network of an ensemble's member, from so many `features` to the task's logits."""

    def __init__(self, member: Member, features: int, task: Task, seed: Sequence[int]) -> None:
        self._member, self._task, self._random = member, task, np.random.default_rng(seed)
        shapes = list(pairwise([features, *[member.units] * member.layers, len(task.outputs)]))
        # The layers are views of one vector, so that the optimizer takes one step for them all.
        self._weights = np.zeros(sum((rows + 1) * columns for rows, columns in shapes), np.float32)
        self._gradient = np.zeros_like(self._weights)
        self.layers, self._layer_gradients = _as_layers(self._weights, shapes), _as_layers(self._gradient, shapes)
        for kernel, _ in self.layers[:-1]:  # the last starts at 0, so that even a few steps tell the classes apart
            limit = (6 / sum(kernel.shape)) ** 0.5
            kernel[:] = self._random.uniform(-limit, limit, kernel.shape)

    def fit(self, x: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> "Perceptron":
        """Train on the rows of `x`, each with its target and weight, for all the member's epochs."""
        optimizer, size = _Optimizer(self._member, len(self._weights)), self._member.batch_size
        with np.errstate(all="ignore"):  # a fit that diverges is told by its logits
            for _ in range(self._member.epochs):
                order = self._random.permutation(len(x))
                for start in range(0, len(x), size):
                    rows = order[start : start + size]
                    self._backpropagate(x.take(rows, axis=0), targets.take(rows, axis=0), weights[rows])
                    self._weights -= optimizer.step(self._gradient)
        return self

    def logits(self, x: np.ndarray) -> np.ndarray:
        """The logits for each row of `x`, with no dropout."""
        activate, _ = _ACTIVATIONS[self._member.activation]
        with np.errstate(all="ignore"):
            for kernel, bias in self.layers[:-1]:
                x = activate(x @ kernel + bias)
            kernel, bias = self.layers[-1]
            return x @ kernel + bias

    def _backpropagate(self, x: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        (activate, slope), dropout = _ACTIVATIONS[self._member.activation], self._member.dropout
        inputs, slopes = [x], []
        for kernel, bias in self.layers[:-1]:
            output = activate(inputs[-1] @ kernel + bias)
            kept = (self._random.random(output.shape, np.float32) >= dropout) / np.float32(1 - dropout)
            inputs.append(output * kept)
            slopes.append(slope(output) * kept)
        kernel, bias = self.layers[-1]
        error = self._task.loss_gradient(inputs[-1] @ kernel + bias, targets, weights).astype(np.float32)
        for n in reversed(range(len(self.layers))):
            kernel, (kernel_gradient, bias_gradient) = self.layers[n][0], self._layer_gradients[n]
            np.matmul(inputs[n].T, error, out=kernel_gradient)
            error.sum(axis=0, out=bias_gradient)
            if self._member.l2:
                kernel_gradient += 2 * self._member.l2 * kernel
            if n:
                error = error @ kernel.T * slopes[n - 1]


class _Optimizer:
    """Keras's rules, with its default decay rates."""

    def __init__(self, member: Member, size: int) -> None:
        self._rate, self._momentum, self._steps = member.learning_rate, member.momentum, 0
        self._mean, self._square, self._moved = np.zeros((3, size), np.float32)
        rules = {"adam": self._adam, "rmsprop": self._rmsprop, "sgd": self._sgd, "adadelta": self._adadelta}
        self.step = rules[member.optimizer]

    def _adam(self, gradient: np.ndarray) -> np.ndarray:
        self._steps += 1
        self._mean += 0.1 * (gradient - self._mean)
        self._square += 0.001 * (gradient**2 - self._square)
        rate = self._rate * (1 - 0.999**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        return rate * self._mean / (np.sqrt(self._square) + _EPSILON)

    def _rmsprop(self, gradient: np.ndarray) -> np.ndarray:
        self._square += 0.1 * (gradient**2 - self._square)
        return self._rate * gradient / np.sqrt(self._square + _EPSILON)

    def _sgd(self, gradient: np.ndarray) -> np.ndarray:
        self._mean = self._momentum * self._mean + self._rate * gradient
        return self._mean

    def _adadelta(self, gradient: np.ndarray) -> np.ndarray:
        self._square += 0.05 * (gradient**2 - self._square)
        move = gradient * np.sqrt((self._moved + _EPSILON) / (self._square + _EPSILON))
        self._moved += 0.05 * (move**2 - self._moved)
        return self._rate * move


def _as_layers(vector: np.ndarray, shapes: Sequence[tuple[int, int]]) -> list[Layer]:
    ends = np.cumsum([(rows + 1) * columns for rows, columns in shapes])
    parts = zip(np.split(vector, ends[:-1]), shapes, strict=True)
    blocks = [part.reshape(rows + 1, columns) for part, (rows, columns) in parts]
    return [(block[:-1], block[-1]) for block in blocks]

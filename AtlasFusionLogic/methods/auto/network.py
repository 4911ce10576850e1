"""A small fully connected network, trained with AdamW.

scikit-learn's cannot give a probability and a value at once, and takes longer to import than this to run.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...core.volume import Array

_HIDDEN = (64, 32)
_BATCH, _EPOCHS, _MOST_STEPS = 512, 12, 4_000
_RATE, _DECAY = 4e-3, 0.5


def sigmoid(logits: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


@dataclass(frozen=True)
class Network:
    """Rectified linear layers. Each is a matrix (outputs, inputs + 1) whose last column is the bias."""

    layers: list[Array]

    @property
    def outputs(self) -> int:
        return len(self.layers[-1])

    def activations(self, inputs: Array) -> list[Array]:
        values = [inputs]
        for layer in self.layers:
            sums = layer[:, :-1] @ values[-1]
            sums += layer[:, -1:]
            values.append(sums if layer is self.layers[-1] else np.maximum(sums, 0, out=sums))
        return values

    def __call__(self, inputs: Array) -> Array:
        """From (features, n) to (outputs, n)."""
        return self.activations(inputs)[-1]


def train(
    inputs: Array, guesses: Array, targets: Array, probabilities: int = 1, jitter: float = 0.0
) -> Network:
    """Fit `guesses + network(inputs)` to `targets`, repeatably. Arrays are (features or outputs, n).

    The first `probabilities` outputs are logits, under cross entropy. Any others are values, under absolute
    error. A target of NaN teaches nothing. `jitter` is noise on each input, in units of its spread.
    """
    random = np.random.default_rng(0)
    mean, spread = inputs.mean(axis=1), inputs.std(axis=1) + np.float32(1e-2)
    rows = np.ascontiguousarray((inputs.T - mean) / spread)
    shapes = [(after, before + 1) for before, after in pairwise([len(inputs), *_HIDDEN, len(targets)])]
    ends = np.cumsum([after * before for after, before in shapes])
    weights, slope, first, second = np.zeros((4, ends[-1]), np.float32)
    layers, slopes = (
        [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)]
        for flat in (weights, slope)
    )
    for layer in layers:
        layer[:, :-1] = random.normal(0, layer.shape[1] ** -0.5, layer[:, :-1].shape)
    network = Network(layers)
    steps = int(np.clip(_EPOCHS * len(rows) // _BATCH, 400, _MOST_STEPS))
    noise = jitter * random.standard_normal((9 * _BATCH, len(inputs)), np.float32)
    for step in range(1, steps + 1):
        batch, start = random.integers(0, len(rows), _BATCH), random.integers(8 * _BATCH)
        *values, out = network.activations((rows[batch] + noise[start : start + _BATCH]).T)
        out += guesses[:, batch]
        error = np.clip((out - targets[:, batch]) * 30, -1, 1)
        error[np.isnan(error)] = 0
        error[:probabilities] = sigmoid(out[:probabilities]) - targets[:probabilities, batch]
        for layer, gradient, value in zip(layers[::-1], slopes[::-1], values[::-1], strict=True):
            gradient[:, :-1], gradient[:, -1] = error @ value.T, error.sum(axis=1)
            if layer is not layers[0]:
                error = (layer[:, :-1].T @ error) * (value > 0)
        first += 0.1 * (slope - first + 1e-12)  # the tiny terms keep a dead unit clear of slow denormals
        second += 0.01 * (slope * slope - second + 1e-12)
        rate = _RATE * min(step / 100, 1 - step / steps)
        weights -= rate * (_DECAY * weights + first / np.sqrt(second))
    layers[0][:, :-1] /= spread
    layers[0][:, -1] -= layers[0][:, :-1] @ mean
    return network

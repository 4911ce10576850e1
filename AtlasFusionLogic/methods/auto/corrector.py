"""The corrector: networks that turn the evidence at a voxel into a probability of bone, and a CT value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.cache import Content
from ...core.volume import Array
from ...numerics.parallel import parallel_map
from .confidence import Trial, calibrate, own_estimate
from .features import Estimate
from .network import Network, sigmoid, train
from .samples import TrainingSet

NETWORKS = 3
"""Each is trained without a third of the subjects, on which it is then calibrated."""
_PROBABILITIES = 2
"""Of an `Estimate`'s rows, the first so many are probabilities."""
_JITTER = 0.3
"""So that a network cannot tell its few subjects apart, and learn each one's quirks."""
_TRUSTS = (0.25, 0.5, 0.75, 1.0)
_MOST_TRUST_IN_DRAWINGS = 0.25
"""Images that were drawn from CTs are easier than real ones, so networks that saw no others are held back."""
_CUTS = np.linspace(0.35, 0.65, 31)
"""The probabilities that may stand for even odds."""


def _guesses(plain: Estimate) -> Array:
    """What the networks correct: the logits of the plain votes, and the mean CT."""
    rows = plain.rows()
    rows[:_PROBABILITIES] = np.log((rows[:_PROBABILITIES] + 0.01) / (1.01 - rows[:_PROBABILITIES]))
    return rows


@dataclass(frozen=True)
class Corrector:
    networks: Sequence[Network]
    trust: float
    """The networks' part in a probability; the rest is the plain vote."""
    odds: float
    """The factor on the odds of bone that leaves its volume unbiased."""
    calibration: Sequence[float]
    usual_fit: float
    """The median over the library's own subjects."""
    ct_trust: float = 1.0
    """The networks' part in a CT value."""

    def __call__(self, features: Array, plain: Estimate) -> Estimate:
        outputs = np.array([network(features) for network in self.networks]) + _guesses(plain)
        outputs[:, :_PROBABILITIES] = sigmoid(outputs[:, :_PROBABILITIES])
        trust = np.array([self.trust] * _PROBABILITIES + [self.ct_trust] * 2, np.float32)[
            : outputs.shape[1], None
        ]
        bone, *rest = trust * outputs.mean(axis=0) + (1 - trust) * plain.rows()
        return Estimate(bone * self.odds / (1 + bone * (self.odds - 1)), *rest)

    def to_content(self) -> Content:
        layers = {
            f"{n} {d}": layer for n, net in enumerate(self.networks) for d, layer in enumerate(net.layers)
        }
        return layers, {name: value for name, value in vars(self).items() if name != "networks"}

    @classmethod
    def from_content(cls, arrays: Mapping[str, Array], facts: Mapping[str, Any]) -> Corrector:
        depth = len(arrays) // NETWORKS
        return cls(
            [Network([np.array(arrays[f"{n} {d}"]) for d in range(depth)]) for n in range(NETWORKS)], **facts
        )


def learn(training_sets: Sequence[TrainingSet], *, drawn: bool) -> Corrector:
    """A corrector from the training sets of at least `NETWORKS` subjects, whose images may all be `drawn`."""
    normal = [one for one in training_sets if not one.degraded]
    subjects = list(dict.fromkeys(one.subject for one in training_sets))
    third = {subject: n % NETWORKS for n, subject in enumerate(subjects)}

    def train_without(n: int) -> Network:
        seen = [
            (s.features, _guesses(s.plain), s.truth.rows()) for s in training_sets if third[s.subject] != n
        ]
        features, guesses, targets = (np.hstack(parts) for parts in zip(*seen, strict=True))
        return train(features, guesses, targets, _PROBABILITIES, _JITTER)

    networks = list(parallel_map(train_without, range(NETWORKS)))
    usual_fit = float(np.median([one.metrics.fit for one in normal]))

    def unseen(corrector: Corrector, one: TrainingSet) -> Array:
        return replace(corrector, networks=[networks[third[one.subject]]])(one.features, one.plain).bone

    def unbiased(trust: float) -> tuple[float, Corrector]:
        corrector = Corrector(networks, trust, 1.0, (), usual_fit, trust if drawn else 1.0)
        chances = [(unseen(corrector, one), one) for one in normal]
        errors = [(p > _CUTS[:, None]).sum(axis=1) / one.bone_count - 1 for p, one in chances]
        cut = float(_CUTS[np.abs(np.mean(np.clip(errors, -0.3, 0.3), axis=0)).argmin()])
        score = float(np.mean([one.dsc(p > cut) for p, one in chances]))
        return score, replace(corrector, odds=(1 - cut) / cut)

    trusts = [trust for trust in _TRUSTS if not drawn or trust <= _MOST_TRUST_IN_DRAWINGS]
    _, best = max(parallel_map(unbiased, trusts), key=lambda scored: scored[0])
    chances = ((unseen(best, one), one) for one in training_sets)
    trials = [
        Trial(one.subject, one.metrics, own_estimate(p, one.metrics), one.dsc(p > 0.5)) for p, one in chances
    ]
    return replace(best, calibration=calibrate(trials))

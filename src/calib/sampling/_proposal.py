"""What a proposal is, and its weighted draws."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import softmax

from calib.pricing import Floats, Ints

from ._frame import Frame
from ._pareto import smoothed
from ._target import Target


def kish(weights: np.ndarray) -> float:
    """The effective number of draws that carry these weights or counts."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def resample(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Systematic resampling. Repeats stay side by side, where any estimate of ESS sees them."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges, (rng.random() + np.arange(count)) * (edges[-1] / count))


@dataclass(frozen=True)
class Weighted:
    """Draws from a proposal: standardised, as points, their log-probability, and log weights."""

    standard: Floats
    points: Floats
    logp: Floats
    log_weights: Floats

    def __add__(self, other: "Weighted") -> "Weighted":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Weighted(*map(np.concatenate, pairs))

    def __getitem__(self, rows: np.ndarray) -> "Weighted":
        return Weighted(*(column[rows] for column in vars(self).values()))

    def __len__(self) -> int:
        return len(self.points)

    def weights(self, power: float = 1.0) -> Floats:
        """The normalised weights, raised to `power`; all 0 if no draw has any."""
        if not np.isfinite(self.log_weights).any():
            return np.zeros(len(self))
        return softmax(power * self.log_weights)

    @property
    def efficiency(self) -> float:
        """Effective draws for each draw made."""
        return kish(self.weights()) / len(self)

    @property
    def closeness(self) -> float:
        """Like `efficiency`, but still telling when one weight dominates."""
        return kish(self.weights(0.5)) / len(self)


class Proposal:
    """A source of weighted draws of z in a `frame`.

    Attributes
    ----------
    least_efficiency
        Below this its weights are not to be trusted, whatever their Pareto k.
    """

    frame: Frame
    least_efficiency: ClassVar[float] = 0.0

    @property
    def kind(self) -> str:
        """What its draws are called in a report."""
        return "draws"

    def propose(self, target: Target, count: int, rng: np.random.Generator, cores: int) -> Weighted:
        """`count` draws, solved and weighted."""
        raise NotImplementedError

    def judged(self, sample: Weighted) -> tuple[Floats, float]:
        """The weights by which its `sample` is resampled, and their Pareto k."""
        return smoothed(sample.log_weights)


def student_draws(
    count: int, size: int, freedom: float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Multivariate Student-t draws with unit variance, and their log-density up to a constant."""
    z = rng.standard_normal((count, size))
    z *= np.sqrt((freedom - 2) / rng.chisquare(freedom, (count, 1)))
    return z, student_density(z, freedom)


def student_density(z: Floats, freedom: float) -> Floats:
    return -0.5 * (freedom + z.shape[1]) * np.log1p((z**2).sum(1) / (freedom - 2))


def weighed(target: Target, frame: Frame, z: Floats, log_density: Floats, cores: int) -> Weighted:
    """Draws of z that were made with this `log_density`, solved and weighted."""
    points, logp = frame.points(z)
    inside = logp > -np.inf
    if inside.any():
        logp[inside] += target.logp_batch(points[inside], cores)
    return Weighted(z, points, logp, logp - log_density)

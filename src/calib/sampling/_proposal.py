"""Student-t proposals in a frame: their weighted draws, and the frame that suits them best."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from calib.pricing import Floats

from ._frame import Frame, bounded_variables
from ._modes import Mode
from ._target import Target

GOOD_EFFICIENCY = 0.7
MOST_FLIPS = 4
# Weights are flattened until this share of the draws count, before a proposal learns from them.
_LEAST_SHARE = 0.3


def kish(weights: np.ndarray) -> float:
    """The effective number of draws that carry these weights or counts."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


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


def propose(
    target: Target,
    frame: Frame,
    count: int,
    rng: np.random.Generator,
    cores: int,
    heavy: bool = True,
) -> Weighted:
    """Draws of z with unit variance, Student-t if `heavy` or else normal, and their weights."""
    if heavy:
        # Heavier tails would miss the thin shell in which many dimensions put their mass.
        z, log_density = student_draws(count, target.size, 6.0 + 3 * target.size, rng)
    else:
        z = rng.standard_normal((count, target.size))
        log_density = -0.5 * (z**2).sum(axis=1)
    return weighed(target, frame, z, log_density, cores)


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


def best_frame(
    target: Target,
    mode: Mode,
    seed: int,
    cores: int,
    widest: float = np.inf,
    flips: int = MOST_FLIPS,
) -> tuple[Frame, Weighted]:
    """The frame whose pilot sample has the most even weights, and that sample.

    The bounded variables are tried on their natural scale, all together and then up to `flips`
    of them one at a time, unless their deviation on the real line is over `widest`.
    """

    def pilot(natural: list[str]) -> tuple[Frame, Weighted]:
        frame = Frame.at(target, mode, natural)
        return frame, propose(target, frame, 96 + target.size, np.random.default_rng(seed), cores)

    # The scale matters only to variables that range widely on it.
    spread = {
        name: mode.deviations[target.slices[name]].max() for name in bounded_variables(target)
    }
    names = [
        name for name in sorted(spread, key=lambda n: -spread[n]) if 1e-3 < spread[name] < widest
    ]
    best = pilot(names)
    for flipped in [set(names), *({name} for name in names[:flips] if len(names) > 1)]:
        if not flipped or best[1].efficiency > GOOD_EFFICIENCY:
            break
        natural = flipped.symmetric_difference(best[0].natural)
        other = pilot([name for name in names if name in natural])
        best = max(best, other, key=lambda tried: tried[1].closeness)
    return best


def adapted(frame: Frame, sample: Weighted) -> Frame:
    """The frame moved towards the sample's weighted mean and covariance, where they beat noise."""
    power = 1.0
    while 0 < kish(sample.weights(power)) < _LEAST_SHARE * len(sample) and power > 1e-6:
        power *= 0.8
    # The proposal's own moments are known, so only the weights' departure from even counts.
    excess, z = sample.weights(power) - 1 / len(sample), sample.standard
    identity = np.eye(z.shape[1])
    shift = _shrunk(excess @ z, excess**2 @ z**2)
    second = (z.T * excess) @ z - np.outer(shift, shift)
    noise = (z.T**2 * excess**2) @ z**2
    overall = np.trace(second) / len(identity) * identity
    values, vectors = np.linalg.eigh(identity + overall + _shrunk(second - overall, noise))
    root = frame.root @ (vectors * np.sqrt(np.maximum(values, 0.2)))
    return replace(frame, centre=frame.centre + frame.root @ shift, root=root)


def _shrunk(estimate: Floats, variances: Floats) -> Floats:
    """James-Stein shrinkage towards zero."""
    return estimate * max(0.0, 1 - variances.sum() / max((estimate**2).sum(), 1e-300))

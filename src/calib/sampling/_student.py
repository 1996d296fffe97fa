"""One Student-t as the proposal, and the ways to find the frame that suits it best."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from calib.pricing import Floats
from calib.runtime import parallel_map

from ._frame import Frame, bounded_variables
from ._modes import Mode
from ._proposal import Proposal, Weighted, kish, student_draws, weighed
from ._target import Target

GOOD_EFFICIENCY = 0.7
MOST_FLIPS = 4
# Weights are flattened until this share of the draws count, before a proposal learns from them.
_LEAST_SHARE = 0.3
_LEAST_AXES, _LEAST_PRECISION = 64, 0.3


@dataclass(frozen=True)
class Student(Proposal):
    """Draws of z with unit variance."""

    frame: Frame

    def propose(self, target: Target, count: int, rng: np.random.Generator, cores: int) -> Weighted:
        # Heavier tails would miss the thin shell in which many dimensions put their mass.
        z, log_density = student_draws(count, target.size, 6.0 + 3 * target.size, rng)
        return weighed(target, self.frame, z, log_density, cores)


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
        rng = np.random.default_rng(seed)
        return frame, Student(frame).propose(target, 96 + target.size, rng, cores)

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


def matched(target: Target, frame: Frame, rng: np.random.Generator, cores: int) -> Frame:
    """The Gaussian whose slopes fit the posterior's best, over the Gaussian of `frame`.

    It has the skew and the second derivatives that Gauss-Newton leaves out. A gradient says as much
    about them as one weight for each dimension, so a few hundred do what many thousand draws would.
    """
    size = target.size
    # Opposite points on orthogonal axes keep shift and curvature free of each other's noise.
    turns = rng.standard_normal((-(-_LEAST_AXES // size), size, size))
    axes = np.sqrt(size) * np.linalg.qr(turns)[0].reshape(-1, size)
    z = np.vstack([axes, -axes])
    found = parallel_map(partial(frame.logp_and_gradient, target), z, cores)
    logp, gradients = map(np.array, zip(*found, strict=True))
    usable = np.isfinite(logp) & np.isfinite(gradients).all(axis=1)
    excess = np.where(usable[:, None], gradients + z, 0.0)
    bend = z.T @ excess / len(z)
    values, vectors = np.linalg.eigh(np.eye(size) - 0.5 * (bend + bend.T))
    root = vectors / np.sqrt(np.maximum(values, _LEAST_PRECISION))
    shift = root @ (excess.mean(axis=0) @ root)
    return replace(frame, centre=frame.centre + frame.root @ shift, root=frame.root @ root)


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

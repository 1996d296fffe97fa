"""Modes of a posterior, by damped Gauss-Newton steps from several starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calib.pricing import Floats
from calib.runtime import InputError, parallel_map

from ._target import Linearisation, Target

_MAX_ROUNDS = 150
_PRIOR_DRAWS = 24
# A climb ends when a full step promises less than this gain in log-probability.
_GAIN = 5e-3
# Modes that hold less than this share of the mass, by Laplace's estimate, are dropped.
_LEAST_MASS = 1e-4


@dataclass(frozen=True)
class Mode:
    """A peak, and the Gaussian that fits it: ``point + root @ z`` for standard normal z."""

    point: Floats
    logp: float
    root: Floats
    converged: bool = True

    @cached_property
    def whitener(self) -> Floats:
        return np.linalg.inv(self.root)

    @property
    def log_mass(self) -> float:
        return self.logp + np.linalg.slogdet(self.root)[1]

    @property
    def deviations(self) -> Floats:
        return np.linalg.norm(self.root, axis=1)

    def distance(self, point: Floats) -> float:
        """How many standard deviations away `point` is."""
        return float(np.linalg.norm(self.whitener @ (point - self.point)))


def prior_sample(target: Target, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Some points from the prior, or around the start if it is improper, and their spread."""
    try:
        draws = target.prior_draws(_PRIOR_DRAWS, rng)
    except NotImplementedError:
        draws = target.start + 2 * rng.standard_normal((_PRIOR_DRAWS, target.size))
    if not np.isfinite(draws).all():
        raise InputError("A prior gives draws that are not finite. Check its settings.")
    low, high = np.quantile(draws, [0.16, 0.84], axis=0)
    return draws, np.maximum(0.5 * (high - low), 1e-12)


def _spectrum(matrix: Floats, scales: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues in units of `scales`, and the eigenvectors in the point's own units."""
    values, vectors = np.linalg.eigh(matrix * np.outer(scales, scales))
    return values, scales[:, None] * vectors


def _mode_at(here: Linearisation, scales: Floats, converged: bool) -> Mode:
    values, vectors = _spectrum(here.precision, scales)
    if values[0] <= 0:
        values, vectors = _spectrum(here.fisher, scales)
    # No direction is taken to be much wider than the prior.
    root = vectors / np.sqrt(np.maximum(np.abs(values), 0.1))
    return Mode(here.point, here.logp, root, converged)


def climb(
    target: Target,
    start: Floats,
    scales: Floats,
    known: Sequence[Mode] = (),
    cores: int | None = None,
) -> Mode:
    """The mode above `start`. It stops early at one of the `known` modes if it comes close."""
    point, damping = np.array(start), 1.0
    for _ in range(_MAX_ROUNDS):
        here = target.linearise(point, scales, cores)
        values, vectors = _spectrum(here.fisher, scales)
        values = np.maximum(np.abs(values), 0.1)
        along = here.gradient @ vectors
        if 0.5 * along @ (along / values) < _GAIN:
            return _mode_at(here, scales, converged=True)
        logp = here.logp
        while not logp > here.logp:
            point, logp = _stride(target, here, vectors / np.sqrt(values + damping))
            damping *= 0.1 if logp > here.logp else 8.0
            if damping > 1e8 * values.max():
                # Stuck at a kink or at the edge of the support: as near as one can get.
                return _mode_at(here, scales, bool(0.5 * along @ (along / values) < 1.0))
        for mode in known:
            if mode.distance(point) ** 2 < 4 + 2 * target.size and logp < mode.logp + 1:
                return mode
    return _mode_at(here, scales, converged=False)


def _stride(target: Target, here: Linearisation, root: Floats) -> tuple[Floats, float]:
    """The best point of a few steps with one curvature, since gradients cost less than Jacobians.

    The first step may leave a curved valley, so it is judged only after the second leads back.
    """
    point, gradient, best = here.point, here.gradient, (here.point, here.logp)
    last = -np.inf
    for _ in range(2 if target.size < 8 else 4):
        point = point + root @ (gradient @ root)
        logp, gradient = target.logp_and_gradient(point)
        if not (logp > last and np.isfinite(gradient).all()):
            break
        last = logp
        if logp > best[1]:
            best = point, logp
    return best


def find_modes(
    target: Target, rng: np.random.Generator, starts: int = 1, cores: int | None = None
) -> list[Mode]:
    """The modes that matter, heaviest first, from the model's start and others from the prior."""
    draws, scales = prior_sample(target, rng)
    candidates = np.vstack([target.start, draws])
    if starts > 1 or target.logp(target.start) == -np.inf:
        candidates = candidates[target.logp_batch(candidates, cores) > -np.inf]
    if not len(candidates):
        for operator, parameters in zip(
            target.operators, target.parameters(target.start), strict=True
        ):
            operator.values(parameters)  # raises, with the cause, if it is the solve that fails
        raise InputError("The posterior is zero wherever the prior was tried. Check the priors.")

    first = climb(target, candidates[0], scales, cores=cores)
    others = _spread_out(candidates / scales, first.point / scales, starts - 1)
    modes = [first]
    each = cores if len(others) == 1 else 1
    for mode in parallel_map(
        lambda i: climb(target, candidates[i], scales, [first], each), others, cores
    ):
        is_new = all(known.distance(mode.point) > 2 for known in modes)
        if is_new and (mode.converged or mode.logp > first.logp):
            modes.append(mode)
    modes.sort(key=lambda mode: -mode.log_mass)
    return [mode for mode in modes if mode.log_mass - modes[0].log_mass > np.log(_LEAST_MASS)]


def _spread_out(points: Floats, found: Floats, count: int) -> list[int]:
    """Positions of points that lie far from `found`, from the first point and from each other."""
    gaps = np.minimum(*(np.linalg.norm(points - p, axis=1) for p in (found, points[0])))
    chosen = []
    for _ in range(min(count, len(points) - 1)):
        chosen.append(int(np.argmax(gaps)))
        gaps = np.minimum(gaps, np.linalg.norm(points - points[chosen[-1]], axis=1))
    return chosen

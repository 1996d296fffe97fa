"""A mixture of bent Student-t's, for a posterior that curves, funnels, or has several modes.

Each round adds components where the last proposal was thinnest, shaped by the Gauss-Newton
curvature there, and refits all of them by weighted EM (Hoogerheide, Opschoor and van Dijk, 2012).
They are fitted to a flattened posterior, so that they reach well past its tails. The draws that a
mixture was fitted to are no part of the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from calib.pricing import Floats

from ._bent import Bent
from ._frame import Frame
from ._modes import Mode, prior_sample
from ._proposal import Proposal, Weighted, resample, weighed
from ._target import Target

_ADDED, _ADDED_SHARE = 2, 0.2
_EM_STEPS, _EM_DRAWS = 3, 8000
# The fit is to the posterior to the power 0.6, which has its tails, and in part to the posterior
# itself, which has the necks of its funnels.
_FLATTENING, _PLAIN_SHARE = 0.4, 0.3
# Light components lie in the tails, so they are drawn from more often than their mass asks.
_SHARE_POWER = 0.6
_LEAST_INSIDE, _CAPPED = 25, 12


@dataclass(frozen=True)
class Mixture(Proposal):
    """Components in the z of `frame`, whose unit is the prior's spread, and their masses.

    Attributes
    ----------
    earlier
        The mixtures that this one grew from, each with its number of draws.
    seen
        All those draws, weighted as if from one pooled proposal (Cornuet et al., 2012).
    """

    frame: Frame
    parts: tuple[Bent, ...]
    masses: Floats
    earlier: tuple[tuple["Mixture", int], ...] = ()
    seen: Weighted | None = None

    @classmethod
    def at(cls, target: Target, modes: Sequence[Mode], rng: np.random.Generator) -> Self:
        """One component at each of the `modes`."""
        frame = replace(Frame.at(target, modes[0]), root=np.diag(prior_sample(target, rng)[1]))
        parts = tuple(_part(frame, mode.point, mode.root) for mode in modes)
        return cls(frame, parts, np.full(len(modes), 1 / len(modes)))

    @property
    def kind(self) -> str:
        return f"draws from a mixture of {len(self.parts)}"

    @property
    def _size(self) -> int:
        return len(self.frame.centre)

    @property
    def _freedom(self) -> float:
        return max(6.0, 0.75 * self._size)

    @property
    def _shares(self) -> Floats:
        return softmax(_SHARE_POWER * np.log(self.masses))

    def log_density(self, z: Floats) -> Floats:
        """Up to a constant, which all mixtures in as many dimensions share."""
        power, total = -0.5 * (self._freedom + self._size), np.zeros(len(z))
        volumes = np.array([part.log_volume for part in self.parts])
        least = volumes.min()
        for height, part in zip(self._shares * np.exp(least - volumes), self.parts, strict=True):
            total += height * (1 + part.squares(z) / self._freedom) ** power
        return np.log(total + 1e-300) - least

    def propose(self, target: Target, count: int, rng: np.random.Generator, cores: int) -> Weighted:
        z = rng.standard_normal((count, self._size))
        z *= np.sqrt(self._freedom / rng.chisquare(self._freedom, (count, 1)))
        owners = rng.choice(len(self.parts), count, p=self._shares)
        for owner, part in enumerate(self.parts):
            z[owners == owner] = part.points(z[owners == owner])
        return weighed(target, self.frame, z, self.log_density(z), cores)

    def grown(self, target: Target, sample: Weighted, rng: np.random.Generator) -> Self:
        """With more components, and fitted to its own `sample` as well as to those `seen`."""
        sample = sample[np.isfinite(sample.logp)]
        if len(sample) < _LEAST_INSIDE:
            return self
        earlier = (*self.earlier, (Mixture(self.frame, self.parts, self.masses), len(sample)))
        seen = _also_from(replace(sample, log_weights=np.full(len(sample), np.inf)), earlier)
        if self.seen is not None:
            seen += _also_from(self.seen, earlier[-1:])
        # The same flattening would cost more efficiency in more dimensions.
        flattening = _FLATTENING * min(1.0, 6 / self._size) ** 0.5
        flattened = seen.log_weights - flattening * seen.logp
        chances = _PLAIN_SHARE * _capped(seen.log_weights) + (1 - _PLAIN_SHARE) * _capped(flattened)
        counts = np.bincount(resample(chances, _EM_DRAWS, rng))
        z, weights = seen.standard[np.flatnonzero(counts)], counts[counts > 0] / _EM_DRAWS

        thin = seen.points[np.argsort(seen.log_weights + rng.gumbel(size=len(seen)))[-_ADDED:]]
        spread = self.frame.root @ self.parts[0].fitted(z, weights).axes
        parts = [*self.parts, *(_part(self.frame, x, _local(target, x, spread)) for x in thin)]
        masses = np.append((1 - _ADDED_SHARE) * self.masses, [_ADDED_SHARE / len(thin)] * len(thin))
        fitted = parts
        for _ in range(_EM_STEPS):
            terms = [-part.log_volume - 0.5 * part.squares(z) for part in fitted]
            owned = softmax(np.log(masses)[:, None] + terms, axis=0) * weights + 1e-100
            masses = owned.sum(axis=1)
            fitted = [_refitted(part, z, own) for part, own in zip(parts, owned, strict=True)]
        return replace(self, parts=tuple(fitted), masses=masses, earlier=earlier, seen=seen)


def _also_from(sample: Weighted, sources: Sequence[tuple[Mixture, int]]) -> Weighted:
    """`sample`, weighted as if pooled with these counts of draws from other mixtures."""
    added = [np.log(count) + mixture.log_density(sample.standard) for mixture, count in sources]
    pooled = np.logaddexp.reduce([sample.logp - sample.log_weights, *added])
    return replace(sample, log_weights=sample.logp - pooled)


def _capped(log_weights: Floats) -> Floats:
    """Normalised weights, with the heaviest cut back so that no few draws decide a fit."""
    return softmax(np.minimum(log_weights, np.sort(log_weights)[-_CAPPED]))


def _refitted(part: Bent, z: Floats, owned: Floats) -> Bent:
    near = owned > 1e-3 * owned.max()
    return part.fitted(z[near], owned[near] / owned[near].sum())


def _part(frame: Frame, point: Floats, root: Floats) -> Bent:
    root = np.linalg.solve(frame.root, root)
    return Bent.straight(frame.standardise(point), root @ root.T)


def _local(target: Target, point: Floats, spread: Floats) -> Floats:
    """The root of a covariance with the curvature at `point`, within half that of `spread`."""
    fisher = target.linearise(point, np.linalg.norm(spread, axis=1), cores=1).fisher
    # At the edge of the support there is no curvature to go by.
    fisher = np.where(np.isfinite(fisher).all(), fisher, 0.0)
    values, vectors = np.linalg.eigh(spread.T @ fisher @ spread)
    return spread @ vectors / np.sqrt(np.abs(values) + 2)

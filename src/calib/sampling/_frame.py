"""Coordinates in which a posterior is close to a standard normal."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from calib.bayes import data
from calib.pricing import Flags, Floats

from ._modes import Mode
from ._target import Target


def bounded_variables(target: Target) -> dict[str, int]:
    """The free variables that PyMC maps to the line entry by entry, and their counts of bounds."""
    from pymc.logprob import transforms

    counts = {}
    for rv in target.model.free_RVs:
        transform = target.model.rvs_to_transforms[rv]
        if isinstance(transform, transforms.IntervalTransform):
            counts[rv.name] = sum(
                bound is not None for bound in transform.args_fn(*rv.owner.inputs)
            )
        elif isinstance(transform, transforms.LogTransform | transforms.LogOddsTransform):
            counts[rv.name] = 1 + isinstance(transform, transforms.LogOddsTransform)
    return counts


@dataclass(frozen=True)
class Frame:
    """Standard coordinates z, such that ``centre + root @ z`` is the point, in part rescaled.

    A posterior that is bent in ln w can be straight in w. So the `natural` variables are taken
    back from the real line to their own scale. Only its shape matters, so the bounds are taken as
    0 for the `positive` entries, and as 0 and 1 for the `unit` ones.
    """

    natural: tuple[str, ...]
    positive: Flags
    unit: Flags
    centre: Floats
    root: Floats

    @classmethod
    def at(cls, target: Target, mode: Mode, natural: Collection[str] = ()) -> "Frame":
        """The frame of the mode's Gaussian."""
        bounds = np.zeros(target.size, dtype=int)
        for name, count in bounded_variables(target).items():
            bounds[target.slices[name]] = count * (name in natural)
        unscaled = cls(tuple(natural), bounds == 1, bounds == 2, mode.point, mode.root)
        values = unscaled._rescaled(mode.point)
        slopes, bends = unscaled._slopes(values)
        # The Jacobian tilts the density, which moves its peak by one Newton step.
        step = -mode.root @ (bends @ mode.root)
        step /= max(1.0, 2 * np.abs(step * bends).max())
        return replace(unscaled, centre=values + slopes * step, root=slopes[:, None] * mode.root)

    def _rescaled(self, point: Floats) -> Floats:
        values = point.copy()
        values[self.positive] = np.exp(point[self.positive])
        values[self.unit] = expit(point[self.unit])
        return values

    def _slopes(self, values: Floats) -> tuple[Floats, Floats]:
        """The slopes of rescaled `values` in the point, and the slopes of those slopes' logs."""
        rest = 1.0 - self.unit * values
        bounded = self.positive | self.unit
        return np.where(bounded, values * rest, 1.0), bounded * (2 * rest - 1)

    def standardise(self, point: Floats) -> Floats:
        """The z of a point."""
        return np.linalg.solve(self.root, self._rescaled(point) - self.centre)

    def points(self, z: Floats) -> tuple[Floats, Floats]:
        """The points at `z`, along its last axis, and the log-Jacobian: −inf out of bounds."""
        values = self.centre + z @ self.root.T
        if not self.natural:
            return values, np.zeros(values.shape[:-1])
        slopes = self._slopes(values)[0]
        inside = (slopes > 0).all(axis=-1)
        values, slopes = np.where(slopes > 0, values, 0.5), np.where(slopes > 0, slopes, 1.0)
        values[..., self.positive] = np.log(values[..., self.positive])
        values[..., self.unit] = logit(values[..., self.unit])
        return values, np.where(inside, -np.log(slopes).sum(axis=-1), -np.inf)

    def logp(self, target: Target, z: Floats) -> float:
        """The log-probability of z."""
        point, log_jacobian = self.points(z)
        return target.logp(point) + float(log_jacobian) if log_jacobian > -np.inf else -np.inf

    def logp_and_gradient(self, target: Target, z: Floats) -> tuple[float, Floats]:
        """The log-probability of z, and its gradient."""
        point, log_jacobian = self.points(z)
        if log_jacobian == -np.inf:
            return -np.inf, np.zeros_like(z)
        logp, gradient = target.logp_and_gradient(point)
        if self.natural:
            slopes, bends = self._slopes(self.centre + self.root @ z)
            gradient = (gradient - bends) / slopes
        return logp + float(log_jacobian), gradient @ self.root

    def symbolic_logp(self, target: Target, z: Any) -> Any:
        """`logp` as a graph, for PyMC's own samplers."""
        import pytensor.tensor as pt

        values = data(self.centre) + data(self.root) @ z
        bounded, unit = data(self.positive | self.unit) > 0, data(self.unit)
        inside = ~bounded | ((values > 0) & (unit * values < 1))
        safe = pt.where(bounded & inside, values, 0.5)
        logs, log_rest = pt.log(safe), pt.log1p(-unit * safe)
        point = pt.where(bounded, logs - log_rest, values)
        logp = target.symbolic_logp(point)
        logp -= (bounded * (logs + log_rest)).sum()
        # Some of PyMC's samplers accept a NaN.
        return pt.where(inside.all() & ~pt.isnan(logp), logp, -np.inf)

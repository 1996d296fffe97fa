"""A Gaussian likelihood through a surrogate, without computing its prices.

The prices are ``mean + features @ basis`` for a few dozen features, so the squared misfit is a
quadratic in those. One QR factorisation turns thousands of residuals into that many, exactly.
"""

from typing import Any

import numpy as np
import pytensor

from calib.pricing import Floats, StandIn

from ._results import observed_values
from ._target import Target, defined


class ReducedTarget(Target):
    """The same posterior as a `Target`, in one compiled call of a few microseconds."""

    def __init__(self, target: Target, stand_in: StandIn, ratios: Floats) -> None:
        vars(self).update(vars(target))
        (observed,), (mean, basis) = observed_values(target.model).values(), stand_in.linear_tail()
        span, triangle = np.linalg.qr((basis / ratios).T)
        misfit = (mean - observed.ravel()) / ratios
        within = misfit @ span
        rest = ((misfit - span @ within) ** 2).sum()
        self._head = stand_in.head(within, triangle.T)
        normaliser = -np.log(np.sqrt(2 * np.pi) * ratios).sum()
        self._constants = np.array([len(misfit), rest, normaliser])
        self._native, used = self.graphs.reduced
        data = (self._data[i] for i in used)
        self._arguments = self.lengths, self._head.data, self._constants, *data

    def compile(self) -> None:
        self.logp(self.start)

    def logp_and_gradient(self, point: Floats) -> tuple[float, Floats]:
        logp, gradient = self._native(point, *self._arguments)
        return defined(logp), gradient

    def logp(self, point: Floats) -> float:
        return defined(self._native(point, *self._arguments)[0])

    def logp_batch(self, points: Floats, cores: int | None = None) -> Floats:
        return np.array([self.logp(point) for point in np.ascontiguousarray(points)])

    def symbolic_logp(self, point: Any) -> Any:
        head, constants = map(pytensor.shared, (self._head.data, self._constants))
        logp = self.graphs.reduced_logp(self._head.kernel.name, head, constants)
        return self._symbolic(logp, point)


def reduced(target: Target) -> Target:
    """The faster form of `target` if its graph allows one, else `target` itself."""
    if len(target.operators) != 1 or not isinstance(stand_in := target.operators[0], StandIn):
        return target
    if target.graphs.deviations is None:
        return target
    # The noise may have a free scale, but its shape across the prices must be fixed.
    points = target.start + 0.1 * np.random.default_rng(0).standard_normal((3, target.size))
    (rows,) = target.graphs.deviations(*target.by_value(points).values(), *target._data)
    rows = np.broadcast_to(rows.reshape(3, -1), (3, stand_in.n_outputs))
    ratios = rows / rows[:, :1]
    if not np.allclose(ratios, ratios[0], rtol=1e-12, atol=0):
        return target
    return ReducedTarget(target, stand_in, ratios[0])

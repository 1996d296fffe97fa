"""The two measures of risk, on weights of shape (..., assets)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.blas import dtrmm

from calib.pricing import Floats


@dataclass(frozen=True, eq=False)
class Variance:
    """wᵀ Σ w."""

    covariance: Floats

    @property
    def width(self) -> int:
        """How many numbers it takes to evaluate one portfolio."""
        return len(self.covariance)

    @property
    def alone(self) -> Floats:
        """The risk of each asset by itself."""
        return np.diag(self.covariance)

    @cached_property
    def _triangle(self) -> Floats:
        """T with wᵀ T w = wᵀ Σ w, whose products take half the arithmetic."""
        return (np.tril(self.covariance) + np.tril(self.covariance, -1)).T

    def __call__(self, weights: Floats) -> Floats:
        rows = weights.reshape(-1, weights.shape[-1])
        products = dtrmm(1.0, self._triangle, rows.T).T
        return np.einsum("ra,ra->r", products, rows).reshape(weights.shape[:-1])

    def gradient(self, weights: Floats) -> Floats:
        """The marginal risk of each asset."""
        return 2 * weights @ self.covariance


@dataclass(frozen=True, eq=False)
class TailLoss:
    """The mean of the worst 1 − `confidence` of the scenarios' losses (Rockafellar and Uryasev).

    The scenario on the tail's edge counts in part. `covariance` only guides the local search.
    """

    scenarios: Floats
    confidence: float
    covariance: Floats

    @property
    def width(self) -> int:
        """How many numbers it takes to evaluate one portfolio."""
        return max(self.scenarios.shape)

    @property
    def tail(self) -> float:
        """The number of scenarios in the tail. Less than one would still be the worst one."""
        return max(1.0, (1 - self.confidence) * len(self.scenarios))

    @cached_property
    def _shares(self) -> Floats:
        return np.minimum(1, self.tail - np.arange(np.ceil(self.tail))) / self.tail

    @cached_property
    def alone(self) -> Floats:
        """The risk of each asset by itself."""
        return self.of_returns(self.scenarios.T.copy())

    def of_returns(self, returns: Floats) -> Floats:
        """The tail loss of each row of `returns`, which is reordered in place."""
        returns.partition(len(self._shares) - 1, axis=-1)
        return -returns[..., : len(self._shares)] @ self._shares

    def __call__(self, weights: Floats) -> Floats:
        rows = weights.reshape(-1, weights.shape[-1])
        return self.of_returns(rows @ self.scenarios.T).reshape(weights.shape[:-1])

    def gradient(self, weights: Floats) -> Floats:
        """The marginal risk of each asset."""
        returns = weights @ self.scenarios.T
        worst = returns.argpartition(len(self._shares) - 1, axis=-1)[..., : len(self._shares)]
        shares = np.zeros_like(returns)
        np.put_along_axis(shares, worst, self._shares, axis=-1)
        return -shares @ self.scenarios


type Risk = Variance | TailLoss

"""Local volatility: a positive spline in moneyness and time, under a smoothness prior."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from calib.bayes import data as as_data
from calib.pricing import Floats, Moneyness, Piecewise, Surface, check_positive
from calib.runtime import InputError

from ._book import Data
from ._models import Diffusion, expiry_pieces, listed_book

_KNOTS_PER_UNIT = 2.5
# A price depends on the volatility between the money and its strike, so the spline stops short of
# the farthest ones. Beyond them, a weight could grow without limit and change nothing.
_SPAN = 0.75
# Directions in which the prior moves ln σ by less than this are left out.
_LEAST_EFFECT = 0.003


@dataclass(frozen=True)
class LocalVol(Diffusion):
    """σ(S, t) as cubic B-splines in standardised moneyness, with one set of weights a period.

    The log weights are a Gaussian process: a smile that is smooth in moneyness, plus a smaller one
    that drifts with ln t, plus a level for each period, which may jump at an event.

    Parameters
    ----------
    moneyness
        The spline. By default it spans the quotes, with more knots for a wider span.
    breaks
        Times at which one period ends and the next begins. By default, the expiries.
    smoothness
        Multiplies the distances in moneyness and time over which the prior expects change.
    flexibility
        Multiplies the size of the change that it expects.
    """

    name = "local-vol"
    variables = ("local_vol",)
    flexible = True
    moneyness: Moneyness | None = None
    breaks: tuple[float, ...] | None = None
    smoothness: float = 1.0
    flexibility: float = 1.0

    def __post_init__(self) -> None:
        check_positive("smoothness", self.smoothness)
        check_positive("flexibility", self.flexibility)

    @cached_property
    def surface(self) -> Surface:
        if self.moneyness is None or self.breaks is None:
            raise InputError("Outside a Calibration, a LocalVol needs its moneyness and breaks.")
        return Surface(Piecewise(self.breaks), self.moneyness)

    def resolved(self, data: Data) -> Self:
        book = listed_book(self, data)
        moneyness = self.moneyness
        if moneyness is None:
            scale = Moneyness(float(book.central_volatility()), float(book.expiries[0]))
            z = book.log_moneyness / scale.deviation(book.column("maturity"))
            low, high = min(np.round(_SPAN * z.min()), -2.0), max(np.round(_SPAN * z.max()), 2.0)
            size = 3 + round(_KNOTS_PER_UNIT * (np.arcsinh(high) - np.arcsinh(low)))
            moneyness = replace(scale, low=float(low), high=float(high), size=size)
        breaks = expiry_pieces(data).breaks if self.breaks is None else self.breaks
        return replace(self, moneyness=moneyness, breaks=tuple(breaks))

    @property
    def _starts(self) -> Floats:
        return np.array([0.0, *self.surface.basis.jumps])

    @cached_property
    def _factors(self) -> Floats:
        """L, such that the log weights are their mean plus L times standard normals."""
        assert self.moneyness is not None
        ends = np.append(self._starts[1:], 1.5 * self._starts[-1] + self.moneyness.shortest)
        time = np.log(0.5 * (self._starts + ends)) / self.smoothness
        # The outermost weights lie beyond the range, where nothing holds them, so they are tied to
        # their neighbours.
        centres = self.moneyness.centres().clip(self.moneyness.low, self.moneyness.high)
        place = np.arcsinh(centres) / self.smoothness
        same_time, same_place = np.ones((len(time),) * 2), np.ones((len(place),) * 2)
        levels = 0.25**2 * _matern(time, 2.0) + 0.12**2 * np.eye(len(time))
        # Each wing may rise on its own, and far: listed wings stand for jumps.
        wings = np.array([np.minimum(place, 0), np.maximum(place, 0)]) ** 2 * self.smoothness**2
        rising = np.kron(0.25**2 * same_time + 0.06**2 * _matern(time, 1.5), wings.T @ wings)
        covariance = rising + (
            np.kron(same_time, 0.8**2 * _matern(place, 1.8))
            + np.kron(_matern(time, 1.5), 0.2**2 * _matern(place, 1.0))
            + np.kron(levels, same_place)
        )
        variances, directions = np.linalg.eigh(covariance)
        kept = variances > _LEAST_EFFECT**2 * len(variances)
        factors = (directions[:, kept] * np.sqrt(variances[kept]))[:, ::-1]
        return self.flexibility * factors

    @property
    def dimensions(self) -> int:
        return self._factors.shape[1]

    @property
    def _mean(self) -> float:
        assert self.moneyness is not None
        return float(np.log(self.moneyness.volatility))

    def declare(self) -> list[Any]:
        import pymc as pm
        import pytensor.tensor as pt

        assert self.moneyness is not None
        model = pm.modelcontext(None)
        model.add_coord("factor", np.arange(self._factors.shape[1]))
        model.add_coord("period_from", self._starts.round(4))
        model.add_coord("moneyness", self.moneyness.centres().round(2))
        scores = pm.Normal("surface_scores", dims="factor")
        dims = ("period_from", "moneyness")
        weights = pt.exp(as_data(self._mean) + as_data(self._factors) @ scores)
        shape = [model.dim_lengths[dim] for dim in dims]
        return [pm.Deterministic("local_vol", weights.reshape(shape), dims=dims)]

    def guess(self, data: Data) -> tuple[Floats, Mapping[str, Floats]]:
        """The surface that looks like the implied volatilities."""
        book = listed_book(self, data)
        design = self.surface.design(book.column("maturity"), book.log_moneyness) @ self._factors
        error = 0.1
        precision = design.T @ design / error**2 + np.eye(design.shape[1])
        gaps = np.log(book.volatilities) - self._mean
        scores = np.linalg.solve(precision, design.T @ gaps / error**2)
        return np.exp(self._mean + self._factors @ scores), {"surface_scores": scores}


def _matern(points: Floats, length: float) -> Floats:
    """The Matérn 5/2 correlations between points."""
    distance = np.sqrt(5) * np.abs(points[:, None] - points) / length
    return (1 + distance + distance**2 / 3) * np.exp(-distance)

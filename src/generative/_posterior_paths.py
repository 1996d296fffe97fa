"""Paths of the underlying from a fitted posterior."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from calib.pricing import Floats, Paths, check_positive
from calib.runtime import require_count

if TYPE_CHECKING:
    from calib.calibration import Fit

TRADING_DAYS = 252


class PosteriorPaths:
    """Paths from today's spot, each under one draw of a fit's parameters.

    A seed gives the same paths on any number of cores.

    Parameters
    ----------
    drift
        The price's expected growth a year, as a continuous decimal. Left out, the paths are
        risk-neutral. Volatility and jumps stay risk-neutral either way.
    steps_a_year
        How many dates a year the paths have. The model takes shorter steps where it needs them.
    draws
        How many posterior draws the paths choose from.
    dividends
        Whether the price drops by the fit's cash dividends.

    Attributes
    ----------
    simulation
        The `calib.pricing.Simulation`, which takes any dates. Its `values` are the rows of
        parameters that `Paths.draws` refers to.
    """

    def __init__(
        self,
        fit: "Fit",
        drift: float | None = None,
        *,
        steps_a_year: float = TRADING_DAYS,
        draws: int = 1000,
        dividends: bool = True,
    ) -> None:
        check_positive("number of steps a year", steps_a_year)
        require_count("draws", draws)
        self.simulation = fit.simulation(draws=draws, drift=drift, dividends=dividends)
        self.steps_a_year = steps_a_year

    def blocks(
        self,
        paths: int,
        length: int,
        seed: int | None = None,
        *,
        running_max: bool = False,
        cores: int | None = None,
    ) -> Iterator[Paths]:
        """Prices on `length` dates after today, a few thousand paths at a time."""
        return self.simulation.blocks(**self._request(paths, length, seed, running_max, cores))

    def paths(
        self,
        paths: int,
        length: int,
        seed: int | None = None,
        *,
        running_max: bool = False,
        cores: int | None = None,
    ) -> Paths:
        """All of `blocks` in one."""
        return self.simulation.paths(**self._request(paths, length, seed, running_max, cores))

    def sample(self, paths: int, length: int, seed: int | None = None) -> Floats:
        """Log returns shaped (paths, length), as a trained generator gives them."""
        return self.paths(paths, length, seed).returns

    def _request(
        self, paths: int, length: int, seed: int | None, running_max: bool, cores: int | None
    ) -> dict[str, Any]:
        require_count("paths", paths)
        require_count("length", length)
        return {
            "times": np.arange(1, length + 1) / self.steps_a_year,
            "paths": paths,
            "seed": int(np.random.default_rng().integers(2**63)) if seed is None else seed,
            "running_max": running_max,
            "cores": cores,
        }

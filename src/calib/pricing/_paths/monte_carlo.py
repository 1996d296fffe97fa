"""Prices by Monte Carlo, with least squares for early exercise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import parallel_map, progress, require

from .._contracts import Contracts, LookbackContracts
from .._types import Floats, Ints
from .exercise import INSTANT, Claim, schedule_to
from .simulation import Grid, Simulation, Walked, stream

_BLOCK, _LEARNING_PATHS, _PROBE_PATHS = 4096, 16_384, 1024
# Exercise dates: so many a year, within these limits for the shortest contract of a group.
_DATES_A_YEAR, _LEAST_DATES, _MOST_DATES = 125, 32, 200
_HEDGE_DATES = 24
_PRICING, _LEARNING, _PROBING = 1, 2, 3


@dataclass(frozen=True, eq=False)
class Estimate:
    """Monte Carlo prices and their standard errors, one for each contract.

    Attributes
    ----------
    probed
        Of shape (2, probes, contracts): two independent, rough prices under each probed draw.
        All draws share their random numbers, so the differences between them are not rough.
    """

    price: Floats
    standard_error: Floats
    probed: Floats


def monte_carlo_price(
    contracts: Contracts | LookbackContracts,
    simulation: Simulation,
    *,
    paths: int = 65_536,
    seed: int = 0,
    european: ArrayLike | None = None,
    probes: Sequence[int] | Ints = (),
    cores: int | None = None,
) -> Estimate:
    """The contracts' mean prices over the simulation's draws.

    An exercise rule is learnt on paths of its own, so its errors can only lower an American price.

    Parameters
    ----------
    contracts
        A lookback whose spot is not the market's takes the paths in proportion.
    paths, seed, cores
        The result does not depend on `cores`.
    european
        The contracts' exact prices without early exercise, if known. Only the premium is then
        simulated, which has a smaller error.
    probes
        Rows of the simulation's parameters under which to price as well.
    """
    require(simulation.drift is None, "Prices need risk-neutral paths. Leave out the drift.")
    require(paths >= 1000, "A Monte Carlo price needs at least 1,000 paths, not {}.", paths)
    known = np.full(len(contracts), np.nan if european is None else european, dtype=float)
    price, error = np.empty((2, len(contracts)))
    probed = np.empty((2, len(probes), len(contracts)))
    groups, done = list(_groups(contracts)), 0
    with progress("Simulating paths", len(contracts)) as advance:
        for rows in groups:
            group = _Group(contracts[rows], simulation, seed, cores)
            price[rows], error[rows], weights = group.estimate(paths, known[rows])
            probed[..., rows] = group.probe(probes, weights)
            advance(done := done + len(rows))
    return Estimate(price, error, probed)


def _groups(contracts: Contracts | LookbackContracts) -> Iterator[Ints]:
    """Contracts whose maturities are within a factor of two share their paths."""
    left = np.arange(len(contracts))
    while len(left):
        near = contracts.maturity[left] <= 2 * contracts.maturity[left].min()
        yield left[near]
        left = left[~near]


def _dates(contracts: Contracts | LookbackContracts, dividends: Sequence[float]) -> Floats:
    """Even dates, the expiries, and for early exercise the instants around each dividend."""
    first, last = contracts.maturity.min(), contracts.maturity.max()
    fixed, count = contracts.maturity, _HEDGE_DATES
    if contracts.is_american.any() or isinstance(contracts, LookbackContracts):
        count = int(np.clip(_DATES_A_YEAR * first, _LEAST_DATES, _MOST_DATES))
        paid = np.array([time for time in dividends if INSTANT < time <= last])
        fixed = np.concatenate([fixed, paid, paid - INSTANT])
    even = np.arange(0, last, first / count)
    clear = np.abs(even[:, None] - np.unique(fixed)).min(axis=1) > 0.01 * first / count
    return np.union1d(np.append(0.0, even[clear]), fixed)


class _Group:
    """Contracts on one grid, with their exercise rules."""

    def __init__(
        self,
        contracts: Contracts | LookbackContracts,
        simulation: Simulation,
        seed: int,
        cores: int | None,
    ) -> None:
        self.seed, self.cores, self.is_american = seed, cores, contracts.is_american
        self.grid = grid = Grid(
            simulation, _dates(contracts, simulation.markets[0].dividends.times)
        )
        spot = grid.scale[0].mean()
        self.lookback = isinstance(contracts, LookbackContracts)
        if isinstance(contracts, LookbackContracts):
            self.units, signs = contracts.spot / spot, np.full(len(contracts), -1.0)
            strikes = contracts.running_max / self.units
        else:
            self.units, signs, strikes = np.ones(len(contracts)), contracts.sign, contracts.strike
        self.intrinsic = np.maximum(signs * (spot - strikes), 0.0) * self.is_american
        schedules = {time: schedule_to(grid, time) for time in np.unique(contracts.maturity)}
        self.claims = [
            Claim(float(sign), float(strike), self.lookback, schedules[time])
            for sign, strike, time in zip(signs, strikes, contracts.maturity, strict=True)
        ]
        self.rules: list[Floats | None] = [None] * len(contracts)
        if self.is_american.any():
            walked = self._walk(_LEARNING_PATHS, _LEARNING, 0)
            self.rules = parallel_map(
                lambda i: self.claims[i].learn(walked) if self.is_american[i] else None,
                range(len(contracts)),
                cores,
            )

    def _walk(self, size: int, purpose: int, block: int, draw: int | None = None) -> Walked:
        rng = stream(self.seed, purpose, block)
        draws = self.grid.pick(size, rng) if draw is None else np.full(size, draw)
        walked = self.grid.walk(draws, rng, self.lookback, hedges=True)
        if self.lookback:
            # A lookback's spot is part of its terms, so an inferred spot must not move it.
            ratio = self.grid.scale[0].mean() / walked.prices[0]
            for table in (walked.prices, walked.highest, walked.gains):
                table *= ratio
        return walked

    def _flows(self, walked: Walked) -> Iterator[Floats]:
        return (c.flows(walked, rule) for c, rule in zip(self.claims, self.rules, strict=True))

    def estimate(self, paths: int, european: Floats) -> tuple[Floats, Floats, Floats]:
        """Prices, their errors, and the weights of the four flows that gave them."""

        def moments(start: int) -> Floats:
            walked = self._walk(min(_BLOCK, paths - start), _PRICING, start)
            rows = (np.vstack([flows, np.ones(len(walked.draws))]) for flows in self._flows(walked))
            return np.array([each @ each.T for each in rows])

        sums = np.sum(parallel_map(moments, range(0, paths, _BLOCK), self.cores), axis=0) / paths
        means = sums[:, :4, 4]
        covariance = sums[:, :4, :4] - means[:, :, None] * means[:, None, :]
        # The hedges have mean 0, and so has the European payoff less its price, if that is known.
        used = np.ones((len(means), 3))
        used[:, 1] = ~np.isnan(european)
        controls = covariance[:, 1:, 1:] * used[:, :, None] * used[:, None, :]
        slopes = np.linalg.pinv(controls, 1e-10, hermitian=True) @ covariance[:, 1:, :1]
        weights = np.column_stack([np.ones(len(means)), -slopes[..., 0] * used])
        means[:, 2] -= np.nan_to_num(european / self.units)
        variance = np.einsum("ij,ijk,ik->i", weights, covariance, weights)
        least = np.fmax(self.intrinsic, european / self.units)
        price = np.maximum((weights * means).sum(axis=1), least)
        return self.units * price, self.units * np.sqrt(np.maximum(variance, 0) / paths), weights

    def probe(self, draws: Sequence[int] | Ints, weights: Floats) -> Floats:
        """The prices under each of `draws`, from two halves of one set of random numbers."""
        hedged = weights * [1, 1, 0, 1]

        def halves(draw: int) -> Floats:
            flows = np.array(list(self._flows(self._walk(_PROBE_PATHS, _PROBING, 0, draw))))
            means = flows.reshape(len(flows), 4, 2, -1).mean(axis=3)
            return np.maximum(np.einsum("ij,ijk->ki", hedged, means), self.intrinsic) * self.units

        found = np.array(parallel_map(halves, draws, self.cores))
        return found.reshape(len(draws), 2, len(self.claims)).transpose(1, 0, 2)

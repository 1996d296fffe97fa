"""A posterior's Monte Carlo prices, for the contracts that its operators leave out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from calib import pricing
from calib.pricing import Contracts, Dividends, Floats, Ints, LookbackContracts

from ._book import Book

if TYPE_CHECKING:
    from ._calibration import Calibration

PROBES = 64
# The least gap between strikes that each get an exercise rule, in asinh of deviations.
_STRIKE_GAP = 0.15
_BUMP, _LARGEST_BUMP, _WAIT = 0.15, 0.03, 0.05


def simulation_of(
    problem: "Calibration",
    values: Mapping[str, Floats],
    drift: float | None = None,
    held: bool = False,
    dividends: bool = True,
) -> "pricing.Simulation":
    """Paths under the rows of `values`. If `held`, the model stands still after the last expiry."""
    dynamics, carry, markets = problem.model.dynamics(), problem.carry, [problem.data.market]
    rows = np.column_stack([values[n].reshape(len(values[n]), -1) for n in problem.model.variables])
    if carry.names:
        draws = ({name: values[name][i] for name in carry.names} for i in range(len(rows)))
        markets = [carry.applied(markets[0], draw) for draw in draws]
    if not dividends:
        markets = [replace(market, dividends=Dividends()) for market in markets]
    dynamics = dynamics.held(float(problem.data.expiries[-1])) if held else dynamics
    return pricing.Simulation(dynamics, rows, markets, drift=drift)


@dataclass(frozen=True)
class Pricer:
    """Least-squares Monte Carlo under one posterior."""

    simulation: "pricing.Simulation"
    paths: int
    seed: int

    @property
    def probes(self) -> Ints:
        """The draws under which a lookback is priced one by one, for its interval."""
        total = len(self.simulation.values)
        return np.linspace(0, total - 1, min(PROBES, total)).round().astype(int)

    def estimate(
        self, contracts: Contracts | LookbackContracts, **options: Any
    ) -> "pricing.Estimate":
        return pricing.monte_carlo_price(
            contracts, self.simulation, paths=self.paths, seed=self.seed, **options
        )

    def premia(self, book: Book, european: Floats, flat: Floats) -> tuple[Floats, Floats]:
        """Early-exercise premia of listed contracts with these `european` prices, and their errors.

        Of close strikes only some are simulated. The others take the premium at a `flat`
        volatility, plus the interpolated difference that the model makes to it.
        """
        contracts = book.listed
        assert contracts is not None
        deviation = np.sqrt(contracts.maturity) * _volatility(book, european)
        places = np.arcsinh(np.log(contracts.strike / book.market.spot) / deviation) / _STRIKE_GAP
        (american,) = np.nonzero(contracts.is_american)
        groups = book.table.iloc[american].groupby(["maturity", "type"]).indices.values()
        ladders = [american[rows][np.argsort(places[american[rows]])] for rows in groups]
        anchors = [rows[_spaced(places[rows])] for rows in ladders]
        chosen = np.concatenate(anchors)
        found = self.estimate(contracts[chosen], european=european[chosen])
        change, error = np.zeros((2, len(contracts)))
        change[chosen] = found.price - european[chosen] - flat[chosen]
        error[chosen] = found.standard_error
        for rows, known in zip(ladders, anchors, strict=True):
            for column in (change, error):
                column[rows] = np.interp(places[rows], places[known], column[known])
        return np.maximum(flat + change, 0.0), error

    def lookbacks(self, contracts: LookbackContracts) -> tuple[Floats, Floats]:
        """Prices under each of `probes`, whose mean is that over all draws, and its error."""
        found = self.estimate(contracts, probes=self.probes)
        least = contracts.is_american * (contracts.running_max - contracts.spot)
        return np.maximum(found.price + _deviations(found.probed), least), found.standard_error

    def lookback_greeks(
        self, contracts: LookbackContracts, volatility: Floats
    ) -> dict[str, Floats]:
        """Greeks under each of `probes`, by differences between contracts on the same paths."""
        greeks = np.empty((3, len(self.probes), len(contracts)))
        for maturity in np.unique(contracts.maturity):
            (rows,) = np.nonzero(contracts.maturity == maturity)
            own = contracts[rows]
            bump = min(_BUMP * volatility[rows[0]] * np.sqrt(maturity), _LARGEST_BUMP)
            # A lookback at its maximum cannot rise without setting a new one, so it starts lower.
            centre = np.minimum(own.spot, own.running_max / (1 + 1.001 * bump))
            spots = np.array([centre * (1 - bump), centre, centre * (1 + bump), own.spot, own.spot])
            years = maturity * np.array([[1], [1], [1], [1 - _WAIT], [1 + _WAIT]])
            moved = LookbackContracts(spots, own.running_max, years, own.is_american)
            found = self.estimate(moved, probes=self.probes)
            terms = bump * centre, own.spot - centre, _WAIT * maturity
            means, probed = (_differences(p, *terms) for p in (found.price, found.probed))
            greeks[..., rows] = [m + _deviations(p) for m, p in zip(means, probed, strict=True)]
        delta, gamma, theta = greeks
        return {"delta": delta, "gamma": gamma, "vega": np.full_like(delta, np.nan), "theta": theta}


def _volatility(book: Book, european: Floats) -> float:
    """A typical volatility of the contracts, by which to space their strikes."""
    maturity, market = book.column("maturity"), book.market
    terms = market.forward(maturity), book.column("strike"), maturity, market.discount(maturity)
    implied = pricing.black_implied_vol(european, book.table["type"].to_numpy() == "call", *terms)
    return float(np.median([*implied[implied > 0], 0.2]))


def _spaced(places: Floats) -> Ints:
    """Positions among rising `places`: both ends, and enough that any other has two within 1."""
    kept = [0]
    for index in range(1, len(places)):
        if index == len(places) - 1 or places[index + 1] - places[kept[-1]] > 1:
            kept.append(index)
    return np.array(kept)


def _differences(prices: Floats, step: Floats, shift: Floats, wait: float) -> list[Floats]:
    down, here, up, sooner, later = np.split(prices, 5, axis=-1)
    gamma = (up - 2 * here + down) / step**2
    return [(up - down) / (2 * step) + gamma * shift, gamma, (sooner - later) / (2 * wait)]


def _deviations(probed: Floats) -> Floats:
    """Each probe's distance from their mean, shrunk so that sampling noise adds no width.

    The two halves' noises are independent, so their covariance is the posterior's variance.
    """
    first, second = probed - probed.mean(axis=1, keepdims=True)
    both = 0.5 * (first + second)
    signal = np.maximum((first * second).mean(axis=0), 0.0)
    return both * np.sqrt(signal / np.maximum((both**2).mean(axis=0), 1e-300))

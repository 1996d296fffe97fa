"""A whole way from prices to weights, to apply today and to backtest."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, get_args

import pandas as pd

from calib.runtime import InputError, unknown_name

from ._constraints import Constraints
from ._estimates import Estimates
from ._frontier import UnreachableTarget, allocate, choose_method
from ._moments import ledoit_wolf_estimates, sample_estimates
from ._objectives import MeanVariance, Objective
from ._results import Allocation, Method
from ._returns import Returns, returns_of

if TYPE_CHECKING:
    from ._posterior import MarketPosterior

type Inputs = Literal["bayes", "ledoit-wolf", "sample"]

# A backtest needs only the posterior's moments, and refits often, so it warms up one chain.
_BACKTEST_DRAWS = 600


@dataclass(frozen=True)
class Rule:
    """How to estimate and what to ask for. Called on prices, it is a strategy for `backtest`.

    `market` and `periods_per_year` are as in `sample_estimates`, and the rest as in `frontier`.
    """

    objective: Objective = field(default_factory=MeanVariance)
    constraints: Constraints = field(default_factory=Constraints)
    inputs: Inputs = "bayes"
    market: Hashable | None = None
    periods_per_year: float | None = None
    method: Method = "finished"
    seed: int = 0

    def __post_init__(self) -> None:
        if self.inputs not in (known := get_args(Inputs.__value__)):
            raise unknown_name("There are no inputs", self.inputs, known)

    def estimate(
        self, prices: pd.DataFrame, draws: int = 1000, chains: int = 2
    ) -> tuple[Estimates, "MarketPosterior | None"]:
        """The estimates, and the posterior if they come from one. Conflicts are refused first."""
        table = prices, self.market, self.periods_per_year
        if self.inputs != "bayes":
            moments = sample_estimates if self.inputs == "sample" else ledoit_wolf_estimates
            estimates = moments(*table)
            self._check(estimates)
            return estimates, None
        self._check(returns_of(*table))
        from ._market_model import MarketModel

        posterior = MarketModel(*table).fit(draws, chains, self.seed)
        return posterior.estimates(), posterior

    def _check(self, usable: Estimates | Returns) -> None:
        try:
            choose_method(self.method, self.constraints.on(usable.assets).convex)
        except InputError as error:
            left_out = (note for note in usable.notes if note.startswith("Left out"))
            raise InputError(" ".join([str(error), *left_out])) from None

    def allocate(self, estimates: Estimates, objective: Objective | None = None) -> Allocation:
        """The best portfolio for `estimates`."""
        asked = objective or self.objective, self.constraints
        return allocate(estimates, *asked, method=self.method, seed=self.seed)

    def __call__(self, prices: pd.DataFrame) -> pd.Series:
        """The weights. Where a target volatility is out of reach, those of the least variance."""
        estimates = self.estimate(prices, _BACKTEST_DRAWS, chains=1)[0]
        try:
            return self.allocate(estimates).weights
        except UnreachableTarget:
            return self.allocate(estimates, MeanVariance(1.0)).weights

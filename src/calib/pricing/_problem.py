"""Calls and puts that each have their own spot, rates and constant volatility."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ._black import black_price
from ._contracts import Contracts
from ._market import Market
from ._types import Flags, Floats, Ints


@dataclass(frozen=True)
class Problem:
    """Contracts on a `market` to which each row adds its own `rate` and `dividend_yield`."""

    contracts: Contracts
    market: Market
    spot: Floats
    rate: Floats
    dividend_yield: Floats
    volatility: Floats

    @cached_property
    def paying(self) -> Flags:
        """Whether a cash dividend falls before each contract's expiry."""
        return self.contracts.maturity >= min(self.market.dividends.times, default=np.inf)

    @cached_property
    def integrals(self) -> tuple[Floats, Floats]:
        """The rate and the yield to each contract's expiry, multiplied by its maturity."""
        return self._integrals(slice(None), self.contracts.maturity)

    def _integrals(self, rows: Ints | slice, times: Floats) -> tuple[Floats, Floats]:
        market = self.market
        return (
            market.rate.integral(times) + self.rate[rows] * times,
            market.dividend_yield.integral(times) + self.dividend_yield[rows] * times,
        )

    def carry(self, rows: Ints | slice, times: Floats) -> tuple[Floats, Floats]:
        """Today's values of 1 and of one share before cash dividends, delivered at `times`."""
        rate, dividend_yield = self._integrals(rows, times)
        return np.exp(-rate), np.exp(-dividend_yield)

    def paid_fractions(self, rows: Ints) -> Floats:
        """`Market.paid_fractions` by each row's expiry, with a column for each of `rows`."""
        dividends = self.market.dividends
        times, amounts = (
            np.array([0.0, *c])[:, None] for c in (dividends.times, dividends.amounts)
        )
        discount, share = self.carry(rows, times)
        due = amounts * (times <= self.contracts.maturity[rows])
        return np.cumsum(due * discount / share, axis=0) / self.spot[rows]

    def european(self, times: Floats) -> Floats:
        """Closed-form prices for exercise at `times`, with no cash dividend."""
        contracts = self.contracts
        discount, share = self.carry(slice(None), times)
        forward = self.spot * share / discount
        return black_price(
            contracts.is_call, forward, contracts.strike, times, self.volatility, discount
        )

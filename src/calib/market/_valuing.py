"""Between a chain's prices and its volatilities, in one market."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calib import pricing
from calib.pricing import Flags, Floats, Ints, Market, black_implied_vol, black_price

from ._chain import Chain


@dataclass(frozen=True)
class Valuer:
    """Prices the rows of `chain`. `on_futures` says that each expiry exercises into its forward."""

    chain: Chain
    market: Market
    on_futures: bool = False

    @cached_property
    def forward(self) -> Floats:
        """Each row's forward."""
        return self.market.forward(self.chain.maturity)

    @cached_property
    def discount(self) -> Floats:
        """Each row's discount factor."""
        return self.market.discount(self.chain.maturity)

    def underlying(self, rows: Ints) -> Floats:
        """The price of what exercising now would deliver."""
        if self.on_futures:
            return self.forward[rows]
        return np.full(len(rows), self.market.spot)

    def _terms(self, rows: Ints, forward: Floats | None) -> tuple[Flags, Floats, Floats, Floats]:
        chain = self.chain
        forward = self.forward[rows] if forward is None else forward
        return chain.is_call[rows], forward, chain.strike[rows], chain.maturity[rows]

    def european(self, rows: Ints, volatility: Floats, forward: Floats | None = None) -> Floats:
        """The rows' prices if they could not be exercised early."""
        return black_price(*self._terms(rows, forward), volatility, self.discount[rows])

    def european_vol(self, rows: Ints, prices: Floats, forward: Floats | None = None) -> Floats:
        """The inverse of `european`."""
        return black_implied_vol(prices, *self._terms(rows, forward), self.discount[rows])

    def _american(self, rows: Ints) -> tuple[pricing.Contracts, Market, Floats]:
        """Prices scale with the underlying, so one solver call serves every future."""
        market = self.market
        scale = market.spot / self.underlying(rows)
        if self.on_futures:
            market = Market(market.spot, market.rate, market.rate)
        return self.chain.contracts(rows, scale), market, scale

    def price(self, rows: Ints, volatility: Floats) -> Floats:
        """The rows' prices, each at its own volatility."""
        prices = self.european(rows, volatility)
        if (early := self.chain.is_american[rows] & ~np.isnan(prices)).any():
            contracts, market, scale = self._american(rows[early])
            prices[early] = pricing.american_price(contracts, market, volatility[early]) / scale
        return prices

    def implied_vol(self, rows: Ints) -> Floats:
        """The volatility of the rows' mid prices; NaN where they have none."""
        prices = self.chain.mid[rows]
        volatility = np.empty(len(rows))
        early = self.chain.is_american[rows]
        volatility[~early] = self.european_vol(rows[~early], prices[~early])
        if early.any():
            contracts, market, scale = self._american(rows[early])
            volatility[early] = pricing.implied_volatility(prices[early] * scale, contracts, market)
        return volatility

"""Between a chain's prices and its volatilities, in one market."""

from dataclasses import dataclass

import numpy as np

from calib import pricing
from calib.pricing import Floats, Ints, Market, black_implied_vol, black_price

from ._chain import Chain


@dataclass(frozen=True)
class Valuer:
    """Prices the rows of `chain`. `on_futures` says that each expiry exercises into its forward."""

    chain: Chain
    market: Market
    on_futures: bool = False

    def underlying(self, rows: Ints) -> Floats:
        """The price of what exercising now would deliver."""
        if self.on_futures:
            return self.market.forward(self.chain.maturity[rows])
        return np.full(len(rows), self.market.spot)

    def european(self, rows: Ints, volatility: Floats, forward: Floats | None = None) -> Floats:
        """The rows' prices if they could not be exercised early."""
        chain, maturity = self.chain, self.chain.maturity[rows]
        forward = self.market.forward(maturity) if forward is None else forward
        discount = self.market.discount(maturity)
        is_call, strike = chain.is_call[rows], chain.strike[rows]
        return black_price(is_call, forward, strike, maturity, volatility, discount)

    def european_vol(self, rows: Ints, prices: Floats, forward: Floats | None = None) -> Floats:
        """The inverse of `european`."""
        chain, maturity = self.chain, self.chain.maturity[rows]
        forward = self.market.forward(maturity) if forward is None else forward
        discount = self.market.discount(maturity)
        is_call, strike = chain.is_call[rows], chain.strike[rows]
        return black_implied_vol(prices, is_call, forward, strike, maturity, discount)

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

"""The contracts that a calibration prices, and what is known about them."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from calib.bayes import Scales
from calib.market import Quotes
from calib.pricing import (
    AmericanLookbackPut,
    Contracts,
    Floats,
    LookbackContracts,
    LookbackGrid,
    Market,
    Operator,
    american_price,
    black_vega,
    european_lookback_price,
    implied_volatility,
)
from calib.runtime import InputError, require

if TYPE_CHECKING:
    from ._carry import Carry
    from ._models import Model

LOOKBACK = "lookback_put"
IN_THE_MONEY = "in the money"
# Vega is floored at this share of the at-the-money vega.
_LEAST_VEGA = 0.02
_REACH, _LEAST_MATURITY, _LEAST_KEPT = 4.0, 6 / 365, 30


@dataclass(frozen=True, eq=False)
class Book:
    """Listed options, then lookbacks, as rows of a table like that of `Quotes`, on one market."""

    table: pd.DataFrame
    market: Market

    @classmethod
    def of(cls, table: pd.DataFrame, market: Market) -> "Book":
        return cls(table.iloc[np.argsort(table["type"] == LOOKBACK, kind="stable")], market)

    def __len__(self) -> int:
        return len(self.table)

    def column(self, name: str) -> Floats:
        return self.table[name].to_numpy(float)

    @cached_property
    def listed(self) -> Contracts | None:
        rows = self.table[self.table["type"] != LOOKBACK]
        columns = (rows[name].to_numpy() for name in ("type", "strike", "maturity", "exercise"))
        return Contracts(*columns) if len(rows) else None

    @cached_property
    def lookbacks(self) -> LookbackContracts | None:
        rows = self.table[self.table["type"] == LOOKBACK]
        names = ("spot", "running_max", "maturity", "exercise")
        return LookbackContracts(*(rows[name].to_numpy() for name in names)) if len(rows) else None

    @property
    def quoted(self) -> Floats:
        return self.column("mid")

    @cached_property
    def expiries(self) -> Floats:
        return np.unique(self.column("maturity"))

    @cached_property
    def log_moneyness(self) -> Floats:
        """ln(strike / forward), or for a lookback ln(running maximum / spot)."""
        listed = self.column("strike") / self.market.forward(self.column("maturity"))
        lookback = self.column("running_max") / self.column("spot")
        return np.log(np.where(self.table["type"] == LOOKBACK, lookback, listed))

    @cached_property
    def volatilities(self) -> Floats:
        """Each quote's implied volatility; for a lookback, that of its European price."""
        implied = self.column("implied_vol").copy()
        if (contracts := self.lookbacks) is not None:
            ladder, maturity = np.geomspace(0.01, 3.0, 120), contracts.maturity
            curves = self.market.rate, self.market.dividend_yield
            terms = (contracts.spot, contracts.running_max, maturity)
            rate, dividend_yield = (curve.integral(maturity) / maturity for curve in curves)
            prices = european_lookback_price(*terms, rate, dividend_yield, ladder[:, None])
            gaps = np.abs(prices - self.quoted[-len(contracts) :])
            implied[-len(contracts) :] = ladder[gaps.argmin(axis=0)]
        return np.where(np.isnan(implied), np.nanmedian([*implied, 0.3]), implied)

    def implied(self, prices: Floats) -> Floats:
        """The implied volatilities of these prices for the contracts; NaN for lookbacks."""
        implied = np.full(len(self), np.nan)
        if (listed := self.listed) is not None:
            implied[: len(listed)] = implied_volatility(prices[: len(listed)], listed, self.market)
        return implied

    def premia(self, volatilities: Floats) -> Floats:
        """What early exercise adds to each listed contract, at its own constant volatility."""
        contracts = self.listed
        assert contracts is not None
        if not contracts.is_american.any():
            return np.zeros(len(self))
        european = Contracts(contracts.is_call, contracts.strike, contracts.maturity, "european")
        early, late = (american_price(c, self.market, volatilities) for c in (contracts, european))
        return np.where(contracts.is_american, np.maximum(early - late, 0.0), 0.0)

    @cached_property
    def quoted_premia(self) -> Floats:
        return self.premia(self.volatilities)

    @cached_property
    def _central_by_expiry(self) -> Floats:
        frame = pd.DataFrame({"vol": self.volatilities, "maturity": self.column("maturity")})
        nearest = frame.iloc[np.argsort(np.abs(self.log_moneyness))].groupby("maturity").head(3)
        return nearest.groupby("maturity")["vol"].median().to_numpy()

    def central_volatility(self, maturity: Floats | None = None) -> Floats:
        """The quotes' volatility at the money at each `maturity`, or their median one."""
        if maturity is None:
            return np.array(np.median(self._central_by_expiry))
        return np.interp(maturity, self.expiries, self._central_by_expiry)

    def operators(
        self, model: "Model", carry: "Carry", around: Floats, resolution: float
    ) -> list[Operator]:
        """One operator for each kind of contract. Their prices, joined, follow the table."""
        parts = [part for part in (self.listed, self.lookbacks) if part is not None]
        return [model.operator(part, self.market, carry, around, resolution) for part in parts]

    def scales(self, book: "Book | None" = None, volatilities: Floats | None = None) -> Scales:
        """The noise's scales for these quotes, or for another `book` at its `volatilities`."""
        own, book = book is None, book or self
        volatilities = self.volatilities if volatilities is None else volatilities
        maturity, market = book.column("maturity"), self.market
        forward, discount = market.forward(maturity), market.discount(maturity)
        central = self.central_volatility(maturity)
        vega = black_vega(forward, book.column("strike"), maturity, volatilities, discount)
        at_the_money = black_vega(forward, forward, maturity, central, discount)
        # A lookback's vega is near twice that of a put at the money.
        vega = np.where(book.table["type"] == LOOKBACK, 2 * at_the_money, vega)
        deviations = book.log_moneyness / (central * np.sqrt(maturity))
        half_spread = self._half_spread() if own else self._nearby_spread(maturity, deviations)
        vega = np.hypot(vega, _LEAST_VEGA * at_the_money)
        sign, strike = np.where(book.table["type"] == "call", 1.0, -1.0), book.column("strike")
        terms = sign, np.where(book.table["type"] == LOOKBACK, np.nan, strike), forward, discount
        return Scales(half_spread, vega, maturity, deviations, *terms, market.spot)

    def _half_spread(self) -> Floats:
        half = 0.5 * (self.column("ask") - self.column("bid"))
        if not (half > 0).any():
            return np.full(len(self), np.nan)
        # A locked or one-sided quote is not known any better than the others.
        return np.where(half > 0, half, np.median(half[half > 0]))

    def _nearby_spread(self, maturity: Floats, deviations: Floats) -> Floats:
        from scipy.spatial import KDTree

        own = self.scales()
        places = np.column_stack([np.log(own.maturity), np.arcsinh(own.deviations)])
        wanted = np.column_stack([np.log(maturity), np.arcsinh(deviations)])
        nearest = KDTree(places).query(wanted, k=range(1, min(3, len(places)) + 1))[1]
        return np.median(own.half_spread[nearest], axis=1)


def split_quotes(quotes: Quotes, trim: bool) -> tuple[Book, pd.DataFrame]:
    """The quotes to fit, and the others, whose `status` says why they are left out.

    A quote in the money repeats its out-of-the-money twin under a wider spread. It is left out
    wherever its expiry has quotes out of the money on that side of the forward.

    With `trim`, the far wings and the last days are left out too. No model of a few parameters
    describes them, and fitting them anyway drives its parameters to absurd values.
    """
    usable = quotes.usable()
    above = usable["strike"] >= usable["forward"]
    inside = usable["type"].eq("put") & above | usable["type"].eq("call") & ~above
    outside = ~inside & usable["type"].ne(LOOKBACK)
    repeats = inside & outside.groupby([usable["maturity"], above]).transform("any")
    status = quotes.table["status"].mask(
        repeats.reindex(quotes.table.index, fill_value=False), IN_THE_MONEY
    )
    book = Book.of(usable[~repeats], quotes.market)
    if trim and book.lookbacks is None:
        scales = book.scales()
        far, brief = np.abs(scales.deviations) > _REACH, scales.maturity < _LEAST_MATURITY
        brief &= np.count_nonzero(book.expiries >= _LEAST_MATURITY) >= 2
        if np.count_nonzero(~far & ~brief) >= _LEAST_KEPT:
            status[book.table.index[far]] = f"over {_REACH:g} deviations out, beyond this model"
            status[book.table.index[brief]] = "under 6 days left, beyond this model"
            book = Book(book.table[~far & ~brief], book.market)
    return book, quotes.table.assign(status=status).drop(index=book.table.index)


@dataclass(frozen=True, eq=False)
class PriceMatrix:
    """A lookback put observed at every node of a grid, as in Tao, Zhu, Qian and Xu (2024).

    Parameters
    ----------
    grid
        With the paper's scheme, or with its width, steps and nodes all given.
    values
        The observed u = V/S, laid out as `AmericanLookbackPut.matrix` gives it.
    rate, dividend_yield
        Continuous decimals.
    """

    grid: LookbackGrid
    values: Floats
    rate: float
    dividend_yield: float = 0.0

    def __post_init__(self) -> None:
        grid = self.grid
        if grid.scheme != "paper" and None in (grid.width, grid.steps, grid.nodes):
            raise InputError("An observed matrix needs a grid with its width, steps and nodes set.")
        object.__setattr__(self, "values", np.array(self.values, dtype=float))
        require(
            np.isfinite(self.values).ravel(), "The price matrix has an entry that is not finite."
        )

    def __repr__(self) -> str:
        return f"<PriceMatrix of {self.values.size:,} values on {self.grid}>"

    def __len__(self) -> int:
        return self.values.size

    @property
    def market(self) -> Market:
        return Market(1.0, self.rate, self.dividend_yield)

    @property
    def quoted(self) -> Floats:
        return self.values.ravel()

    @property
    def expiries(self) -> Floats:
        return np.array([self.grid.maturity])

    def central_volatility(self, maturity: Floats | None = None) -> Floats:
        """From the price at the running maximum today, which is near 0.8 σ √T."""
        today = self.values.reshape(-1, self.grid.nodes or 100)[-1, 0]
        return np.full(
            () if maturity is None else maturity.shape,
            max(today / (0.8 * self.grid.maturity**0.5), 0.02),
        )

    def operators(
        self, model: "Model", carry: "Carry", around: Floats, resolution: float
    ) -> list[Operator]:
        """The operator on the observed grid, which no sizing may change."""
        operator = model.operator(self.grid, self.market, carry, None, 1.0)
        assert isinstance(operator, AmericanLookbackPut)
        if operator.n_outputs != len(self):
            shape = len(operator.times), len(operator.nodes)
            raise InputError(f"The grid has shape {shape}, and the matrix {self.values.shape}.")
        return [operator]

    def scales(self, book: Book | None = None, volatilities: Floats | None = None) -> Scales:
        unknown = np.full(len(book or self), np.nan)
        arrays = {field.name: unknown for field in fields(Scales) if field.name != "level"}
        return Scales(**arrays, level=1.0)


type Data = Book | PriceMatrix

"""Contracts that a user asks a fit to price."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from calib.market import ContractTable, Quotes, read_contracts
from calib.pricing import Contracts, LookbackContracts

from ._book import LOOKBACK, Book

if TYPE_CHECKING:
    from ._calibration import Calibration


def book_of(problem: "Calibration", contracts: Any, options: dict[str, Any]) -> Book:
    """New contracts on the problem's market, with what they leave out taken from its quotes."""
    market, quotes = problem.data.market, problem.quotes
    exercise = options.pop("exercise", None)
    is_read = isinstance(contracts, ContractTable)
    source = contracts if is_read else read_contracts(_as_frame(contracts), **options)
    table, given = source.table, source.values
    table.need("type")
    table.need("maturity", "days", "expiry")
    given = given.reset_index(drop=True)
    rows = given.reindex(columns=["type", "exercise", "strike", "running_max", "spot", "maturity"])
    lookback = rows["type"] == LOOKBACK
    table.need(*(["strike"] if not lookback.all() else ["running_max"]))
    table.require(lookback | rows["strike"].notna(), "The strike is missing.")
    table.require(~lookback | rows["running_max"].notna(), "The running_max is missing.")

    undated = rows["maturity"].isna()
    if "expiry" in given and undated.any():
        if not isinstance(quotes, Quotes):
            raise table.error("This fit has no date. Give maturities in years.")
        with table.located():
            rows.loc[undated, "maturity"] = quotes.maturity_of(given.loc[undated, "expiry"])
        table.require(
            ~(undated & (rows["maturity"] <= 0)),
            f"The contract expires before the quotes of {quotes.valuation:%Y-%m-%d}.",
        )
    usual = (
        problem.data.table["exercise"].mode()[0] if isinstance(problem.data, Book) else "american"
    )
    rows["exercise"] = rows["exercise"].astype(object).fillna((exercise or usual).lower())
    if isinstance(quotes, Quotes):
        rows["spot"] = rows["spot"].fillna(market.spot)
        table.require(
            lookback | np.isclose(rows["spot"], market.spot, rtol=5e-3),
            f"The spot is {{:g}}, and the fit's is {market.spot:g}. A posterior prices at its own "
            "spot: remove the column, or fit the day that you mean.",
            rows["spot"],
        )
    elif not lookback.all():
        raise table.error("A fit to a price matrix has no spot, and prices lookback puts only.")
    elif rows["spot"].isna().any():
        raise table.error("A fit to a price matrix has no spot. Add a spot column.")

    book = Book.of(rows, market)
    positions = book.table.index.to_numpy()
    with table.located(positions[~lookback.to_numpy()[positions]]):
        _ = book.listed
    with table.located(positions[lookback.to_numpy()[positions]]):
        _ = book.lookbacks
    return book


def _as_frame(contracts: Any) -> Any:
    if not isinstance(contracts, Contracts | LookbackContracts):
        return contracts
    columns = dict(vars(contracts))
    columns["exercise"] = np.where(columns.pop("is_american"), "american", "european")
    is_call = columns.pop("is_call", None)
    return pd.DataFrame(columns).assign(
        type=LOOKBACK if is_call is None else np.where(is_call, "call", "put")
    )

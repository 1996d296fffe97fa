"""Prices under a posterior, for the fitted quotes or for new contracts."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from calib.market import ContractTable, Quotes, read_contracts
from calib.pricing import Contracts, Floats, LookbackContracts
from calib.runtime import progress

from ._book import LOOKBACK, Book, Data

if TYPE_CHECKING:
    from ._calibration import Calibration
    from ._fit import Fit

_CHUNK = 64


def parameter_rows(problem: "Calibration", values: Mapping[str, Floats], data: Data) -> Floats:
    """The operators' parameters for `data`, one row a draw: the model's, then the carry's."""
    parts = {name: values[name] for name in (*problem.model.variables, *problem.carry.names)}
    if "dividends" in parts:
        # Dividends after the last quoted expiry keep the amounts that were given.
        amounts = np.tile(
            data.market.dividends.until(data.expiries[-1]).amounts, (len(parts["dividends"]), 1)
        )
        known = min(amounts.shape[1], parts["dividends"].shape[1])
        amounts[:, :known] = parts["dividends"][:, :known]
        parts["dividends"] = amounts
    return np.column_stack([part.reshape(len(part), -1) for part in parts.values() if part.size])


def prices_at(problem: "Calibration", data: Data, rows: Floats, resolution: float) -> Floats:
    """Prices for each row of parameters, on grids sized for all the rows."""
    size = len(problem.unsized.around)
    around = rows[:, :size].mean(axis=0)
    around *= max(1.0, np.linalg.norm(rows[:, :size], axis=1).max() / (2 * np.linalg.norm(around)))
    operators = data.operators(problem.model, problem.carry, around, resolution)
    chunks = []
    with progress("Pricing the draws", len(rows)) as advance:
        for start in range(0, len(rows), 4 * _CHUNK):
            chunk = rows[start : start + 4 * _CHUNK]
            chunks.append(np.hstack([op.batch(chunk[:, : op.n_parameters]) for op in operators]))
            advance(start)
    prices = np.vstack(chunks)
    for row in rows[~np.isfinite(prices).all(axis=1)][:1]:
        for operator in operators:
            operator.values(row[: operator.n_parameters])  # raises, with the cause
    return prices


def predict(fit: "Fit", book: Book, draws: int, rng: np.random.Generator) -> pd.DataFrame:
    """Means and 90% intervals of the contracts' prices, bare and with noise."""
    problem, values = fit.problem, fit.values(draws)
    rows, resolution = parameter_rows(problem, values, book), fit.idata.attrs["resolution"]
    bare = prices_at(problem, book, rows, resolution)
    # A fine grid corrects the error of the fit's own, which is nearly the same for every draw.
    few = rows[[np.argmin(((bare - bare.mean(axis=0)) ** 2).sum(axis=1)), 0, -1]]
    fine, coarse = (prices_at(problem, book, few, r)[0] for r in (max(1.4, resolution), resolution))
    bare = np.maximum(bare + fine - coarse, 0.0)

    volatilities = book.implied(bare.mean(axis=0))
    volatilities = np.where(np.isnan(volatilities), problem.data.central_volatility(), volatilities)
    errors = problem.noise.draw(values, problem.data.scales(book, volatilities), rng)
    mid_low, mid_high = np.maximum(np.quantile(bare + errors, [0.05, 0.95], axis=0), 0.0)
    low, high = np.quantile(bare, [0.05, 0.95], axis=0)
    mean = bare.mean(axis=0)
    columns = {"price": mean, "price_q05": mid_low, "price_q95": mid_high, "model_price": mean}
    return pd.DataFrame(
        columns | {"model_price_q05": low, "model_price_q95": high}, book.table.index
    )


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

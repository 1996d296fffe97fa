"""Prices under a posterior, for the fitted quotes or for new contracts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from calib.bayes import OBSERVED, QUOTE, Seen
from calib.pricing import Floats, black_implied_vol, black_vega
from calib.runtime import progress
from calib.sampling import thinned

from ._book import Book, Data

if TYPE_CHECKING:
    from ._calibration import Calibration
    from ._fit import Fit

_CHUNK = 256
_FINE = 1.4
_GREEK_DRAWS = 200
_DAY = 1 / 365


def _parameter_rows(problem: "Calibration", values: Mapping[str, Floats], data: Data) -> Floats:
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


def prices_at(
    problem: "Calibration", data: Data, values: Mapping[str, Floats], resolution: float
) -> Floats:
    """The bare model's prices for each row of `values`, on grids sized for all the rows."""
    rows = _parameter_rows(problem, values, data)
    size = len(problem.unsized.around)
    around = rows[:, :size].mean(axis=0)
    around *= max(1.0, np.linalg.norm(rows[:, :size], axis=1).max() / (2 * np.linalg.norm(around)))
    operators = data.operators(problem.model, problem.carry, around, resolution)
    chunks = []
    with progress("Pricing the draws", len(rows)) as advance:
        for start in range(0, len(rows), _CHUNK):
            chunk = rows[start : start + _CHUNK]
            chunks.append(np.hstack([op.batch(chunk[:, : op.n_parameters]) for op in operators]))
            advance(start)
    prices = np.vstack(chunks)
    for row in rows[~np.isfinite(prices).all(axis=1)][:1]:
        for operator in operators:
            operator.values(row[: operator.n_parameters])  # raises, with the cause
    if problem.model.european_only and isinstance(data, Book):
        prices += data.quoted_premia if data is problem.data else _premia(data, prices.mean(axis=0))
    return prices


def _premia(book: Book, european: Floats) -> Floats:
    """Early-exercise premia at the volatilities that these European prices imply."""
    contracts, market = book.listed, book.market
    assert contracts is not None
    maturity = contracts.maturity
    terms = market.forward(maturity), contracts.strike, maturity, market.discount(maturity)
    return book.premia(np.nan_to_num(black_implied_vol(european, contracts.is_call, *terms)))


def _seen(fit: "Fit", values: Mapping[str, Floats]) -> Seen:
    problem, resolution = fit.problem, fit.idata.attrs["resolution"]
    data = problem.data
    return Seen(problem.scales, data.quoted, lambda: prices_at(problem, data, values, resolution))


def add_pointwise(fit: "Fit", rng: np.random.Generator) -> None:
    """Give a fit whose noise learns the groups that have an entry for each quote."""
    chains, draws = (fit.idata["posterior"].sizes[dim] for dim in ("chain", "draw"))
    quoted = fit.problem.data.quoted
    kept = thinned(chains, draws, len(quoted))
    chosen = (draws * np.arange(chains)[:, None] + kept).ravel()
    values = {name: rows[chosen] for name, rows in fit.values().items()}
    coords = {"chain": np.arange(chains), "draw": kept, QUOTE: np.arange(len(quoted))}
    groups = fit.problem.noise.pointwise(values, _seen(fit, values), rng)
    for name, rows in zip(("log_likelihood", "posterior_predictive"), groups, strict=True):
        shaped = rows.reshape(chains, len(kept), -1)
        fit.idata[name] = xr.Dataset({OBSERVED: (list(coords), shaped)}, coords)
    fit.idata["observed_data"] = xr.Dataset({OBSERVED: (QUOTE, quoted)}, {QUOTE: coords[QUOTE]})


def _interval(name: str, rows: Floats, mean: Floats | None = None) -> dict[str, Floats]:
    low, high = np.quantile(rows, [0.05, 0.95], axis=0)
    centre = rows.mean(axis=0) if mean is None else mean
    return {name: centre, f"{name}_q05": low, f"{name}_q95": high}


def _refined(fit: "Fit", book: Book, values: Mapping[str, Floats]) -> Floats:
    """A fine grid corrects the error of the fit's own, which is nearly the same for every draw."""
    problem, resolution = fit.problem, fit.idata.attrs["resolution"]
    bare = prices_at(problem, book, values, resolution)
    typical = np.argmin(((bare - bare.mean(axis=0)) ** 2).sum(axis=1))
    one = {name: rows[[typical]] for name, rows in values.items()}
    fine, coarse = (prices_at(problem, book, one, r) for r in (max(_FINE, resolution), resolution))
    return np.maximum(bare + fine - coarse, 0.0)


def predict(
    fit: "Fit", book: Book, draws: int, rng: np.random.Generator, greeks: bool
) -> pd.DataFrame:
    """Means and 90% intervals of the contracts' mids, volatilities, bare prices and Greeks."""
    problem, values = fit.problem, fit.values(draws)
    bare = _refined(fit, book, values)
    volatilities = book.implied(bare.mean(axis=0))
    volatilities = np.where(np.isnan(volatilities), problem.data.central_volatility(), volatilities)
    scales = problem.data.scales(book, volatilities)
    expected, mids = problem.noise.mids(values, bare, scales, _seen(fit, values), rng)
    columns = _interval("price", np.maximum(mids, 0.0), expected)
    if book.listed is not None:
        columns |= {k.replace("price", "implied_vol"): book.implied(v) for k, v in columns.items()}
        # An interval that reaches down to the price's bound reaches down to no volatility.
        low, high = columns["implied_vol_q05"], columns["implied_vol_q95"]
        low[np.isnan(low) & ~np.isnan(high)] = 0.0
    columns |= _interval("model_price", bare)
    if greeks:
        for name, rows in _greeks(fit, book, volatilities).items():
            columns |= _interval(name, rows)
    return pd.DataFrame(columns, book.table.index)


def _greeks(fit: "Fit", book: Book, volatilities: Floats) -> dict[str, Floats]:
    """The bare model's Greeks for some draws, by central differences."""
    problem, market, values = fit.problem, book.market, fit.values(_GREEK_DRAWS)
    maturity, resolution = book.column("maturity"), fit.idata.attrs["resolution"]
    deviation = problem.data.central_volatility(maturity) * np.sqrt(maturity)
    bump, wait = min(0.1 * deviation.min(), 0.01), np.minimum(_DAY, 0.1 * maturity)

    def prices(factor: float = 1.0, years: Floats | float = 0.0) -> Floats:
        # A lookback at its maximum cannot rise without setting a new one, so it starts lower.
        spots = factor * np.fmin(
            book.column("spot"), book.column("running_max") / (1 + 1.001 * bump)
        )
        table = book.table.assign(spot=spots, maturity=maturity + years)
        moved = replace(market, spot=market.spot * factor)
        own = dict(values) | ({"spot": values["spot"] * factor} if "spot" in values else {})
        return prices_at(problem, Book(table, moved), own, max(resolution, 0.7))

    down, here, up = (prices(1 + side * bump) for side in (-1, 0, 1))
    step = bump * np.where(np.isnan(book.column("strike")), book.column("spot"), market.spot)
    # Vega is Black's, at the volatility that each draw's price implies.
    terms = market.forward(maturity), book.column("strike"), maturity
    discount = market.discount(maturity)
    vega = black_vega(*terms, volatilities, discount)
    with np.errstate(divide="ignore", invalid="ignore"):
        moves = np.nan_to_num((here - here.mean(axis=0)) / vega).clip(
            -0.5 * volatilities, volatilities
        )
    return {
        "delta": (up - down) / (2 * step),
        "gamma": (up - 2 * here + down) / step**2,
        "vega": black_vega(*terms, volatilities + moves, discount),
        "theta": (prices(years=-wait) - prices(years=wait)) / (2 * wait),
    }

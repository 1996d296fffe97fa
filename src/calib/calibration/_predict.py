"""Prices under a posterior, for the fitted quotes or for new contracts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from calib.bayes import OBSERVED, QUOTE, Seen
from calib.pricing import Floats, NoDynamicsError, black_implied_vol, black_vega
from calib.runtime import progress
from calib.sampling import thinned

from ._book import LOOKBACK, Book, Data
from ._simulated import Pricer, simulation_of

if TYPE_CHECKING:
    from ._calibration import Calibration
    from ._fit import Fit

STANDARD_ERROR = "standard_error"
_CHUNK = 256
_REPRICED_DRAWS = 64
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
    fit: "Fit",
    book: Book,
    draws: int,
    rng: np.random.Generator,
    greeks: bool,
    pricer: Pricer | None = None,
) -> pd.DataFrame:
    """Means and 90% intervals of the contracts' mids, volatilities, bare prices and Greeks.

    With a `pricer`, early exercise that the operator leaves out is simulated.
    """
    problem, values = fit.problem, fit.values(draws)
    bare = as_quoted = _refined(fit, book, values)
    errors = {}
    if pricer is not None:
        bare, errors[STANDARD_ERROR] = _with_early_exercise(fit, book, values, pricer)
        # The discrepancy of American quotes is measured from a premium at a flat volatility, so
        # their neighbours' mids take that premium too.
        if not (isinstance(problem.data, Book) and problem.data.quoted_premia.any()):
            as_quoted = bare
    volatilities = book.implied(as_quoted.mean(axis=0))
    volatilities = np.where(np.isnan(volatilities), problem.data.central_volatility(), volatilities)
    columns = _mids(fit, book, values, as_quoted, volatilities, rng)
    columns |= _interval("model_price", bare) | errors
    if greeks:
        for name, rows in _greeks(fit, book, volatilities).items():
            columns |= _interval(name, rows)
    return pd.DataFrame(columns, book.table.index)


def price_book(
    fit: "Fit", book: Book, draws: int, seed: int, greeks: bool, paths: int
) -> pd.DataFrame:
    """`predict`, with Monte Carlo for the contracts that the model has no operator for."""
    model, table, rng = fit.problem.model, book.table, np.random.default_rng(seed)
    lookback = (table["type"] == LOOKBACK).to_numpy()
    simulated = lookback & model.simulates_lookbacks(book.market, book.column("maturity"))
    early = model.european_only and (table["exercise"][~lookback] == "american").any()
    pricer = None
    if early or simulated.any():
        try:
            pricer = Pricer(simulation_of(fit.problem, fit.values(draws)), paths, seed)
        except NoDynamicsError:
            # A model with no paths still has the premium at a flat volatility.
            if simulated.any():
                raise
    parts = []
    if not simulated.all():
        solved = Book(table[~simulated], book.market)
        parts.append(predict(fit, solved, draws, rng, greeks, pricer if early else None))
    if pricer is not None and simulated.any():
        parts.append(_lookbacks(fit, Book(table[simulated], book.market), rng, greeks, pricer))
    priced = pd.concat(parts).sort_index()
    if pricer is not None:
        errors = priced.pop(STANDARD_ERROR).fillna(0.0)
        priced.insert(list(priced).index("model_price_q95") + 1, STANDARD_ERROR, errors)
    return priced


def _mids(
    fit: "Fit",
    book: Book,
    values: Mapping[str, Floats],
    bare: Floats,
    volatilities: Floats,
    rng: np.random.Generator,
) -> dict[str, Floats]:
    scales = fit.problem.data.scales(book, volatilities)
    expected, mids = fit.problem.noise.mids(values, bare, scales, _seen(fit, values), rng)
    columns = _interval("price", np.maximum(mids, 0.0), expected)
    if book.listed is not None:
        columns |= {k.replace("price", "implied_vol"): book.implied(v) for k, v in columns.items()}
        # An interval that reaches down to the price's bound reaches down to no volatility.
        low, high = columns["implied_vol_q05"], columns["implied_vol_q95"]
        low[np.isnan(low) & ~np.isnan(high)] = 0.0
    return columns


def _with_early_exercise(
    fit: "Fit", book: Book, values: Mapping[str, Floats], pricer: Pricer
) -> tuple[Floats, Floats]:
    """Each draw's European prices plus a simulated premium, and the premium's standard error."""
    contracts = book.listed
    assert contracts is not None
    european = _refined(fit, Book(book.table.assign(exercise="european"), book.market), values)
    mean, (low, high) = european.mean(axis=0), np.quantile(european, [0.05, 0.95], axis=0)
    premia, errors = pricer.premia(book, mean, _premia(book, mean))
    # From draw to draw the premium moves as it would under a flat volatility.
    slope = (_premia(book, high) - _premia(book, low)) / np.maximum(high - low, 1e-300)
    premia = np.maximum(premia + slope.clip(-1, 1) * (european - mean), 0.0)
    intrinsic = contracts.is_american * contracts.sign * (book.market.spot - contracts.strike)
    return np.maximum(european + premia, intrinsic), errors


def _lookbacks(
    fit: "Fit", book: Book, rng: np.random.Generator, greeks: bool, pricer: Pricer
) -> pd.DataFrame:
    """`predict` for lookbacks by Monte Carlo. The probed draws repeat, each time with new noise."""
    contracts, total = book.lookbacks, len(pricer.simulation.values)
    assert contracts is not None
    bare, errors = pricer.lookbacks(contracts)
    again = np.tile(np.arange(len(bare)), total // len(bare))
    values = {name: rows[pricer.probes[again]] for name, rows in fit.values(total).items()}
    volatilities = fit.problem.data.central_volatility(contracts.maturity)
    columns = _mids(fit, book, values, bare[again], volatilities, rng)
    columns |= _interval("model_price", bare) | {STANDARD_ERROR: errors}
    if greeks:
        for name, rows in pricer.lookback_greeks(contracts, volatilities).items():
            columns |= _interval(name, rows)
    return pd.DataFrame(columns, book.table.index)


def reprice(fit: "Fit", count: int, paths: int, seed: int) -> pd.DataFrame:
    """Up to `count` of the fitted quotes, priced by the operator and by Monte Carlo alone."""
    problem, values = fit.problem, fit.values(_REPRICED_DRAWS)
    if isinstance(problem.data, Book):
        table = problem.data.table.sort_values(["maturity", "strike", "running_max"])
        table = table.iloc[np.unique(np.linspace(0, len(table) - 1, count).round().astype(int))]
    else:
        terms = {"type": LOOKBACK, "exercise": "american", "spot": 1.0, "strike": np.nan}
        table = pd.DataFrame({"running_max": np.linspace(1, 1.2, min(count, 5)), **terms})
        table["maturity"] = problem.data.expiries[0]
    table = table.assign(exercise="european") if problem.model.european_only else table
    book = Book.of(table, problem.data.market)
    pricer = Pricer(simulation_of(problem, values), paths, seed)
    found = [pricer.estimate(part) for part in (book.listed, book.lookbacks) if part is not None]
    named = ["type", "exercise", "maturity", "strike", "running_max", "spot"]
    return book.table[named].assign(
        operator=prices_at(problem, book, values, fit.idata.attrs["resolution"]).mean(axis=0),
        monte_carlo=np.concatenate([each.price for each in found]),
        standard_error=np.concatenate([each.standard_error for each in found]),
    )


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

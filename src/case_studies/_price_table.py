"""Prices for a table of contracts in which each row names its own model and parameters."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from calib import pricing
from calib.market import ContractTable, Table, parse_date, read_curve, read_dividends
from calib.pricing import Contracts, Floats, Ints, LookbackContracts, Market, Surface
from calib.runtime import InputError, unknown_name

_LOOKBACK = "lookback_put"
_PROCESSES = {
    "heston": "HESTON",
    "bates": "BATES",
    "merton": "MERTON",
    "variance-gamma": "VARIANCE_GAMMA",
}
_MODELS = ("black-scholes", "term-structure", *_PROCESSES)
_BASES = ("polynomial", "exponential", "sine", "piecewise")


def price_table(contracts: ContractTable, model: str | None, facts: Mapping[str, Any]) -> Floats:
    """The price of each row. `facts` fill what the table lacks, as `read_quotes` takes them."""
    table = contracts.table
    rows = _completed(contracts, model, facts)
    valuation = pd.Timestamp(parse_date(facts["date"])) if "date" in facts else None
    shared: dict[str, Any] = {
        name: read_curve(name.replace("_", " "), facts[name], valuation)
        for name in ("rate", "dividend_yield")
        if name not in rows
    }
    if "dividends" in facts:
        shared["dividends"] = read_dividends(facts["dividends"], valuation)

    prices = np.empty(len(rows))
    groups = rows.groupby(["model", rows["type"] == _LOOKBACK]).indices
    for (name, is_lookback), positions in groups.items():
        if cause := _refusal(name, is_lookback):
            raise table.error(cause, positions[0])
        if name in _PROCESSES:
            prices[positions] = _fourier_prices(table, rows, positions, name, shared)
            continue
        for part, priced in _price_group(table, rows, positions, name, is_lookback, shared):
            prices[part] = priced
    return prices


def _refusal(model: str, is_lookback: bool) -> str:
    if model == "local-vol":
        return "local-vol has no table of parameters: fit it, and pass --posterior."
    if model not in _MODELS:
        return str(unknown_name("There is no model", model, _MODELS))
    if is_lookback and model in _PROCESSES:
        return f"{model} does not price lookback puts. Use black-scholes or term-structure."
    return ""


def _fourier_prices(
    table: Table, rows: pd.DataFrame, positions: Ints, model: str, shared: dict[str, Any]
) -> Floats:
    process, group = getattr(pricing, _PROCESSES[model]), rows.iloc[positions]
    values = [_parameter(table, name, model, positions)[positions] for name in process.parameters]

    def integral(name: str, times: Any) -> Floats:
        return (
            shared[name].integral(times) if name in shared else group[name].to_numpy(float) * times
        )

    with table.located(positions):
        contracts, spot = _contracts(group, False), group["spot"].to_numpy(float)
        maturity, dividends = contracts.maturity, shared.get("dividends", pricing.Dividends())
        # Only the forward matters here, so cash dividends come off the spot.
        for time, amount in zip(dividends.times, dividends.amounts, strict=True):
            growth = np.exp(integral("rate", time) - integral("dividend_yield", time))
            spot = spot - (time <= maturity) * amount / growth
        rates = [integral(name, maturity) / maturity for name in ("rate", "dividend_yield")]
        return pricing.fourier_prices(
            contracts, spot, rates[0], rates[1], process, np.column_stack(values)
        )


def _completed(
    contracts: ContractTable, model: str | None, facts: Mapping[str, Any]
) -> pd.DataFrame:
    """The table's values with every blank filled in. A curve stays out of it."""
    table, rows = contracts.table, contracts.values.reset_index(drop=True)
    table.need("type")
    table.need("maturity", "days", "expiry")
    defaults: dict[str, Any] = {"dividend_yield": 0.0, "model": model or _MODELS[0]} | dict(facts)
    for name in ("model", "exercise", "spot", "rate", "dividend_yield"):
        option = f" Or pass --{name.replace('_', '-')}."
        if name not in defaults:
            table.need(name, otherwise=option)
        elif name in ("rate", "dividend_yield") and isinstance(defaults[name], str):
            if name in rows:
                raise table.error(f"The {name} is given both as a column and as a curve.")
            continue
        else:
            default = defaults[name].lower() if isinstance(defaults[name], str) else defaults[name]
            rows[name] = rows[name].mask(rows[name].isna(), default) if name in rows else default
        table.require(rows[name].notna(), f"The {name} is missing.{option}")

    rows = rows.reindex(
        columns=rows.columns.union(["maturity", "strike", "running_max"], sort=False)
    )
    if "expiry" in rows and rows["maturity"].isna().any():
        if "date" not in rows and "date" not in facts:
            raise table.error("An expiry needs the date of valuation. Pass --date.")
        dates = rows["date"] if "date" in rows else pd.Timestamp(parse_date(facts["date"]))
        years = (rows["expiry"] - dates) / pd.Timedelta(days=365)
        rows["maturity"] = rows["maturity"].fillna(years)
    for name, needed in (
        ("maturity", True),
        ("strike", rows["type"] != _LOOKBACK),
        ("running_max", rows["type"] == _LOOKBACK),
    ):
        if np.any(needed) and name != "maturity":
            table.need(name)
        table.require(rows[name].notna() | ~np.asarray(needed), f"The {name} is missing.")
    return rows


def _parameter(table: Table, name: str, model: str, positions: Ints) -> Floats:
    if name not in table:
        others = [column.name for column in table.columns if column.name]
        close = get_close_matches(name, others, n=1)
        hint = f" It has no parameter {close[0]!r}." if close else ""
        raise table.error(f"{model} needs a column {name!r}.{hint}")
    values = table.numbers(name)
    table.require(
        ~np.isnan(values) | ~np.isin(np.arange(len(values)), positions), f"The {name} is missing."
    )
    return values


def _price_group(
    table: Table,
    rows: pd.DataFrame,
    positions: Ints,
    model: str,
    is_lookback: bool,
    shared: dict[str, Any],
) -> Iterator[tuple[Ints, Floats]]:
    """Rows of one model and kind of contract, in parts that can be priced in one call."""
    if model == "black-scholes":
        rows = rows.assign(volatility=_parameter(table, "volatility", model, positions))
        parameters = ["volatility"]
    else:
        _parameter(table, "w0", model, positions)
        table.need("basis", otherwise=f" A basis is one of: {', '.join(_BASES)}.")
        numbered = sorted(
            (n for n in rows if re.fullmatch(r"[wt]\d+", n)), key=lambda n: int(n[1:])
        )
        rows = rows.assign(**{name: table.numbers(name) for name in numbered})
        parameters = ["basis", *numbered]
    group = rows.iloc[positions]
    flat = [name for name in ("rate", "dividend_yield") if name not in shared]
    own_volatility = model == "black-scholes" and not is_lookback
    if own_volatility and not shared:
        with table.located(positions):
            terms = (group[name].to_numpy(float) for name in ("spot", *flat, "volatility"))
            yield positions, pricing.black_scholes_price(_contracts(group, False), *terms)
        return

    keys = [*flat, *([] if is_lookback else ["spot"]), *([] if own_volatility else parameters)]
    for within in group.groupby(keys, dropna=False).indices.values():
        part, first = group.iloc[within], group.iloc[within[0]]
        with table.located(positions[within]):
            contracts = _contracts(part, is_lookback)
            try:
                market = Market(first["spot"], **{name: first[name] for name in flat}, **shared)
                if not own_volatility:
                    priced = pricing.price(contracts, market, *_volatility(first[parameters]))
            except InputError as error:
                raise InputError(str(error), 0) from None
            if own_volatility and isinstance(contracts, Contracts):
                priced = pricing.american_price(contracts, market, part["volatility"].to_numpy())
        yield positions[within], priced


def _contracts(rows: pd.DataFrame, is_lookback: bool) -> Any:
    kind, names = (
        (LookbackContracts, ["spot", "running_max"])
        if is_lookback
        else (Contracts, ["type", "strike"])
    )
    return kind(*(rows[name].to_numpy() for name in [*names, "maturity", "exercise"]))


def _volatility(row: pd.Series) -> tuple[Any, Surface]:
    """Weights and their surface, from a `volatility` or from `basis`, `w0`, `w1`, `t1`, ...."""
    if "volatility" in row:
        return row["volatility"], Surface()
    weights, breaks = (row.filter(regex=rf"^{c}\d").dropna().to_numpy(float) for c in "wt")
    size, basis = len(weights), str(row["basis"]).lower()
    match basis:
        case "polynomial":
            return weights, Surface(pricing.Polynomial(size - 1))
        case "exponential":
            return weights, Surface(pricing.Exponential(range(size)))
        case "sine":
            return weights, Surface(pricing.Sine(size - 1))
        case "piecewise":
            return weights, Surface(pricing.Piecewise(breaks))
    raise unknown_name("There is no basis", basis, _BASES)

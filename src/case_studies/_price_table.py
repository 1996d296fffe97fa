"""Prices for a table of contracts in which each row names its own model and parameters."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from calib import pricing
from calib.market import ContractTable, Table, Venue, parse_date, read_curve, read_dividends
from calib.pricing import Contracts, Floats, Ints, LookbackContracts, Market, Surface
from calib.runtime import InputError, progress, require, unknown_name

_LOOKBACK = "lookback_put"
_PROCESSES = {
    "heston": "HESTON",
    "bates": "BATES",
    "merton": "MERTON",
    "variance-gamma": "VARIANCE_GAMMA",
}
_MODELS = ("black-scholes", "term-structure", *_PROCESSES)
_RATE_COLUMNS = ("rate", "dividend_yield")
_BASES = ("polynomial", "exponential", "sine", "piecewise")


def price_table(
    contracts: ContractTable,
    model: str | None,
    facts: Mapping[str, Any],
    date_order: str | None = None,
) -> Floats:
    """The price of each row. `facts` fill what the table lacks, as `read_quotes` takes them."""
    table, rows, facts = contracts.table, contracts.values.reset_index(drop=True), dict(facts)
    if "date" in facts:
        facts["date"] = pd.Timestamp(parse_date(facts["date"], date_order))
        rows["date"] = rows["date"].fillna(facts["date"]) if "date" in rows else facts["date"]
    dates = rows["date"].dropna().unique() if "date" in rows else []
    valuation = dates[0] if len(dates) == 1 else facts.get("date")

    shared: dict[str, Any] = {}
    for name in [name for name in _RATE_COLUMNS if name in facts]:
        curve = read_curve(name.replace("_", " "), facts.pop(name), valuation, date_order)
        if len(curve.rates) == 1:
            facts[name] = curve.rates[0]
        elif name in rows:
            raise table.error(f"The {name} is given both as a column and as a curve.")
        else:
            shared[name] = curve
    if "dividends" in facts:
        if len(dates) > 1:
            raise table.error("--dividends needs one date of valuation, and the rows have several.")
        shared["dividends"] = read_dividends(facts["dividends"], valuation, date_order=date_order)
    rows = _completed(table, rows, {"model": model or _MODELS[0]} | facts, shared)

    prices, done = np.empty(len(rows)), 0
    groups = rows.groupby(["model", rows["type"] == _LOOKBACK]).indices
    with progress("Pricing", len(rows)) as advance:
        for (name, is_lookback), positions in groups.items():
            if cause := _refusal(name, is_lookback):
                raise table.error(cause, positions[0])
            group = _Group(table, rows.iloc[positions], name, is_lookback, shared)
            for part, priced in group.prices():
                prices[part] = priced
                advance(done := done + len(part))
    return prices


def _refusal(model: str, is_lookback: bool) -> str:
    if model == "local-vol":
        return "local-vol has no table of parameters: fit it, and pass --posterior."
    if model not in _MODELS:
        return str(unknown_name("There is no model", model, _MODELS))
    if is_lookback and model in _PROCESSES:
        return f"{model} does not price lookback puts. Use black-scholes or term-structure."
    return ""


def _completed(
    table: Table, rows: pd.DataFrame, facts: Mapping[str, Any], shared: Mapping[str, Any]
) -> pd.DataFrame:
    """The table's values with every blank filled in. A curve stays out of it."""
    table.need("type")
    table.need("maturity", "days", "expiry")
    defaults = {"dividend_yield": 0.0, **facts}
    for name in ("model", "exercise", "spot", "rate", "dividend_yield"):
        if name in shared:
            continue
        option = f" Or pass --{name.replace('_', '-')}."
        if name not in defaults:
            table.need(name, otherwise=option)
        else:
            default = defaults[name].lower() if isinstance(defaults[name], str) else defaults[name]
            rows[name] = rows[name].mask(rows[name].isna(), default) if name in rows else default
        table.require(rows[name].notna(), f"The {name} is missing.{option}")

    rows = rows.reindex(
        columns=rows.columns.union(["maturity", "strike", "running_max"], sort=False)
    )
    if "expiry" in rows and rows["maturity"].isna().any():
        if "date" not in rows:
            raise table.error("An expiry needs the date of valuation. Pass --date.")
        # As in a file of quotes, a date with no time of day stands for that day's close.
        now, then = Venue().last_open(rows["date"].to_numpy()), rows["expiry"].to_numpy()
        years = pd.Series((Venue().settlement(then) - now) / np.timedelta64(365, "D"))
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


@dataclass(frozen=True)
class _Group:
    """Rows of one model and one kind of contract, indexed by their positions in the table."""

    table: Table
    rows: pd.DataFrame
    model: str
    is_lookback: bool
    shared: Mapping[str, Any]

    def prices(self) -> Iterator[tuple[Ints, Floats]]:
        """Positions and their prices, in parts that can each be priced in one call."""
        if self.model == "term-structure":
            yield from self._solved(self._term_structures())
            return
        positions = self.rows.index.to_numpy()
        if self.model in _PROCESSES:
            yield positions, self._fourier_prices()
            return
        volatility = self._parameter("volatility")
        with self.table.located(positions):
            contracts, dividends = self._contracts(self.rows), self.shared.get("dividends")
            if not self.is_lookback:
                rates = (self.shared.get(name) or self._column(name) for name in _RATE_COLUMNS)
                columns: Any = self._column("spot"), *rates, volatility, dividends
                yield positions, pricing.black_scholes_price(contracts, *columns)
                return
            terms = contracts.spot, contracts.running_max, contracts.maturity
            closed = pricing.european_lookback_price(*terms, *self._zero_rates(), volatility)
        # The closed form knows neither curves nor cash dividends.
        solve = contracts.is_american | any(self.shared.values())
        yield positions[~solve], closed[~solve]
        if solve.any():
            yield from self._solved(self.rows[[]].assign(volatility=volatility)[solve])

    def _column(self, name: str) -> Floats:
        return self.rows[name].to_numpy(float)

    def _parameter(self, name: str) -> Floats:
        table = self.table
        if name not in table:
            others = [column.name for column in table.columns if column.name]
            close = get_close_matches(name, others, n=1)
            hint = f" It has no parameter {close[0]!r}." if close else ""
            raise table.error(f"{self.model} needs a column {name!r}.{hint}")
        values = table.numbers(name)[self.rows.index]
        with table.located(self.rows.index):
            require(~np.isnan(values), f"The {name} is missing.")
        return values

    def _contracts(self, rows: pd.DataFrame) -> Any:
        if self.is_lookback:
            names = "spot", "running_max", "maturity", "exercise"
            return LookbackContracts(*(np.asarray(rows[name]) for name in names))
        return Contracts(*(np.asarray(rows[n]) for n in ("type", "strike", "maturity", "exercise")))

    def _integral(self, name: str, times: Any) -> Floats:
        curve = self.shared.get(name)
        return curve.integral(times) if curve else self._column(name) * times

    def _zero_rates(self) -> tuple[Floats, Floats]:
        maturity = self._column("maturity")
        rate, dividend_yield = (self._integral(name, maturity) / maturity for name in _RATE_COLUMNS)
        return rate, dividend_yield

    def _fourier_prices(self) -> Floats:
        process = getattr(pricing, _PROCESSES[self.model])
        values = np.column_stack([self._parameter(name) for name in process.parameters])
        with self.table.located(self.rows.index):
            contracts, spot = self._contracts(self.rows), self._column("spot")
            pricing.check_positive("spot", spot)
            dividends = self.shared.get("dividends", pricing.Dividends())
            # Only the forward matters here, so cash dividends come off the spot.
            for time, amount in zip(dividends.times, dividends.amounts, strict=True):
                carry = self._integral("rate", time) - self._integral("dividend_yield", time)
                spot = spot - (time <= contracts.maturity) * amount * np.exp(-carry)
            require(spot > 0, "The dividends add up to more than the spot.")
            rate, dividend_yield = self._zero_rates()
            return pricing.fourier_prices(contracts, spot, rate, dividend_yield, process, values)

    def _term_structures(self) -> pd.DataFrame:
        """The columns `basis`, `w0`, `w1`, ... and `t1`, `t2`, ..., none with a gap before it."""
        table, positions = self.table, self.rows.index
        self._parameter("w0")
        table.need("basis", otherwise=f" A basis is one of: {', '.join(_BASES)}.")
        columns = {}
        for letter, first in ("w", 0), ("t", 1):
            numbers = [int(n[1:]) for n in self.rows if re.fullmatch(rf"{letter}\d+", n)]
            before = np.ones(len(positions), dtype=bool)
            for number in sorted(n for n in numbers if n >= first):
                name, earlier = f"{letter}{number}", f"{letter}{number - 1}"
                columns[name] = table.numbers(name)[positions]
                given = ~np.isnan(columns[name])
                before &= number == first or earlier in columns
                with table.located(positions):
                    require(before | ~given, f"There is a {name} but no {earlier}.")
                before = given
        return self.rows[["basis"]].assign(**columns)

    def _solved(self, parameters: pd.DataFrame) -> Iterator[tuple[Ints, Floats]]:
        """One call of `price` for the rows of `parameters` that share them and their market."""
        flat = [name for name in _RATE_COLUMNS if name not in self.shared]
        keys = self.rows.loc[parameters.index, flat if self.is_lookback else [*flat, "spot"]]
        keys = keys.join(parameters)
        firsts, positions = keys.to_dict("records"), keys.index.to_numpy()
        with self.table.located(positions):
            contracts = self._contracts(self.rows.loc[positions])
        for within in keys.groupby(list(keys), dropna=False).indices.values():
            first = firsts[within[0]]
            try:
                rates = {name: first[name] for name in flat}
                market = Market(first.get("spot", 1.0), **rates, **self.shared)
                yield (
                    positions[within],
                    pricing.price(contracts[within], market, *_volatility(first)),
                )
            except InputError as error:
                raise self.table.error(str(error), positions[within[0]]) from None


def _volatility(row: Mapping[Any, Any]) -> tuple[Any, Surface]:
    """Weights and their surface, from a `volatility` or from `basis`, `w0`, `w1`, `t1`, ...."""
    if "volatility" in row:
        return row["volatility"], Surface()
    weights, breaks = (
        [value for name, value in row.items() if name[0] == letter and not np.isnan(value)]
        for letter in "wt"
    )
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

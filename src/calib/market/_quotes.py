"""The result of reading a quote file."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from calib.pricing import Curve, Dividends, Floats, Market
from calib.runtime import InputError

from . import _dates
from ._chain import OK
from ._venues import Venue, years_between

_FORMAT = 1


@dataclass(frozen=True, eq=False)
class Quotes:
    """One underlying's option quotes at one moment, with the market that they imply.

    Attributes
    ----------
    table
        One row for every quote in the file: `row` (its line), `underlying`, `date`, `expiry`,
        `maturity` (years to settlement), `type`, `exercise`, `strike`, `running_max`, `bid`, `ask`,
        `mid` (the price to fit), `spot`, `forward`, `discount`, `implied_vol`, and `status`, which
        is "ok" or why the quote is left out. A lookback has its own spot, and its forward grows
        from that.
    market
        The spot that is used, and curves that give the table's forwards and discount factors.
    valuation
        The moment of valuation on the exchange's clock; None if the file has only maturities.
    name
        The underlying, or else the file's name.
    source
        The file as it was named; None for a DataFrame.
    given_spot
        What the user or the file said the spot was.
    notes
        What was assumed or corrected, in plain sentences.
    venue
        Whose trading hours turn dates into maturities.
    """

    table: pd.DataFrame
    market: Market
    valuation: pd.Timestamp | None
    name: str
    source: str | None = None
    given_spot: float | None = None
    notes: tuple[str, ...] = ()
    venue: str = ""

    def __repr__(self) -> str:
        return f"<Quotes of {self.name} at spot {self.market.spot:.6g}: {self.summary()}>"

    def _repr_html_(self) -> str:
        from calib.runtime import card

        return card(f"Quotes of {self.name}", self.summary(), *self.notes, self.table)

    def summary(self) -> str:
        """ "1,088 quotes: 801 ok, 200 no bid, ..."."""
        counts = self.table["status"].value_counts()
        ordered = sorted(counts.items(), key=lambda item: (item[0] != OK, -item[1], item[0]))
        statuses = ", ".join(f"{count:,} {status}" for status, count in ordered)
        return f"{len(self.table):,} quote{'s' * (len(self.table) != 1)}: {statuses}"

    def usable(self) -> pd.DataFrame:
        """The rows whose status is "ok". If there are none, an error that says why."""
        rows = self.table[self.table["status"] == OK]
        if rows.empty:
            why = " ".join([f"No quote can be used ({self.summary()}).", *self.notes])
            raise InputError(f"{self.source or self.name}: {why}")
        return rows

    def maturity_of(self, expiries: Iterable[object]) -> Floats:
        """Years from the valuation to each expiry; NaN for a missing one.

        A date in the table gets the table's maturity (the later, if some options settle at the open
        and some at the close). Any other date settles at the close.
        """
        if self.valuation is None:
            raise InputError(
                "The quotes have no date, so an expiry cannot be turned into years. "
                "Give maturities instead, or read the quotes with --date."
            )
        venue = Venue(self.venue)
        one = isinstance(expiries, str) or not isinstance(expiries, Iterable)
        index, distinct = pd.factorize(pd.Series([expiries] if one else list(expiries)))
        parsed = [_dates.parse_date(each, zone=venue.zone) for each in distinct]
        moments = np.array([*parsed, None], dtype="datetime64[us]")
        years = years_between(self.valuation, venue.settlement(moments))
        own = self.table[self.table["discount"].notna()].groupby("expiry")["maturity"].max()
        own = own.reindex(moments).to_numpy()
        return np.where(np.isnan(own), years, own)[index]

    def to_json(self) -> str:
        """Everything as strict JSON, from which `from_json` gives back equal quotes."""
        columns = {}
        for name, column in self.table.items():
            cells = column.astype("str") if column.dtype.kind == "M" else column
            values = cells.astype(object).where(column.notna(), None).tolist()
            columns[name] = {"type": str(column.dtype), "values": values}
        record = vars(self) | {
            "format": _FORMAT,
            "table": {"index": self.table.index.tolist(), "columns": columns},
            "market": asdict(self.market),
            "valuation": None if self.valuation is None else self.valuation.isoformat(),
        }
        return json.dumps(record, allow_nan=False, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "Quotes":
        """The quotes that `to_json` saved."""
        try:
            record = json.loads(text)
            if (found := record.pop("format")) != _FORMAT:
                raise ValueError(f"their format is {found}, and this version reads {_FORMAT}")
            table, market, valuation = record["table"], record["market"], record["valuation"]
            columns = {
                name: pd.Series(column["values"], table["index"], column["type"])
                for name, column in table["columns"].items()
            }
            record |= {
                "table": pd.DataFrame(columns),
                "market": Market(
                    market["spot"],
                    Curve(**market["rate"]),
                    Curve(**market["dividend_yield"]),
                    Dividends(**market["dividends"]),
                ),
                "valuation": valuation and pd.Timestamp(valuation),
                "notes": tuple(record["notes"]),
            }
            return cls(**record)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"The saved quotes cannot be read: {error}.") from None

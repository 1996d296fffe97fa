"""Tables of contracts to price."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from . import _terms
from ._headers import own_name
from ._read_table import read_table
from ._sources import Source
from ._table import Table

_NUMBERS = ("spot", "strike", "running_max", "rate", "dividend_yield")


@dataclass(frozen=True, eq=False)
class ContractTable:
    """A contracts table, parsed and as written. Both frames are indexed by line in the file.

    Attributes
    ----------
    values
        The columns under our names, and the others under their own in lower case. A column that
        is not all numbers stays text; `table.numbers(name)` says which cell is at fault.
    table
        The table itself. Errors raised under `table.located(positions)` name the file and row.
    """

    values: pd.DataFrame
    table: Table

    @property
    def text(self) -> pd.DataFrame:
        """Every column as written, under the user's headers."""
        return self.table.text


def read_contracts(
    source: Source,
    *,
    columns: Mapping[str, str] | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> ContractTable:
    """Read a table of contracts. No column is required, and ranges are left to the pricer.

    The options are those of `read_table`. A column of days becomes `maturity`, in years.
    """
    table = read_table(
        source, "contracts", columns=columns, date_order=date_order, decimal=decimal, sheet=sheet
    )
    table = _terms.with_expiry_named(table)
    values = {}
    for name in dict.fromkeys(column.name for column in table.columns):
        if name and name in table:
            values["maturity" if name == "days" else name] = _parse(table, name)
    return ContractTable(pd.DataFrame(values, index=pd.Index(table.lines, name="row")), table)


def _parse(table: Table, name: str) -> np.ndarray:
    match name:
        case "type":
            return _terms.types(table)
        case "exercise":
            return table.words(name, _terms.EXERCISES)
        case "model":
            return np.array([w and own_name(w).replace("_", "-") for w in table.words(name)])
        case "date" | "expiry":
            return table.dates(name)
        case "maturity" | "days":
            return _terms.within_limit(table, _terms.typed_maturity(table))
    if name in _NUMBERS:
        return table.numbers(name)
    return _terms.numbers_or_words(table, table.column(name))

"""A chain while it is being read: one array a column, and each quote's status so far."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from calib.pricing import Contracts, Flags, Floats, Ints

from ._table import Table, Words

OK = "ok"


class Chain:
    """Arrays with one entry for each row of `table`. The steps of `read_quotes` fill them in."""

    def __init__(self, table: Table) -> None:
        def missing() -> Floats:
            return np.full(len(table), np.nan)

        def false() -> Flags:
            return np.zeros(len(table), dtype=bool)

        self.table = table
        self.notes = table.notes
        self.is_call, self.is_put, self.is_lookback = false(), false(), false()
        self.is_american = false()
        self.strike, self.running_max, self.maturity = missing(), missing(), missing()
        self.bid, self.ask, self.mid, self.implied_vol = missing(), missing(), missing(), missing()
        # As the file gives them, row by row.
        self.spot, self.forward = missing(), missing()
        self.stamp = np.full(len(table), np.datetime64("NaT", "us"))
        self.day, self.expiry = self.stamp.copy(), self.stamp.copy()
        self._reasons = [OK]
        self._codes = np.zeros(len(table), dtype=np.int8)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def ok(self) -> Flags:
        """The quotes that nothing has ruled out yet."""
        return self._codes == 0

    @property
    def listed(self) -> Flags:
        """The calls and puts that nothing has ruled out yet."""
        return self.ok & ~self.is_lookback

    @property
    def statuses(self) -> tuple[list[str], Ints]:
        """The different statuses, and each quote's index into them."""
        return self._reasons, self._codes.astype(np.int64)

    def leave_out(self, rows: Flags | Ints, reason: str) -> Ints:
        """Give `reason` to those of `rows` that are still in, and return their positions."""
        positions = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64)
        positions = positions[self._codes[positions] == 0]
        if positions.size:
            if reason not in self._reasons:
                self._reasons.append(reason)
            self._codes[positions] = self._reasons.index(reason)
        return positions

    def contracts(self, rows: Ints, scale: Floats | float = 1.0) -> Contracts:
        """The calls and puts at `rows`, with their strikes multiplied by `scale`."""
        strike = self.strike[rows] * scale
        return Contracts(self.is_call[rows], strike, self.maturity[rows], self.is_american[rows])

    def by_strike(self, rows: Flags) -> Ints:
        """The positions of `rows` by maturity, exercise and strike, a put before its call."""
        found = np.flatnonzero(rows)
        keys = self.is_call, self.strike, self.is_american, self.maturity
        return found[np.lexsort([column[found] for column in keys])]


def same_as_next(rows: Ints, *columns: np.ndarray) -> Flags:
    """For each of `rows` but the last, whether the next one agrees with it in all `columns`."""
    return np.logical_and.reduce([column[rows[1:]] == column[rows[:-1]] for column in columns])


def map_distinct(values: Words, function: Callable[[str], object]) -> np.ndarray:
    """Apply `function` once to each different text of `values`; None counts as ""."""
    index, distinct = pd.factorize(values)
    return np.array([*map(function, distinct), function("")], dtype=object)[index]

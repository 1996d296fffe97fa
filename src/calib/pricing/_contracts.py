"""What is priced: columns of listed options or of lookback puts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import InputError, require

from ._market import check_positive
from ._types import Flags, Floats

MAX_MATURITY = 100.0


def either(name: str, words: ArrayLike, true: str, false: str) -> Flags:
    """Booleans, from booleans or from these two words."""
    words = np.asarray(words)
    if words.dtype == bool:
        return words
    if words.dtype == object and all(isinstance(word, bool | np.bool_) for word in words.flat):
        return words.astype(bool)
    is_true = words == true
    known = is_true | (words == false)
    require(known, f"The {name} is '{{}}', not {true!r} or {false!r}.", words)
    return is_true


def _set_columns(contracts: Any, **columns: ArrayLike) -> None:
    try:
        arrays = np.broadcast_arrays(*map(np.atleast_1d, columns.values()))
    except ValueError:
        sizes = ", ".join(f"{name} {np.size(column)}" for name, column in columns.items())
        raise InputError(f"The contracts' columns differ in length: {sizes}.") from None
    require(arrays[0].size > 0, "There are no contracts.")
    for name, array in zip(columns, arrays, strict=True):
        object.__setattr__(contracts, name, array.astype(bool if "is_" in name else float).ravel())
    check_positive("maturity", contracts.maturity)
    require(
        contracts.maturity <= MAX_MATURITY,
        f"The maturity is {{:g}}, over the limit of {MAX_MATURITY:g}. Maturities are in years.",
        contracts.maturity,
    )


def check_lookback(spot: ArrayLike, running_max: ArrayLike) -> None:
    """Refuse a spot that is not positive, or is above its running maximum."""
    check_positive("spot", spot)
    check_positive("running maximum", running_max)
    require(
        np.less_equal(spot, running_max),
        "The spot {:g} is above the running maximum {:g}, which includes today's spot.",
        spot,
        running_max,
    )


def as_column(contracts: "Contracts", name: str, values: ArrayLike) -> Floats:
    """One number for each contract, from that many or from one."""
    column, count = np.asarray(values, dtype=float).ravel(), len(contracts)
    if len(column) not in (1, count):
        raise InputError(f"There are {len(column):,} {name} for {count:,} contracts.")
    return column if len(column) == count else np.full(count, column[0])


@dataclass(frozen=True, init=False, eq=False)
class Contracts:
    """Listed calls and puts. The arguments broadcast against each other.

    Parameters
    ----------
    type
        ``"call"`` or ``"put"``; or booleans, true for a call.
    strike
        In the spot's currency.
    maturity
        Years to expiry.
    exercise
        ``"american"`` or ``"european"``; or booleans, true for American.
    """

    is_call: Flags
    strike: Floats
    maturity: Floats
    is_american: Flags

    def __init__(
        self, type: ArrayLike, strike: ArrayLike, maturity: ArrayLike, exercise: ArrayLike
    ) -> None:
        _set_columns(
            self,
            is_call=either("type", type, "call", "put"),
            strike=strike,
            maturity=maturity,
            is_american=either("exercise", exercise, "american", "european"),
        )
        check_positive("strike", self.strike)

    def __len__(self) -> int:
        return len(self.strike)

    def __getitem__(self, rows: Any) -> "Contracts":
        columns = self.is_call, self.strike, self.maturity, self.is_american
        return Contracts(*(column[rows] for column in columns))

    @property
    def sign(self) -> Floats:
        """1 for a call, −1 for a put."""
        return np.where(self.is_call, 1.0, -1.0)


@dataclass(frozen=True, init=False, eq=False)
class LookbackContracts:
    """Floating-strike lookback puts, continuously monitored, which pay running maximum − spot.

    The arguments broadcast against each other; `maturity` is in years.
    """

    spot: Floats
    running_max: Floats
    maturity: Floats
    is_american: Flags

    def __init__(
        self,
        spot: ArrayLike,
        running_max: ArrayLike,
        maturity: ArrayLike,
        exercise: ArrayLike = "american",
    ) -> None:
        _set_columns(
            self,
            spot=spot,
            running_max=running_max,
            maturity=maturity,
            is_american=either("exercise", exercise, "american", "european"),
        )
        check_lookback(self.spot, self.running_max)

    def __len__(self) -> int:
        return len(self.spot)

    def __getitem__(self, rows: Any) -> "LookbackContracts":
        columns = self.spot, self.running_max, self.maturity, self.is_american
        return LookbackContracts(*(column[rows] for column in columns))

"""The error for bad input, and the checks that most callers need."""

from collections.abc import Iterable
from difflib import get_close_matches

import numpy as np
from numpy.typing import ArrayLike


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and, if there is one, the way out.

    Attributes
    ----------
    position
        Index of the offending entry when an array was checked, so that a caller who knows where
        the array came from can name the file's row.
    """

    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__(message)
        self.position = position


def require(holds: ArrayLike, message: str, *values: ArrayLike) -> None:
    """Raise at the first entry where `holds` is false, formatting `values` there into `message`."""
    holds = np.asarray(holds)
    if holds.all():
        return
    position = int(np.argmin(holds))
    shown = (np.broadcast_to(value, holds.shape).flat[position] for value in values)
    raise InputError(message.format(*shown), position if holds.ndim else None)


def require_count(name: str, value: object, least: int = 1) -> None:
    """Refuse a setting that is not a whole number of at least `least`."""
    if not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def unknown_name(complaint: str, name: str, known: Iterable[str]) -> InputError:
    """An error such as "There is no model 'hestn'. Did you mean 'heston'?"."""
    known = list(known)
    close = get_close_matches(name.lower(), known, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known) or 'none'}."
    return InputError(f"{complaint} {name!r}. {hint}")

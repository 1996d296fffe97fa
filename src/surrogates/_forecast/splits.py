"""Which cases are for training, for validation and for the test."""

from typing import NamedTuple

import numpy as np

from calib.pricing import Flags, Ints
from calib.runtime import InputError, require, unknown_name

SPLITS = {
    "date": "Split by date, 7:1:2",
    "walk-forward": "Walk-forward",
    "random": "The paper's random split, 7:1:2, which leaks",
}
FOLDS = 4
_TESTED, _WALKED, _VALIDATED = 0.2, 0.4, 1 / 8


class Fold(NamedTuple):
    """Flags over the cases. The `known` ones include those for `validation`."""

    known: Flags
    validation: Flags
    test: Flags


def until(day: Ints, end: int, test: Flags) -> Fold:
    """The fold that knows the days before `end`, and validates on their last eighth."""
    known = day < end
    validation = known & (day >= end - max(round(_VALIDATED * end), 1))
    return _filled(Fold(known, validation, test))


def everything(day: Ints) -> Fold:
    """The fold that knows every case."""
    return until(day, int(day.max(initial=0)) + 1, np.zeros(len(day), bool))


def _filled(fold: Fold) -> Fold:
    if not (fold.validation.any() and (fold.known & ~fold.validation).any()):
        raise InputError(
            "The panel is too short: no contract has two closes in its training dates, or none "
            "has a close in its validation dates. Give more dates."
        )
    return fold


def make_folds(day: Ints, days: int, split: str, horizon: int, folds: int, seed: int) -> list[Fold]:
    """Folds over cases on `day`, out of a panel's `days`."""
    if split not in SPLITS:
        raise unknown_name("There is no split", split, SPLITS)
    if split == "random":
        place = np.random.default_rng(seed).permutation(len(day)) / max(len(day), 1)
        known = place < 1 - _TESTED
        return [_filled(Fold(known, known & (place >= (1 - _TESTED) * (1 - _VALIDATED)), ~known))]
    share, count = (_TESTED, 1) if split == "date" else (_WALKED, folds)
    tested = np.arange(round((1 - share) * days), days)
    message = f"The folds must number from 1 to the {len(tested)} test dates, not {{}}."
    require(split == "date" or count in range(1, len(tested) + 1), message, count)
    blocks = [block for block in np.array_split(tested, count) if np.isin(day, block).any()]
    if not blocks:
        raise InputError("No contract has a close in the test dates and another before it.")
    # A forecast made `horizon` days ahead cannot have learnt from the days in between.
    return [until(day, block[0] - horizon + 1, np.isin(day, block)) for block in blocks]

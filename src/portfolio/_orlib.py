"""Beasley's OR-Library portfolio files, and the error measure of Chang and others (2000)."""

from pathlib import Path

import numpy as np

from calib.pricing import Floats
from calib.runtime import InputError, require

from ._estimates import Estimates, require_few_enough


def read_orlib(path: str | Path) -> Estimates:
    """Read the number of assets, each one's mean and standard deviation, then `i j correlation`.

    The assets are named asset_1, asset_2, ... in the file's order.
    """
    text = Path(path).read_text("utf-8-sig", errors="replace")
    numbers: list[float] = []
    lines: list[int] = []
    try:
        for line, content in enumerate(text.splitlines(), 1):
            for word in content.split():
                lines.append(line)
                numbers.append(_number(word, len(numbers)))
        return _estimates(np.array(numbers))
    except InputError as error:
        place = "" if error.position is None else f", row {lines[error.position]}"
        raise InputError(f"{path}{place}: {error}") from None


def _number(word: str, position: int) -> float:
    try:
        if np.isfinite(value := float(word)):
            return value
    except ValueError:
        pass
    raise InputError(
        f"{word[:40]!r} is not a number. An OR-Library file is UTF-8 text with only numbers in it, "
        "written with a decimal point and separated by spaces.",
        position,
    )


def _estimates(numbers: Floats) -> Estimates:
    if not len(numbers) or numbers[0] < 1 or numbers[0] % 1:
        raise InputError("The file must begin with the number of assets, as portN.txt does.")
    count = int(numbers[0])
    require_few_enough(count)
    first = 1 + 2 * count
    if len(numbers) < first or (len(numbers) - first) % 3:
        raise InputError(
            f"{count} assets need {count} pairs 'mean deviation' and then triples "
            f"'i j correlation', which the {len(numbers) - 1:,} numbers that follow do not make."
        )
    mean, deviation = numbers[1:first].reshape(-1, 2).T
    triples = numbers[first:].reshape(-1, 3)
    pairs, values = triples[:, :2], triples[:, 2]
    known = np.column_stack([np.isin(pairs, np.arange(1, count + 1)), np.abs(values) <= 1])
    valid = np.concatenate([np.ones(first, dtype=bool), known.ravel()])
    valid[2:first:2] = deviation >= 0
    message = (
        "{:g} does not fit here. Deviations are not negative, assets are numbered from 1 to {}, "
        "and correlations lie between -1 and 1."
    )
    require(valid, message, numbers, count)
    i, j = np.sort(pairs.astype(int) - 1, axis=1).T
    correlation = np.full((count, count), np.nan)
    correlation[i, j] = correlation[j, i] = values
    np.fill_diagonal(correlation, 1)
    if len(differing := np.flatnonzero(np.abs(correlation[i, j] - values) > 1e-6)):
        message = "This correlation contradicts another, or is not 1 for an asset with itself."
        raise InputError(message, first + 3 * int(differing[0]))
    if len(missing := np.argwhere(np.isnan(correlation)) + 1):
        raise InputError("The correlation of assets {} and {} is missing.".format(*missing[0]))
    names = [f"asset_{number}" for number in range(1, count + 1)]
    return Estimates(mean, correlation * np.outer(deviation, deviation), assets=names)


def percentage_errors(
    returns: Floats, volatilities: Floats, frontier_returns: Floats, frontier_volatilities: Floats
) -> Floats:
    """Each portfolio's distance from an efficient frontier, in percent.

    It is the smaller of the distance in volatility at the same return and that in return at the
    same volatility, of those for which the frontier reaches so far. The frontier is interpolated.
    """
    order = np.lexsort((frontier_volatilities, frontier_returns))
    curve = frontier_returns[order], frontier_volatilities[order]
    distances = []
    for same, other, (along, across) in (
        (returns, volatilities, curve),
        (volatilities, returns, curve[::-1]),
    ):
        # Rounding must not put a portfolio at the frontier's own end beyond it.
        slack = 1e-9 * np.abs(along).max()
        inside = (same >= along[0] - slack) & (same <= along[-1] + slack)
        best = np.interp(same, along, across)
        distances.append(np.where(inside, 100 * np.abs(other - best) / np.abs(best), np.nan))
    return np.fmin(*distances)

"""Training data: exact solves over a design, in batches on all cores, kept across interruptions."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import qmc

from calib.pricing import Curve, Floats, Market, Operator
from calib.runtime import InputError, progress, require, whole_file

MARKET_INPUTS = ("spot", "rate", "dividend_yield")
MAX_BYTES = 3e9

_BATCH = 512
# A new market needs new grids, which costs more than a solve, so several rows share each.
_ROWS_PER_MARKET = 8


@dataclass(frozen=True)
class Solves:
    """Rows of inputs, and their prices less `centre`, in single precision to halve the memory."""

    inputs: Floats
    centre: Floats
    deviations: np.ndarray

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: slice) -> "Solves":
        return Solves(self.inputs[rows], self.centre, self.deviations[rows])


def moved(market: Market, shifts: Mapping[str, float]) -> Market:
    """`market` with its spot moved by a share of itself, and its curves by these amounts."""
    rate, dividend_yield = (
        Curve(curve.times, np.add(curve.rates, shifts.get(name, 0.0)))
        for name, curve in (("rate", market.rate), ("dividend_yield", market.dividend_yield))
    )
    return Market(
        market.spot * (1 + shifts.get("spot", 0.0)), rate, dividend_yield, market.dividends
    )


def solve_all(
    operator: Operator,
    rows: Floats,
    ranges: Mapping[str, float],
    cores: int | None,
    folder: str | Path | None = None,
) -> Solves:
    """Solve each row, on markets that spread over `ranges`, and leave out the solves that fail.

    With a `folder`, each finished batch is kept there, and a later call does not solve it again.
    """
    require(
        4 * len(rows) * operator.n_outputs <= MAX_BYTES,
        f"{len(rows):,} solves of {operator.n_outputs:,} prices are over the limit of "
        f"{MAX_BYTES / 1e9:g} GB. Ask for fewer solves.",
    )
    shifts = np.empty((len(rows), 0))
    if ranges:
        markets = -(-len(rows) // _ROWS_PER_MARKET)
        unit = qmc.Sobol(len(ranges), rng=0).random_base2(int(np.ceil(np.log2(markets))))
        shifts = np.repeat((2 * unit - 1) * list(ranges.values()), _ROWS_PER_MARKET, axis=0)
    inputs = np.hstack([rows, shifts[: len(rows)]])

    deviations = np.empty((len(rows), operator.n_outputs), dtype=np.float32)
    centre, solved, count = None, [], 0
    with progress("Solving the training set", len(rows)) as advance:
        for start in range(0, len(rows), _BATCH):
            prices = _batch(operator, inputs[start : start + _BATCH], list(ranges), cores, folder)
            good = np.flatnonzero(np.isfinite(prices[:, 0]))
            if len(good):
                centre = prices[good].mean(axis=0) if centre is None else centre
                deviations[count : count + len(good)] = prices[good] - centre
                solved.append(start + good)
                count += len(good)
            advance(start + len(prices))
    if centre is None or count < max(len(rows) // 10, 16):
        raise InputError(
            f"Only {count} of {len(rows)} training solves succeeded. Check the priors."
        )
    return Solves(inputs[np.concatenate(solved)], centre, deviations[:count])


def _batch(
    operator: Operator,
    inputs: Floats,
    names: list[str],
    cores: int | None,
    folder: str | Path | None,
) -> Floats:
    if folder is not None:
        key = hashlib.sha256(operator.data.tobytes() + inputs.tobytes() + repr(names).encode())
        path = Path(folder, f"solves-{key.hexdigest()[:24]}.npy")
        if not path.exists():
            prices = _batch(operator, inputs, names, cores, None)
            with whole_file(path) as scratch:
                np.save(scratch, prices)
        return np.load(path)
    if not names:
        return operator.batch(inputs, cores)
    if operator.market is None:
        raise InputError("This operator has no market to vary.")
    size, parts = operator.n_parameters, []
    for part in np.split(inputs, range(_ROWS_PER_MARKET, len(inputs), _ROWS_PER_MARKET)):
        market = moved(operator.market, dict(zip(names, part[0, size:], strict=True)))
        parts.append(operator.on(market).batch(part[:, :size], cores))
    return np.vstack(parts)

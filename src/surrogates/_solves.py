"""Training data: exact solves over a design, on all cores or workers, kept across interruptions."""

import hashlib
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import qmc

from calib.pricing import Curve, Floats, Market, Operator
from calib.runtime import InputError, has_workers, map_on_workers, progress, require, whole_file

MARKET_INPUTS = ("spot", "rate", "dividend_yield")
MAX_BYTES = 3e9
FORMAT = 1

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
    Inside `calib.using_workers`, the batches go to the workers.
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
    starts = range(0, len(rows), _BATCH)
    parts = [inputs[start : start + _BATCH] for start in starts]
    with (
        progress("Solving the training set", len(rows)) as advance,
        closing(_batches(operator, parts, list(ranges), cores, folder)) as batches,
    ):
        for start, prices in zip(starts, batches, strict=True):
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


def _batches(
    operator: Operator,
    parts: list[Floats],
    names: list[str],
    cores: int | None,
    folder: str | Path | None,
) -> Generator[Floats, None, None]:
    """The prices of each part, in order. Only this process touches the `folder`."""
    paths = [_path(folder, operator, part, names) for part in parts] if folder is not None else []
    kept = {i for i, path in enumerate(paths) if read_batch(path) is not None}
    missing = [i for i in range(len(parts)) if i not in kept]
    solve = partial(_batch, operator, names=names, cores=1 if has_workers() else cores)
    ready: dict[int, Floats] = {}
    with map_on_workers(solve, (parts[i] for i in missing)) as results:
        for i in range(len(parts)):
            while i not in kept and i not in ready:
                position, prices = next(results)
                ready[missing[position]] = prices
                if paths:
                    _write_batch(paths[missing[position]], prices)
            yield np.load(paths[i]) if i in kept else ready.pop(i)


def _path(folder: str | Path, operator: Operator, inputs: Floats, names: list[str]) -> Path:
    key = hashlib.sha256(operator.data.tobytes() + inputs.tobytes() + repr(names).encode())
    return Path(folder, f"solves-{key.hexdigest()[:24]}.npy")


def _write_batch(path: Path, prices: Floats) -> None:
    with whole_file(path) as scratch, scratch.open("wb") as file:
        np.save(file, prices)
        np.save(file, FORMAT)


def read_batch(path: Path) -> Floats | None:
    """Kept prices, which their format's number may follow. None if they must be solved again."""
    try:
        with path.open("rb") as file:
            prices = np.load(file)
            return None if file.peek(1) and np.load(file) != FORMAT else prices
    except (FileNotFoundError, EOFError, ValueError):
        return None


def _batch(operator: Operator, inputs: Floats, names: list[str], cores: int | None) -> Floats:
    if not names:
        return operator.batch(inputs, cores)
    if operator.market is None:
        raise InputError("This operator has no market to vary.")
    size, parts = operator.n_parameters, []
    for part in np.split(inputs, range(_ROWS_PER_MARKET, len(inputs), _ROWS_PER_MARKET)):
        market = moved(operator.market, dict(zip(names, part[0, size:], strict=True)))
        parts.append(operator.on(market).batch(part[:, :size], cores))
    return np.vstack(parts)

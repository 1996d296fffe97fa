"""Paths of the underlying, in blocks that each have a random stream of their own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import available_cores, parallel_map, require

from .._contracts import MAX_MATURITY
from .._fourier.process import Process
from .._market import Market, check_rate
from .._surface import HasSurface
from .._types import Floats, Ints
from .catalogue import as_dynamics
from .dynamics import Dynamics, Walk

# A block's size depends on the number of dates alone, so a seed's paths are the same anywhere.
_BLOCK_PATHS, _BLOCK_ENTRIES = 4096, 12_000_000
_ENTRIES_AT_ONCE = 25_000_000
_MAX_DATES = 200_000


@dataclass(frozen=True, eq=False)
class Paths:
    """Simulated prices, with one row a path and one column for each of `times`, today included.

    Attributes
    ----------
    running_max
        The highest price so far, between the dates too. None unless it was asked for.
    draws
        The row of parameters that each path took.
    """

    times: Floats
    prices: Floats
    running_max: Floats | None
    draws: Ints

    def __len__(self) -> int:
        return len(self.prices)

    @property
    def returns(self) -> Floats:
        """Log returns of the price from date to date."""
        return np.diff(np.log(self.prices), axis=1)


class Simulation:
    """Paths under a model, each with one row of parameters taken at random.

    Parameters
    ----------
    model
        A built-in `Process`, a `Surface`, or a `Dynamics`.
    values
        The model's parameters: one vector, or a row for each draw.
    market
        The underlying: one market, or one for each draw. These share their interest rates and
        dividend dates.
    drift
        The price's expected growth a year before cash dividends, as a continuous decimal. Left
        out, it is the risk-neutral r − q.
    resolution
        Multiplies the number of time steps between dates.
    """

    def __init__(
        self,
        model: Dynamics | Process | HasSurface,
        values: ArrayLike,
        market: Market | Sequence[Market],
        *,
        drift: float | None = None,
        resolution: float = 1.0,
    ) -> None:
        self.dynamics, self.values = as_dynamics(model), np.array(values, dtype=float, ndmin=2)
        self.markets = [market] if isinstance(market, Market) else list(market)
        self.drift, self.resolution = drift, resolution
        require(len(self.markets) in (1, len(self.values)), "Give one market, or one for each row.")
        require(0 < resolution <= 100, "The resolution is from 0 to 100, not {:g}.", resolution)
        if drift is not None:
            check_rate("drift", drift)

    def blocks(
        self,
        times: ArrayLike,
        paths: int,
        *,
        seed: int = 0,
        running_max: bool = False,
        cores: int | None = None,
    ) -> Iterator[Paths]:
        """`paths` paths at `times` in years, a block at a time. `cores` does not change them."""
        require(paths >= 1, "The number of paths must be at least 1, not {}.", paths)
        grid = Grid(self, times)
        entries = len(grid.times)
        size = min(_BLOCK_PATHS, _BLOCK_ENTRIES // entries)
        together = min(cores or available_cores(), _ENTRIES_AT_ONCE // (size * entries))

        def block(start: int) -> Paths:
            rng = stream(seed, 0, start)
            walked = grid.walk(grid.pick(min(size, paths - start), rng), rng, running_max)
            prices = walked.prices.clip(0.0) if grid.paid.any() else walked.prices
            highest = walked.highest.T if running_max else None
            return Paths(grid.times, prices.T, highest, walked.draws)

        starts = range(0, paths, size)
        waves = (starts[first : first + together] for first in range(0, len(starts), together))
        return (each for wave in waves for each in parallel_map(block, wave, cores))

    def paths(
        self,
        times: ArrayLike,
        paths: int,
        *,
        seed: int = 0,
        running_max: bool = False,
        cores: int | None = None,
    ) -> Paths:
        """All of `blocks` in one."""
        blocks = self.blocks(times, paths, seed=seed, running_max=running_max, cores=cores)
        first = next(blocks)
        if len(first) == paths:
            return first
        shape = len(first.times), paths
        prices, draws = np.empty(shape).T, np.empty(paths, dtype=np.int64)
        highest = np.empty(shape).T if running_max else None
        for index, block in enumerate(each for part in ([first], blocks) for each in part):
            rows = slice(index * len(first), (index + 1) * len(first))
            prices[rows], draws[rows] = block.prices, block.draws
            if highest is not None:
                highest[rows] = block.running_max
        return Paths(first.times, prices, highest, draws)


def stream(seed: int, *key: int) -> np.random.Generator:
    """The random stream that `key` names among those of `seed`."""
    require(seed >= 0, "The seed must not be negative, and is {}.", seed)
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=key)))


@dataclass(frozen=True, eq=False)
class Walked:
    """One block, with a row for each date. What was not asked for has no rows.

    Attributes
    ----------
    gains
        What a share gains by the next date beyond its forward's growth, which has mean 0.
    volatility
        What `Dynamics.variance` expects from each date on.
    """

    draws: Ints
    prices: Floats
    highest: Floats
    gains: Floats
    volatility: Floats


class Grid:
    """A simulation's dates, the steps between them, and each draw's forward along them.

    The price is `scale` times a level, which starts at 1 and is expected at 1 − `paid` unless there
    is a drift. Both tables have a row for each stop and a column for each market.
    """

    def __init__(self, simulation: Simulation, times: ArrayLike) -> None:
        times = np.array(times, dtype=float, ndmin=1)
        require(0 < len(times) <= _MAX_DATES, f"A path has from 1 to {_MAX_DATES:,} dates.")
        self.times = times if times[0] == 0 and len(times) > 1 else np.append(0.0, times)
        require(np.diff(self.times) > 0, "A path's times must be positive and rise.")
        horizon = float(self.times[-1])
        message = f"A path of {{:g}} years is over the limit of {MAX_MATURITY:g}."
        require(horizon <= MAX_MATURITY, message, horizon)
        self.simulation, dynamics, markets = simulation, simulation.dynamics, simulation.markets
        dynamics.checked(simulation.values, horizon)
        events = np.array([*dynamics.breaks, *markets[0].dividends.times])
        self.stops = stops = np.union1d(self.times, events[(events > 0) & (events < horizon)])
        self.dated = np.searchsorted(stops, self.times)

        counts = np.searchsorted(markets[0].dividends.times, stops, side="right")
        paid = np.column_stack([market.paid_fractions()[counts] for market in markets])
        require(paid[-1] < 1, "The dividends add up to more than the spot.")
        growth = np.column_stack([market.growth(stops) for market in markets])
        self.carry = np.diff(np.log(growth), axis=0)
        grown = growth * [market.spot for market in markets]
        self.scale = grown if dynamics.drops else grown * (1 - paid)
        self.paid = paid if dynamics.drops else np.zeros_like(paid)
        self._drops = np.diff(self.paid, axis=0).any(axis=1)

    @cached_property
    def _steps(self) -> tuple[Floats, Ints]:
        """The edges of all steps, and the number of steps from each stop to the next."""
        simulation, parts = self.simulation, []

        def longest(times: Floats) -> Floats:
            limit = simulation.dynamics.longest_step(simulation.values, times)
            return np.broadcast_to(limit, times.shape) / simulation.resolution

        starts, ends = self.stops[:-1], self.stops[1:]
        shortest = np.minimum(longest(starts), longest(ends))
        for start, end, limit in zip(starts, ends, shortest, strict=True):
            if end - start <= limit * (1 + 1e-9):
                parts.append(np.array([end]))
                continue
            # Steps are spaced evenly in the integral of 1 / longest.
            fine = np.linspace(start, end, 1 + min(int(np.ceil((end - start) / limit / 8)), 256))
            spent = np.append(0.0, np.cumsum(np.diff(fine) / longest(0.5 * (fine[1:] + fine[:-1]))))
            marks = np.linspace(0, spent[-1], 1 + int(np.ceil(spent[-1] - 1e-9)))
            parts.append(np.interp(marks[1:], spent, fine))
        return np.concatenate([[0.0], *parts]), np.array([len(part) for part in parts])

    def pick(self, paths: int, rng: np.random.Generator) -> Ints:
        """A row of parameters for each path."""
        return rng.integers(len(self.simulation.values), size=paths)

    def walk(
        self, draws: Ints, rng: np.random.Generator, peaks: bool, hedges: bool = False
    ) -> Walked:
        """One path for each of `draws`, with running maxima and what a hedge needs if asked."""
        simulation, dynamics = self.simulation, self.simulation.dynamics
        size, dates = len(draws), len(self.times)
        own = draws if len(simulation.markets) > 1 else np.zeros(1, dtype=np.int64)
        walk = Walk(
            np.ascontiguousarray(simulation.values[draws].T),
            self._steps[0],
            rng,
            peaks,
            np.zeros(size),
        )
        dynamics.start(walk)
        rows = dates, dates * peaks, (dates - 1) * hedges, (dates - 1) * hedges
        prices, highest, gains, volatility = (np.empty((count, size)) for count in rows)
        prices[0] = highest[:1] = self.scale[0, own]
        record, level, date = prices[0].copy(), np.ones(size), 0
        # As in the PDAS solver, a price that a dividend takes below 0 stays there.
        debt: Floats | None = None
        for stop in range(len(self.carry)):
            if hedges and stop == self.dated[date]:
                volatility[date] = np.sqrt(np.maximum(dynamics.variance(walk), 1e-8))
            top = self._advance(walk, stop, own)
            if peaks:
                np.maximum(record, self.scale[stop, own] * np.exp(top), out=record)
            if self._drops[stop]:
                left = np.exp(walk.logs) - (self.paid[stop + 1, own] - self.paid[stop, own])
                walk.logs, walk.paid = np.log(np.maximum(left, 1e-100)), self.paid[stop + 1, own]
                debt = np.minimum(left, 0.0) + (0.0 if debt is None else debt)
            if stop + 1 == self.dated[date + 1]:
                before, level = level, np.exp(walk.logs)
                level = level if debt is None else level + debt
                if hedges:
                    since = self.dated[date]
                    received = self.paid[stop + 1, own] - self.paid[since, own]
                    gains[date] = self.scale[since, own] * (level + received - before)
                date += 1
                np.multiply(level, self.scale[stop + 1, own], out=prices[date])
                if peaks:
                    highest[date] = np.maximum(record, prices[date], out=record)
        return Walked(draws, prices, highest, gains, volatility)

    def _advance(self, walk: Walk, stop: int, own: Ints) -> Floats:
        """Step to the next stop, and give the highest ln(price / this stop's scale) on the way."""
        simulation, start = self.simulation, walk.time
        carry = self.carry[stop, own] / (self.stops[stop + 1] - start)
        drift = carry if simulation.drift is None else np.full(1, simulation.drift)
        reached = top = walk.logs
        for _ in range(self._steps[1][stop]):
            move, peak = simulation.dynamics.step(walk, drift * walk.length)
            top = top if peak is None else np.maximum(top, reached + peak)
            reached = reached + move
            walk.index += 1
            walk.logs = reached - carry * (walk.time - start)
        return top

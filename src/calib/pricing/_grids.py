"""Grids in space and time. Each can be split evenly, which Richardson extrapolation needs."""

from collections.abc import Callable, Mapping

import numpy as np

from ._types import Floats, Ints

RICHARDSON = ((1, -1 / 3), (2, 4 / 3))
"""Splits of a grid, and the weights that cancel the second-order error between them."""

LEAST_DEVIATION = 1e-7
"""Grids are never scaled to a smaller standard deviation: their nodes would merge."""


def stretched(scale: float, low: float, high: float, spacing: float, split: int) -> Floats:
    """Points scale · sinh(k · spacing / split) that cover [low, high] and include 0."""
    first, last = np.ceil(np.arcsinh(np.array([-low, high]) / scale) / spacing).astype(int)
    return scale * np.sinh(np.arange(-first * split, last * split + 1) * (spacing / split))


def second_difference(nodes: Floats) -> tuple[Floats, Floats]:
    """Weights of each node's two neighbours in a second derivative along the first axis.

    They are zero at both ends.
    """
    gaps = np.abs(np.diff(nodes, axis=0))
    before, after = np.zeros_like(nodes), np.zeros_like(nodes)
    span = 0.5 * (gaps[:-1] + gaps[1:])
    before[1:-1], after[1:-1] = 1 / (gaps[:-1] * span), 1 / (gaps[1:] * span)
    return before, after


def interpolation(nodes: Floats, points: Floats) -> tuple[Ints, Floats]:
    """Indices and Lagrange weights of the (up to) four rising `nodes` nearest to each point."""
    order = min(4, len(nodes))
    first = np.clip(np.searchsorted(nodes, points) - 2, 0, len(nodes) - order)
    indices = first[:, None] + np.arange(order)
    near = nodes[indices]
    own = np.eye(order, dtype=bool)
    above = np.where(own, 1.0, (points[:, None] - near)[:, None, :])
    below = np.where(own, 1.0, near[:, :, None] - near[:, None, :])
    return indices, (above / below).prod(axis=2)


def _subdivide(
    marks: Floats, ticks: Floats, time_of: Callable[[Floats], Floats], split: int
) -> Floats:
    """Times about one tick apart that pass through `marks`, whose ticks are given."""
    counts = np.maximum(np.ceil(np.diff(ticks) - 0.25), 1).astype(int) * split
    ends = np.concatenate([[0], np.cumsum(counts)])
    times = time_of(np.interp(np.arange(ends[-1] + 1), ends, ticks))
    times[ends] = marks
    return times


def forward_times(stops: Floats, first: float, density: float, split: int) -> Floats:
    """Times from 0 through every stop: even in √t up to about `first`, then even in ln t."""
    marks = np.concatenate([[0.0], stops])
    ticks = density * np.arcsinh(np.sqrt(marks / first))
    return _subdivide(marks, ticks, lambda tick: first * np.sinh(tick / density) ** 2, split)


def countdown(
    start: float, end: float, steps: float, jumps: Mapping[float, bool], split: int
) -> Floats:
    """About `steps` times that fall from `end` to `start`, through any `jumps` between them.

    Steps are short at first, while the payoff's kink is sharp. They are short at the end too,
    which damps the ripples that Crank-Nicolson leaves behind a moving exercise boundary. The same
    holds on either side of a jump that is marked as sharp.
    """
    inside = sorted((time for time in jumps if start < time < end), reverse=True)
    if sharp := next((time for time in inside if jumps[time]), None):
        later, earlier = (
            countdown(low, high, steps * share_of_steps(high - low, end - start), jumps, split)
            for low, high in ((sharp, end), (start, sharp))
        )
        return np.concatenate([later, earlier[1:]])
    marks, per_tick = np.array([end, *inside, start]), 0.5 * np.pi / steps
    ticks = np.arcsin(np.sqrt((end - marks) / (end - start))) / per_tick
    return _subdivide(
        marks, ticks, lambda k: end - (end - start) * np.sin(k * per_tick) ** 2, split
    )


def share_of_steps(part: float, whole: float) -> float:
    """How many of a countdown's steps a part of it gets when it is counted down afresh."""
    return max(np.sqrt(part / whole), 0.3)


def implicitness(steps: int) -> Floats:
    """Crank-Nicolson's ½, after two fully implicit steps that damp a kink (Rannacher)."""
    return np.where(np.arange(steps) < 2, 1.0, 0.5)


def free_boundary(places: Floats, gaps: Floats) -> Floats:
    """Where each row of `gaps` = u − g first reaches 0 along `places`; NaN if it never does.

    The gap closes quadratically, so its root is extended from the last two free nodes.
    """
    exercised = gaps <= 1e-12
    first, rows = exercised.argmax(axis=1), np.arange(len(gaps))[:, None]
    near = np.clip(first[:, None] + np.array([-2, -1, 0, 1]), 0, gaps.shape[1] - 1)
    roots = np.sqrt(np.maximum(gaps[rows, near], 0.0)).T
    x = np.broadcast_to(places, gaps.shape)[rows, near].T
    with np.errstate(divide="ignore", invalid="ignore"):
        extended = x[1] + (x[1] - x[0]) * roots[1] / (roots[0] - roots[1])
        trusted = (extended - x[1]) * (x[3] - extended) > 0
    return np.where(exercised.any(axis=1), np.where(trusted, extended, x[2]), np.nan)

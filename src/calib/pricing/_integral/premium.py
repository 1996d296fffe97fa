"""Early-exercise premia of puts that each have their own constant rates and volatility."""

from functools import cache

import numpy as np
from numpy.polynomial import chebyshev, legendre

from calib.runtime import parallel_map

from .._native.lanes import WIDTH
from .._native.tables import Tables
from .._operator import Operator
from .._types import Floats
from .kernel import KERNEL, LEVEL, PLAN

_NODES = 8, 16, 32
_CHUNK = 2048
# Beyond these the integrands have steps, which two quadratures could both miss.
_LEAST_DEVIATION, _MOST_DRIFT = 1e-4, 6.0


def put_premia(rate: Floats, dividend_yield: Floats, deviation: Floats, log_spot: Floats) -> Floats:
    """What early exercise adds to puts with a strike and a maturity of 1, to 2e-6.

    It is 0 for a put that is best exercised now. It is NaN where there are two boundaries, as
    negative rates can give, and wherever else the method cannot vouch for its result.
    """
    puts = np.column_stack([rate, dividend_yield, deviation, log_spot])
    least = np.maximum(np.abs(rate - dividend_yield) / _MOST_DRIFT, _LEAST_DEVIATION)
    rows = np.flatnonzero((rate >= 0) & (deviation >= least))
    rows = rows[np.lexsort(puts[rows, :3].T)]
    tables, root, work = _tables()

    def solve(start: int) -> None:
        own = rows[start : start + _CHUNK]
        data = tables.pack(root, 4 * len(own), len(own), work)
        premia[own] = Operator(KERNEL, data).values(puts[own].ravel())

    premia = np.full(len(puts), np.nan)
    parallel_map(solve, range(0, len(rows), _CHUNK))
    return np.where(premia >= 0, premia, np.nan)


@cache
def _tables() -> tuple[Tables, int, int]:
    """The kernel's data, its root and the size of its work space."""
    tables, levels, work = Tables(), [], WIDTH
    for n in _NODES:
        count, ticks = 3 * n // 4, np.arange(1, n + 1)
        readings = np.hstack([_points(n, np.ones(1), size)[..., 0].T for size in (2 * n, 4 * n)])
        levels.append(
            {
                "n": n,
                "squares": work,
                "n_points": count,
                "nodes": tables.floats(_in_lanes(_points(n, _roots(ticks / n), count, True))),
                "checks": tables.floats(
                    _in_lanes(_points(n, _roots((ticks - 0.5) / n), 2 * count, True))
                ),
                "n_readings": 2 * n // WIDTH,
                "readings": tables.floats(_in_lanes(readings)),
            }
        )
        work += 2 * n
    return (
        tables,
        tables.records(PLAN, levels=tables.rows(LEVEL, levels), n_levels=len(levels)),
        work,
    )


def _roots(shares: Floats) -> Floats:
    """Chebyshev's points in √τ."""
    return np.sin(0.5 * np.pi * shares) ** 2


def _points(n: int, roots: Floats, count: int, ends: bool = False) -> Floats:
    """A quadrature for each √τ in `roots`, of shape (points, fields, times).

    It is Gauss's in the angle of z = τ sin², which takes out the square roots at both ends.
    """
    places, weights = legendre.leggauss(count)
    angles = 0.25 * np.pi * (places + 1)
    lengths = 0.25 * np.pi * weights * np.sin(2 * angles)
    if ends:
        angles, lengths = np.concatenate([[0.5 * np.pi], angles, [0.0]]), np.pad(lengths, 1)
    is_end = np.outer(angles == 0.5 * np.pi, np.ones_like(roots))
    # The depth at τ = 0 is 0, so that node needs no weight.
    inverse = np.linalg.inv(chebyshev.chebvander(2 * _roots(np.arange(n + 1) / n) - 1, n))[:, 1:]
    shares = chebyshev.chebvander(2 * np.outer(np.cos(angles), roots) - 1, n) @ inverse
    fields = np.outer(np.sin(angles), roots), np.outer(lengths, roots**2), is_end
    return np.dstack([*fields, shares * (1 - is_end[..., None])]).swapaxes(1, 2)


def _in_lanes(table: Floats) -> Floats:
    """The last axis cut into lanes, each followed by all the rest of the table."""
    return np.moveaxis(table.reshape(*table.shape[:-1], -1, WIDTH), -2, 0)

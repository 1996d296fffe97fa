"""The early-exercise premium of puts, after Andersen, Lake and Offengenden (2016).

The strike and the maturity are 1. With the boundary B(τ), a put at the spot S is worth 1 − N − S +
S D, where N is the value of 1 and D that of a share, each in the cases where it stays unexercised:

    N = exp(−r τ) Φ(d₋(τ, S)) + r ∫ exp(−r z) Φ(d₋(z, S / B(τ − z))) dz,    0 < z < τ,

and D is the same with q and d₊. On the boundary the put is worth 1 − S, so B = N / D, which is
iterated. B's *depth* ln(B(0) / B) has a square that is close to a polynomial in √τ.

By the maximum principle, no price is further off than the largest residual B D − N. So a boundary
is accepted only if that is small between its nodes too, under a finer quadrature.
"""

import math

from .._native.compiling import compiled
from .._native.elementary import normal_cdf, real_exp, real_root
from .._native.kernel import SOLVED, Kernel
from .._native.lanes import WIDTH, Number, larger, magnitude, smaller, total
from .._native.strips import Record, Strip, as_lanes, as_records
from .._native.tables import INDEX, N_OUTPUTS, ROOT, record

PLAN = record("levels n_levels")
LEVEL = record("n squares n_points nodes checks n_readings readings")
"""A boundary of `n` nodes, whose squared depths lie in the work space at `squares`.

`nodes` and `checks` hold, for each lane of times τ, the point at z = τ that stands for the first
term of N, a quadrature of `n_points` or of twice as many, and the point at z = 0. `readings` are
the lanes of points at τ = 1: a quadrature of `n_readings`, and one of twice as many.
"""

ROOT_Z, LENGTH, IS_END, WEIGHTS = range(4)
"""A point's lanes: √z, its dz, whether it is the first term, and the nodes' weights at τ − z."""

PUT = record(floats="rate dividend_yield deviation log_spot")
UNSETTLED = -1.0

_TOLERANCE, _ROUNDS = 2e-6, 30
# The plain iteration falls short, by about this much.
_RELAXATION = 1.2


@compiled
def _depth(point: Strip, n: int, squares: Strip) -> Number:
    square = point[WEIGHTS] * squares[0]
    for j in range(1, n):
        square += point[WEIGHTS + j] * squares[j]
    return real_root(larger(0.0, square))


@compiled
def _top(put: Record) -> float:
    """ln B(0)."""
    return math.log(put.rate / put.dividend_yield) if put.dividend_yield > put.rate else 0.0


@compiled
def _legs(
    put: Record, top: float, x: Number, sign: float, points: Strip, count: int, n: int, y2: Strip
) -> tuple[Number, Number]:
    """N and S D at ln S = `x`. With a `sign` of −1, Φ is taken at −d."""
    cash = share = x * 0.0
    for k in range(count):
        point = points + k * (WEIGHTS + n)
        z, spread = point[ROOT_Z] * point[ROOT_Z], point[ROOT_Z] * put.deviation
        above = x - top + top * point[IS_END] + _depth(point, n, y2)
        d = ((above + (put.rate - put.dividend_yield) * z) / spread + 0.5 * spread) * sign
        kept = real_exp(-put.rate * z)[0] * normal_cdf(d - sign * spread)
        cash += (point[IS_END] + put.rate * point[LENGTH]) * kept
        kept = real_exp(x - put.dividend_yield * z)[0] * normal_cdf(d)
        share += (point[IS_END] + put.dividend_yield * point[LENGTH]) * kept
    return cash, share


@compiled
def _settle(data: Strip, level: Record, put: Record, tolerance: float, squares: Strip) -> bool:
    """Solve for the boundary, and say whether it passed the check."""
    n, top, variance = level.n, _top(put), put.deviation * put.deviation
    size, depths = WEIGHTS + n, as_lanes(squares + n)
    # The perpetual put's boundary is the deepest. Without interest there may be none.
    slope = (put.rate - put.dividend_yield) / variance - 0.5
    power = slope + math.sqrt(slope * slope + 2.0 * put.rate / variance)
    deepest = top + math.log(1.0 + 1.0 / (abs(power) + 1e-12))
    for g in range(n // WIDTH):
        guess = as_lanes(data + level.nodes)[g * (level.n_points + 2) * size] * (2 * put.deviation)
        depths[g] = guess / (1.0 + guess / deepest)
    points, count = as_lanes(data + level.nodes), level.n_points
    for _ in range(_ROUNDS):
        for g in range(n // WIDTH):
            as_lanes(squares)[g] = depths[g] * depths[g]
        excess = 0.0
        for g in range(n // WIDTH):
            own = points + g * (count + 2) * size
            x = top - _depth(own + (count + 1) * size, n, squares)
            cash, share = _legs(put, top, x, 1.0, own, count + 1, n, squares)
            step = (2 * _RELAXATION) * (share - cash) / (magnitude(share) + magnitude(cash))
            depths[g] = smaller(deepest, larger(0.0, depths[g] + step))
            excess += total(larger(0.0, magnitude(share - cash) - tolerance))
        if count > level.n_points:
            return excess == 0.0
        if excess == 0.0:
            points, count = as_lanes(data + level.checks), 2 * count
    return False


@compiled
def _premium(data: Strip, level: Record, put: Record, tolerance: float, squares: Strip) -> float:
    n, count, top = level.n, level.n_readings, _top(put)
    if put.log_spot <= top - math.sqrt(squares[n - 1]):
        return 0.0
    points = as_lanes(data + level.readings)
    x = points[0] * 0.0 + put.log_spot
    cash, share = _legs(put, top, x, -1.0, points, count, n, squares)
    rough = total(cash - share)
    cash, share = _legs(put, top, x, -1.0, points + count * (WEIGHTS + n), 2 * count, n, squares)
    premium = total(cash - share)
    return abs(premium) if abs(premium - rough) <= tolerance else UNSETTLED


@compiled
def _forward(
    data: Strip, theta: Strip, given: Strip, out: Strip, tape: Strip, work: Strip, keep: int
) -> int:
    """Neighbours that differ only in the spot share their boundaries."""
    sizes, puts = as_records(data, INDEX), as_records(theta, PUT)
    plan = as_records(data + sizes[ROOT], PLAN)[0]
    tried, passed = 0, work
    for i in range(sizes[N_OUTPUTS]):
        put, before = puts[i], puts[i - 1 if i else 0]
        same = put.rate == before.rate and put.dividend_yield == before.dividend_yield
        tried = tried if same and put.deviation == before.deviation else 0
        # A short contract has little vega, and its implied volatility needs more digits.
        tolerance = _TOLERANCE * smaller(1.0, 10 * put.deviation)
        out[i] = UNSETTLED
        for k in range(plan.n_levels):
            level = as_records(data + plan.levels, LEVEL)[k]
            if k == tried:
                passed[k] = _settle(data, level, put, tolerance, work + level.squares)
                tried += 1
            if passed[k]:
                out[i] = _premium(data, level, put, tolerance, work + level.squares)
            if out[i] >= 0.0:
                break
    return SOLVED


KERNEL = Kernel(f"{__name__}:KERNEL", _forward)

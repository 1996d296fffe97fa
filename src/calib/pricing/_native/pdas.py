"""One time step of an American option: a tridiagonal complementarity problem.

Find u with  A u ≥ b,  u ≥ g,  one of the two an equality in every row.  The primal-dual active
set method (Hintermüller, Ito and Kunisch, 2002) guesses where u = g, solves for the rest and
repeats until the guess holds. Its first guess is a projected sweep (Brennan and Schwartz), which
is already the answer when the exercise region is one interval at the high end of the grid.

A matrix is ``(lower, diagonal, upper, corner)``, where `corner` is the first row's diagonal. A band
is a strip, or one number if it is the same in every row.
Vectors have one more entry than there are rows, for the value beyond the last row.
"""

from typing import Any

from .compiling import compiled, compiled_sum
from .lanes import Number, filled_like, if_positive, larger, magnitude, smaller, total
from .strips import Strip, at, shifted

type Bands = tuple[Any, Any, Any, Number]

FAILED = -1
NO_OBSTACLE = -1e30
SCRATCH_ROWS = 3

_ROUNDING = 1e-13
# Far tails would otherwise decay into subnormal numbers, which many processors handle slowly.
_TINY = 1e-100


@compiled
def transposed(matrix: Bands) -> Bands:
    lower, diagonal, upper, corner = matrix
    return shifted(upper, -1), diagonal, shifted(lower, 1), corner


@compiled
def multiply(matrix: Bands, u: Strip, n: int, out: Strip) -> None:
    """The first `n` rows of A u."""
    lower, diagonal, upper, corner = matrix
    out[0] = corner * u[0] + at(upper, 0) * u[1]
    for i in range(1, n):
        out[i] = at(lower, i) * u[i - 1] + at(diagonal, i) * u[i] + at(upper, i) * u[i + 1]


@compiled
def sweep(
    matrix: Bands,
    rhs: Strip,
    slack: Strip | None,
    floor: Strip | None,
    n: int,
    u: Strip,
    scratch: Strip,
) -> None:
    """Solve `n` rows of A u = rhs, given ``u[n]``.

    Rows whose `slack` is not positive become u = rhs. Back-substitution keeps u above `floor`.
    """
    lower, diagonal, upper, corner = matrix
    # Pivots are ratios of leading minors. The minors' recurrence has no division in it, so each
    # row waits for one multiply-add and not for a division. Rescaling keeps them in range.
    minor = if_positive(at(slack, 0), corner, 1.0)
    earlier = filled_like(minor, 1.0)
    above = if_positive(at(slack, 0), at(upper, 0), 0.0)
    value = rhs[0] / minor
    scratch[0] = above / minor
    u[0] = value
    for start in range(1, n, 16):
        earlier, minor = earlier / minor, filled_like(minor, 1.0)
        for i in range(start, min(start + 16, n)):
            below = if_positive(at(slack, i), at(lower, i), 0.0)
            coupled = below * above * earlier
            earlier = minor
            minor = if_positive(at(slack, i), at(diagonal, i), 1.0) * minor - coupled
            inverse = earlier / minor
            above = if_positive(at(slack, i), at(upper, i), 0.0)
            value = (rhs[i] * inverse + _TINY) - (below * inverse) * value
            scratch[i] = above * inverse
            u[i] = value
    value = u[n]
    for i in range(n - 1, -1, -1):
        value = u[i] - scratch[i] * value
        if floor is not None:
            value = larger(floor[i], value)
        u[i] = value


@compiled
def _excess(centre: Number, neighbours: Number, rhs: Number, gap: Number) -> Number:
    violation = magnitude(smaller(gap, centre + neighbours - rhs))
    return larger(0.0, violation - _ROUNDING * (magnitude(centre) + 0.1))


@compiled_sum
def _is_complementary(matrix: Bands, rhs: Strip, obstacle: Strip, n: int, u: Strip) -> bool:
    lower, diagonal, upper, corner = matrix
    excess = _excess(corner * u[0], at(upper, 0) * u[1], rhs[0], u[0] - obstacle[0])
    for i in range(1, n):
        neighbours = at(lower, i) * u[i - 1] + at(upper, i) * u[i + 1]
        excess += _excess(at(diagonal, i) * u[i], neighbours, rhs[i], u[i] - obstacle[i])
    return total(excess) == 0.0


@compiled
def _edge(u: Strip, obstacle: Strip, n: int) -> int:
    while n > 0 and total(u[n - 1] - obstacle[n - 1]) <= 0.0:
        n -= 1
    return n


@compiled
def solve_complementarity(
    matrix: Bands, rhs: Strip, obstacle: Strip, n: int, edge: int, u: Strip, scratch: Strip
) -> int:
    """Solve the step into `u`, and return the row from which on u = g, or `FAILED`.

    `edge` is that row in the step before. `scratch` holds `SCRATCH_ROWS` rows of ``n + 1``.
    """
    # The exercise boundary moves slowly, so the sweep first leaves out the rows well beyond it.
    top = min(n, edge + 3 + n // 64)
    for i in range(top, n):
        u[i] = obstacle[i]
    while True:
        sweep(matrix, rhs, None, obstacle, top, u, scratch)
        if _is_complementary(matrix, rhs, obstacle, n, u):
            return _edge(u, obstacle, top)
        if top == n:
            break
        top = n

    diagonal = matrix[1]
    slack, pinned = scratch + (n + 1), scratch + 2 * (n + 1)
    for _ in range(n + 1):
        multiply(matrix, u, n, pinned)
        for i in range(n):
            multiplier = pinned[i] - rhs[i]
            slack[i] = at(diagonal, i) * (u[i] - obstacle[i]) - multiplier
            pinned[i] = if_positive(slack[i], rhs[i], obstacle[i])
        sweep(matrix, pinned, slack, None, n, u, scratch)
        if _is_complementary(matrix, rhs, obstacle, n, u):
            for i in range(n):
                u[i] = if_positive(slack[i], larger(obstacle[i], u[i]), obstacle[i])
            return _edge(u, obstacle, n)
    return FAILED


@compiled
def slack_of(u: Number, obstacle: Number) -> Number:
    """Positive where a solved value is free, that is, above its obstacle beyond rounding."""
    return u - obstacle - 1e-14 * (magnitude(u) + 0.1)


@compiled
def free_extent(slack: Strip, n: int) -> int:
    """One past the last free row, and at least 1."""
    while n > 1 and total(larger(0.0, slack[n - 1])) == 0.0:
        n -= 1
    return n

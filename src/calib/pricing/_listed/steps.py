"""Single time steps for calls and puts, with their tangents and adjoints.

The state variable is the martingale X = (S + dividends paid, carried forward) / (S₀ · growth), so
S = S₀ · growth · (X − shift), where the shift rises at each cash dividend. In discounted units

    u_τ = ½ σ² (X − shift)² u_XX,      u ≥ g = slope · X + offset.

There is no drift to upwind and no jump to interpolate, the matrix is always an M-matrix, and
put-call parity holds on the grid. Dupire's forward equation in strike has the same form.

A θ-step is solved for w = θ·new + (1 − θ)·old, which satisfies A w ≥ old.
"""

from .._native.compiling import compiled, compiled_sum
from .._native.lanes import Number, if_positive, larger, magnitude
from .._native.pdas import Bands, multiply, slack_of, solve_complementarity, sweep, transposed
from .._native.strips import Strip

type Payoff = tuple[Strip, Number, Number]
"""The nodes X, and the slope and offset of g."""

STEP_ROWS = 4
"""Rows of ``n + 1`` that a step needs in `work`."""


@compiled
def assemble(
    nodes: Strip, stencil: Strip, sigma: Strip, shift: Number, length: Number, n: int, rows: Strip
) -> Bands:
    """A for an implicit step of this `length`. `stencil` holds a second difference's two rows."""
    lower, diagonal, upper = rows, rows + (n + 1), rows + 2 * (n + 1)
    for i in range(n):
        deviation = sigma[i] * larger(0.0, nodes[i] - shift)
        rate = (-0.5 * length) * deviation * deviation
        below, above = rate * stencil[i], rate * stencil[n + i]
        lower[i], diagonal[i], upper[i] = below, 1.0 - below - above, above
    lower[n] = 0.0
    return lower, diagonal, upper, diagonal[0]


@compiled
def _finish(theta: float, old: Strip, n: int, new: Strip) -> None:
    if theta < 1.0:
        for i in range(n):
            new[i] = (1.0 / theta) * new[i] - (1.0 / theta - 1.0) * old[i]


@compiled
def diffuse(matrix: Bands, theta: float, old: Strip, n: int, new: Strip, work: Strip) -> None:
    """One step with no early exercise."""
    new[n] = 0.0
    sweep(matrix, old, None, None, n, new, work)
    _finish(theta, old, n, new)


@compiled
def diffuse_above(
    matrix: Bands, theta: float, g: Payoff, old: Strip, n: int, edge: int, new: Strip, work: Strip
) -> int:
    """One step with early exercise. Returns the exercise region's edge, or `FAILED`."""
    nodes, slope, offset = g
    for i in range(n):
        work[i] = theta * (slope * nodes[i] + offset) + (1.0 - theta) * old[i]
    new[n] = 0.0
    edge = solve_complementarity(matrix, old, work, n, edge, new, work + (n + 1))
    _finish(theta, old, n, new)
    return edge


@compiled
def fill_slack(g: Payoff, new: Strip, n: int, slack: Strip) -> None:
    nodes, slope, offset = g
    for i in range(n):
        slack[i] = slack_of(new[i], slope * nodes[i] + offset)


@compiled
def diffuse_tangent(
    matrix: Bands,
    theta: float,
    slack: Strip | None,
    d_g: Payoff,
    d_log_rate: Strip,
    old: Strip,
    new: Strip,
    n: int,
    d_u: Strip,
    work: Strip,
) -> None:
    """Carry `d_u` through a step, given the changes in g and in the log of the diffusion."""
    nodes, d_slope, d_offset = d_g
    rhs, d_w = work, work + (n + 1)
    for i in range(n):
        rhs[i] = d_u[i] + (theta * d_log_rate[i]) * (new[i] - old[i])
        if slack is not None:
            pinned = theta * (d_slope * nodes[i] + d_offset) + (1.0 - theta) * d_u[i]
            rhs[i] = if_positive(slack[i], rhs[i], pinned)
    d_w[n] = 0.0
    sweep(matrix, rhs, slack, None, n, d_w, work + 2 * (n + 1))
    for i in range(n):
        d_u[i] = (1.0 / theta) * d_w[i] - (1.0 / theta - 1.0) * d_u[i]


@compiled
def diffuse_adjoint(
    matrix: Bands,
    theta: float,
    slack: Strip | None,
    old: Strip,
    new: Strip,
    n: int,
    seed: Strip,
    by_log_rate: Strip,
    work: Strip,
) -> None:
    """Pull `seed` back through a step, and add to `by_log_rate`.

    With a `slack`, the cotangent of g is left in the first row of `work`.
    """
    by_g, dual = work, work + (n + 1)
    dual[n] = 0.0
    if slack is None:
        sweep(transposed(matrix), seed, None, None, n, dual, by_g)
        for i in range(n):
            seed[i] = (1.0 / theta) * dual[i] - (1.0 / theta - 1.0) * seed[i]
            by_log_rate[i] += dual[i] * (new[i] - old[i])
        return
    for i in range(n):
        by_g[i] = if_positive(slack[i], seed[i], 0.0)
    sweep(transposed(matrix), by_g, slack, None, n, dual, work + 2 * (n + 1))
    multiply(transposed(matrix), dual, n, by_g)
    for i in range(n):
        pulled = by_g[i]
        by_g[i] = if_positive(slack[i], 0.0, seed[i] - pulled)
        seed[i] = (1.0 / theta) * dual[i] - (1.0 / theta - 1.0) * pulled
        by_log_rate[i] += dual[i] * (new[i] - old[i])


@compiled_sum
def moments(nodes: Strip, by_g: Strip, n: int) -> tuple[Number, Number]:
    """The cotangents of g's slope and offset."""
    by_slope, by_offset = by_g[0] * nodes[0], by_g[0]
    for i in range(1, n):
        by_slope += by_g[i] * nodes[i]
        by_offset += by_g[i]
    return by_slope, by_offset


# Settling takes max(old, g) at one instant: at expiry, or just before a dividend. The kink is
# averaged under a hat as wide as the grid, so that the error does not depend on where it falls.


@compiled
def _kink(gain: Strip, i: int, n: int) -> tuple[Number, Number, Number]:
    """The smoothed max(gain, 0), and its derivatives in the gain and in the neighbours' spread."""
    spread = gain[min(i + 1, n - 1)] - gain[max(i - 1, 0)]
    width = 0.5 * magnitude(spread) + 1e-300
    reach = larger(0.0, width - magnitude(gain[i])) / width
    half_square = 0.5 * reach * reach
    by_width = half_square * (1.0 - reach * (2 / 3))
    return (
        larger(0.0, gain[i]) + width * reach * half_square * (1 / 3),
        if_positive(gain[i], 1.0 - half_square, half_square),
        if_positive(spread, 0.5, -0.5) * by_width,
    )


@compiled
def _gain(g: Payoff, old: Strip, n: int, gain: Strip) -> None:
    nodes, slope, offset = g
    for i in range(n):
        gain[i] = slope * nodes[i] + offset - old[i]


@compiled
def settle(g: Payoff, old: Strip, n: int, new: Strip, work: Strip) -> None:
    _gain(g, old, n, work)
    for i in range(n):
        new[i] = old[i] + _kink(work, i, n)[0]


@compiled
def settle_tangent(g: Payoff, d_g: Payoff, old: Strip, n: int, d_u: Strip, work: Strip) -> None:
    gain, d_gain = work, work + (n + 1)
    _gain(g, old, n, gain)
    _gain(d_g, d_u, n, d_gain)
    for i in range(n):
        _, by_gain, by_spread = _kink(gain, i, n)
        d_spread = d_gain[min(i + 1, n - 1)] - d_gain[max(i - 1, 0)]
        d_u[i] += by_gain * d_gain[i] + by_spread * d_spread


@compiled
def settle_adjoint(g: Payoff, old: Strip, n: int, seed: Strip, work: Strip) -> None:
    """Pull `seed` back, leaving the cotangent of g in the first row of `work`."""
    by_g, gain = work, work + (n + 1)
    _gain(g, old, n, gain)
    for i in range(n):
        by_g[i] = 0.0
    for i in range(n):
        _, by_gain, by_spread = _kink(gain, i, n)
        by_g[i] += by_gain * seed[i]
        by_g[min(i + 1, n - 1)] += by_spread * seed[i]
        by_g[max(i - 1, 0)] -= by_spread * seed[i]
    for i in range(n):
        seed[i] -= by_g[i]

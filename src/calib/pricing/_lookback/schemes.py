"""The two discretisations of the lookback put. Each step is  D uᵐ ≥ B uᵐ⁻¹,  uᵐ ≥ g.

With x = ln(J/S), u = V/S and γ = σ²/2, the equation is u_τ = γ u_xx − (γ + r − q) u_x − q u, with
u_x = 0 at x = 0. In the routines, `elements` is the paper's element width, or None for the
second-order scheme.
"""

from typing import Any

from numba import types
from numba.extending import overload

from .._native.compiling import OPTIONS, compiled
from .._native.lanes import Number, exp, if_positive, larger, magnitude, total
from .._native.pdas import Bands
from .._native.strips import Record, Strip

BAND_ROWS = 6


def _by_scheme(second_order: Any, paper: Any) -> Any:
    """One name for two routines, chosen while compiling: their matrices differ in type."""

    def routine(*arguments: Any) -> tuple[Bands, Bands]:
        raise NotImplementedError("only compiled code can call this")

    @overload(routine, strict=False, jit_options=OPTIONS | {"fastmath": {"contract"}})
    def choose(elements: Any, data: Any, block: Any, step: Any, gamma: Any, rows: Any) -> Any:
        return second_order if elements == types.none else paper

    return routine


def _difference_matrices(
    elements: None, data: Strip, block: Record, step: Record, gamma: Number, rows: Strip
) -> tuple[Bands, Bands]:
    return _differences(data, block, step, gamma, 1.0, rows)


def _difference_slopes(
    elements: None, data: Strip, block: Record, step: Record, gamma: float, rows: Strip
) -> tuple[Bands, Bands]:
    return _differences(data, block, step, 1.0, 0.0, rows)


@compiled
def _differences(
    data: Strip, block: Record, step: Record, gamma: Number, rest: float, rows: Strip
) -> tuple[Bands, Bands]:
    """The θ-scheme for the generator γ · diffusion + rest · transport."""
    stride = block.n + 1
    implicit = step.implicitness * step.length
    for band in range(3):
        diffusion, transport = data + block.diffusion, data + step.transport
        identity = rest if band == 1 else 0.0
        for i in range(band * stride, (band + 1) * stride):
            generator = gamma * diffusion[i] + rest * transport[i]
            rows[i] = identity - implicit * generator
            rows[i + 3 * stride] = identity + (step.length - implicit) * generator
    return (
        (rows, rows + stride, rows + 2 * stride, rows[stride]),
        (rows + 3 * stride, rows + 4 * stride, rows + 5 * stride, rows[4 * stride]),
    )


@compiled
def _overlap(z: Number) -> tuple[Number, Number]:
    """The mean of s(1 − s) on [0, 1] under the weight exp(zs), and its derivative."""
    y = z * z
    value = 1 / 6 - y * (1 / 360 - y * (1 / 15120 - y * (1 / 604800 - y * (1 / 23950080))))
    slope = z * (y * (4 / 15120 - y * (6 / 604800 - y * (8 / 23950080))) - 2 / 360)
    # The closed form cancels near 0, and the series is cheaper.
    large = y - 0.01
    if total(larger(0.0, large)) > 0.0:
        size = magnitude(z)
        decay = exp(0.0 - size)
        coth = (1.0 + decay) / (1.0 - decay)
        exact = (coth - 2.0 / size) / size
        value = if_positive(large, exact, value)
        slope = if_positive(large, (0.5 * (1.0 - coth * coth) + 2.0 / y - exact) / z, slope)
    return value, slope


@compiled
def _rows(right: Number, left: Number, far: Number, near_right: Number, near_left: Number) -> Bands:
    """Rows made of a right and a left element with these weights; the first has no left one."""
    return left * far, left * near_left + right * near_right, right * far, right * near_right


def _element_matrices(
    width: float, data: Strip, block: Record, step: Record, gamma: Number, rows: Strip
) -> tuple[Bands, Bands]:
    """Linear elements weighted by κ = exp((q − r − γ) x / γ), and backward Euler.

    Each row is divided by the integral of κ over its two elements. All rows are then alike, and
    none underflows at low volatility.
    """
    z = width * (block.dividend_yield - block.rate) / gamma - width
    cross, _ = _overlap(z)
    mean = 0.5 + 0.5 * z * cross
    right = (1.0 + z * mean) / (2.0 + z * z * cross)
    outer, inner = mean - cross, 1.0 - mean - cross
    stiffness = gamma * (step.length / (width * width))
    keep = 1.0 + block.dividend_yield * step.length
    left = 1.0 - right
    return (
        _rows(
            right,
            left,
            keep * cross - stiffness,
            keep * inner + stiffness,
            keep * outer + stiffness,
        ),
        _rows(right, left, cross, inner, outer),
    )


def _element_slopes(
    width: float, data: Strip, block: Record, step: Record, gamma: float, rows: Strip
) -> tuple[Bands, Bands]:
    z = width * (block.dividend_yield - block.rate) / gamma - width
    dz = -(z + width) / gamma
    cross, d_cross = _overlap(z)
    d_cross *= dz
    mean, d_mean = 0.5 + 0.5 * z * cross, 0.5 * (dz * cross + z * d_cross)
    scale = 2.0 + z * z * cross
    right = (1.0 + z * mean) / scale
    d_right = (dz * mean + z * d_mean - right * z * (2.0 * dz * cross + z * d_cross)) / scale
    moved = _rows(d_right, -d_right, cross, 1.0 - mean - cross, mean - cross)
    bent = _rows(right, 1.0 - right, d_cross, -d_mean - d_cross, d_mean - d_cross)
    d_mass = _combine(1.0, moved, 1.0, bent)
    # The stiffness is γ times rows of (−1, 1, 1), so its slope has these weights in place of γ's.
    d_weight = right + gamma * d_right
    d_stiffness = _rows(d_weight, 1.0 - d_weight, -1.0, 1.0, 1.0)
    keep = 1.0 + block.dividend_yield * step.length
    return _combine(keep, d_mass, step.length / (width * width), d_stiffness), d_mass


@compiled
def _combine(a: float, x: Bands, b: float, y: Bands) -> Bands:
    return a * x[0] + b * y[0], a * x[1] + b * y[1], a * x[2] + b * y[2], a * x[3] + b * y[3]


matrices = _by_scheme(_difference_matrices, _element_matrices)
"""D and B for one step. The last argument has room for `BAND_ROWS` rows."""

matrix_slopes = _by_scheme(_difference_slopes, _element_slopes)
"""The derivatives of D and B with respect to γ."""

"""Carr and Madan (1999): the damped call's transform, Simpson's weights and one FFT a maturity.

With a forward of 1, k = ln K and the damping α,

    C(k) = exp(−α k) / π ∫₀^∞ Re[exp(−i v k) ψ(v)] dv,
    ψ(v) = φ(v − (α + 1) i) / (α² + α − v² + i (2α + 1) v).
"""

import cmath
import math

import numpy as np

from .._native.lanes import compiled
from .._native.strips import Record, Strip, as_floats, as_lanes, as_records
from .._types import Floats, Ints
from .layout import ADJOINT, NODES, PRICES
from .machine import FIRST_SLOPE, LOG_PHI, SLOPES, VALUES, output, run
from .process import Process

# The paper's step, damping and least size.
_STEP, _DAMPING = 0.25, 1.5
_SIZES = 2 ** np.arange(12, 21)
# Its linear interpolation between log strikes would be off by 1e-5 of the spot.
_STENCIL = 8
# With no parameters to go by, the grid suits volatilities down to this.
_LEAST_VOLATILITY = 0.04
_COMPLEX = np.dtype([("value", complex)])


def fft_sizes(process: Process, maturity: Floats, around: Floats | None, resolution: float) -> Ints:
    """For each maturity, a power of 2 whose first half of frequencies leaves a negligible tail."""
    v = _STEP * _SIZES / 2 / resolution
    if around is None:
        log_size = -0.5 * _LEAST_VOLATILITY**2 * maturity[:, None] * v**2
    else:
        log_size = process.log_characteristic(v - 0.5j, maturity[:, None], around).real
    too_short = log_size - np.log(v) > np.log(1e-8)
    return _SIZES[too_short[:, :-1].sum(axis=1)]


@compiled
def _transform(grid: Record, n: int) -> None:
    """The discrete Fourier transform in place, by Cooley and Tukey's halving."""
    j = 0
    for i in range(1, n):
        bit = n >> 1
        while j & bit:
            j, bit = j ^ bit, bit >> 1
        j |= bit
        if i < j:
            grid[i].value, grid[j].value = grid[j].value, grid[i].value
    half = 1
    while half < n:
        for k in range(half):
            twiddle = cmath.exp(-1j * math.pi * k / half)
            for i in range(k, n, 2 * half):
                even, odd = grid[i].value, twiddle * grid[i + half].value
                grid[i].value, grid[i + half].value = even + odd, even - odd
        half *= 2


@compiled
def _fill(data: Strip, plan: Record, n: int, slope: int, work: Strip, grid: Record) -> None:
    """ψ times Simpson's weights, or its derivative in the parameter `slope` if that is one."""
    registers = as_lanes(work)
    log_phi = as_floats(output(data, plan, LOG_PHI, registers))
    factor = as_floats(output(data, plan, FIRST_SLOPE + slope, registers))
    for first in range(0, n, NODES):
        for i in range(NODES):
            work[i], work[NODES + i] = (first + i) * _STEP, -(_DAMPING + 1)
        for stage in (VALUES, SLOPES):
            if stage == VALUES or slope >= 0:
                run(data, plan, stage, data, 0.0, registers)
        for i in range(NODES):
            j, v = first + i, work[i]
            psi = cmath.exp(complex(log_phi[i], log_phi[NODES + i]))
            psi /= complex(_DAMPING**2 + _DAMPING - v * v, (2 * _DAMPING + 1) * v)
            if slope >= 0:
                psi *= complex(factor[i], factor[NODES + i])
            grid[j].value = psi * (_STEP / 3 * (1 if j == 0 else 4 if j % 2 else 2))


@compiled
def _interpolate(grid: Record, n: int, k: float) -> float:
    """Lagrange's polynomial through the transform's real parts, which repeat in k."""
    place = k * n * _STEP / (2 * math.pi)
    first, result = math.floor(place) - _STENCIL // 2 + 1, 0.0
    for i in range(first, first + _STENCIL):
        term = grid[i % n].value.real
        for j in range(first, first + _STENCIL):
            term *= (place - j) / (i - j) if j != i else 1.0
        result += term
    return result


@compiled
def transform(data: Strip, plan: Record, part: Record, mode: int, work: Strip) -> bool:
    """Put a slice's share in the results of `mode`.

    For prices the sums hold the quadrature's J. The FFT has no estimate of its own error, so it
    fails, with False, if it strays from them.
    """
    grid, n = as_records(work + plan.grid, _COMPLEX), part.fft_size
    moneyness, sums = data + (plan.moneyness + part.first), work + (plan.sums + part.first)
    for k in range(1 if mode == PRICES else plan.n_inputs):
        _fill(data, plan, n, -1 if mode == PRICES else k, work, grid)
        _transform(grid, n)
        for i in range(part.count):
            x = moneyness[i]
            call = math.exp(-_DAMPING * x) / math.pi * _interpolate(grid, n, x)
            integral = math.pi * math.exp(-x / 2) * ((mode == PRICES) - call)
            if mode == ADJOINT:
                work[plan.gradient + k] += sums[i] * integral
            elif mode == PRICES and not abs(integral - sums[i]) * math.exp(x / 2) <= part.fft_slack:
                return False
            else:
                sums[k * plan.n_strikes + i] = integral
    return True

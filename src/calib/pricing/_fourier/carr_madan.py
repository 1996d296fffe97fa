"""Carr and Madan (1999): the damped call's transform, Simpson's weights and one FFT a maturity.

With a forward of 1, k = ln K and the damping α,

    C(k) = exp(−α k) / π ∫₀^∞ Re[exp(−i v k) ψ(v)] dv,
    ψ(v) = φ(v − (α + 1) i) / (α² + α − v² + i (2α + 1) v).
"""

import cmath
import math

import numpy as np

from .._native.compiling import compiled
from .._native.strips import Record, Strip, as_floats, as_lanes, as_records
from .._types import Floats, Ints
from .black_scholes import BLACK_SCHOLES
from .layout import ADJOINT, NODES, PRICES
from .machine import FIRST_SLOPE, LOG_PHI, SLOPES, VALUES, output, run
from .process import Process

# Carr and Madan's own grid comes first in each: a damping of 1.5, a step of 0.25 and 4,096 points.
_DAMPINGS = 1.5 / 2.0 ** np.arange(5)
_STEP_PER_DAMPING = 1 / 6
_SIZES = 2 ** np.arange(12, 21)
# Linear interpolation between log strikes would be off by 1e-5 of the spot.
_STENCIL = 8
# With no parameters to go by, the grid suits these volatilities and all between.
_CALM, _WILD = np.array([0.04]), np.array([1.5])
_COMPLEX = np.dtype([("value", complex)])


def fft_grids(
    process: Process, maturity: Floats, lowest: Floats, around: Floats | None, resolution: float
) -> tuple[Ints, Floats]:
    """A size and a damping for each maturity, whose strikes start at ln(K / F) = `lowest`."""
    calm, wild = (_CALM, _WILD) if around is None else (around, around)
    log_phi = (BLACK_SCHOLES if around is None else process).log_characteristic
    # Calls far above a strike alias onto it, by less than exp(−6π − 2αk) E[S^(1 + 2α)]. Where
    # that moment is infinite, its formula stops being real and rising somewhere on the way.
    powers = 1 + 2 * _DAMPINGS[:, None] * np.linspace(0.05, 1, 20)
    moments = log_phi(-1j * powers, maturity[:, None, None], wild)
    exists = (np.abs(moments.imag) < 1e-9) & (np.diff(moments.real, prepend=0) >= 0)
    suits = exists.all(axis=2) & (moments.real[..., -1] - 2 * _DAMPINGS * lowest[:, None] < 6)
    damping = _DAMPINGS[(~suits[:, :-1]).sum(axis=1)]
    # The first half of the frequencies must leave a negligible tail.
    v = damping[:, None] * _STEP_PER_DAMPING * _SIZES[:-1] / 2 / resolution
    too_short = log_phi(v - 0.5j, maturity[:, None], calm).real > np.log(1e-8 * v)
    return _SIZES[too_short.sum(axis=1)], damping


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
def _fill(data: Strip, plan: Record, part: Record, slope: int, work: Strip, grid: Record) -> None:
    """ψ times Simpson's weights, or its derivative in the parameter `slope` if that is one."""
    registers, alpha = as_lanes(work), part.damping
    step = alpha * _STEP_PER_DAMPING
    log_phi = as_floats(output(data, plan, LOG_PHI, registers))
    factor = as_floats(output(data, plan, FIRST_SLOPE + slope, registers))
    for first in range(0, part.fft_size, NODES):
        for i in range(NODES):
            work[i], work[NODES + i] = (first + i) * step, -(alpha + 1)
        run(data, plan, int(VALUES), data, 0.0, registers)
        if slope >= 0:
            run(data, plan, int(SLOPES), data, 0.0, registers)
        for i in range(NODES):
            j, v = first + i, work[i]
            psi = cmath.exp(complex(log_phi[i], log_phi[NODES + i]))
            psi /= complex(alpha * alpha + alpha - v * v, (2 * alpha + 1) * v)
            if slope >= 0:
                psi *= complex(factor[i], factor[NODES + i])
            grid[j].value = psi * (step / 3 * (1 if j == 0 else 4 if j % 2 else 2))


@compiled
def _interpolate(grid: Record, n: int, step: float, k: float) -> float:
    """Lagrange's polynomial through the transform's real parts, which repeat in k."""
    place = k * n * step / (2 * math.pi)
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
        _fill(data, plan, part, -1 if mode == PRICES else k, work, grid)
        _transform(grid, n)
        for i in range(part.count):
            x = moneyness[i]
            damped = _interpolate(grid, n, part.damping * _STEP_PER_DAMPING, x)
            call = math.exp(-part.damping * x) / math.pi * damped
            integral = math.pi * math.exp(-x / 2) * ((mode == PRICES) - call)
            if mode == ADJOINT:
                work[plan.gradient + k] += sums[i] * integral
            elif mode == PRICES and not abs(integral - sums[i]) * math.exp(x / 2) <= part.fft_slack:
                return False
            else:
                sums[k * plan.n_strikes + i] = integral
    return True

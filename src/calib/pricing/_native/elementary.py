"""Elementary functions of lanes, good to about 1e-15. A complex number is a (real, imaginary) pair.

The C library's take one number at a time. These are polynomials with no branch, so they vectorise.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

from .compiling import fused
from .lanes import LANES, VECTOR, WIDTH, Number, convert, if_positive, larger, magnitude, smaller

type Pair = tuple[Number, Number]

_BITS = ir.VectorType(ir.IntType(64), WIDTH)
# Adding this rounds to a whole number, and leaves that number in the lowest bits.
_ROUNDER = 1.5 * 2.0**52
_LOG_TWO, _LOG_TWO_REST = math.log(2), 2.3190468138462996e-17
_PI_REST = 1.2246467991473532e-16


def _economised(term: Callable[[int], float], low: float, high: float, n: int) -> tuple[float, ...]:
    """A power series, shortened to `n` terms on an interval by way of Chebyshev's."""
    series = Polynomial([term(k) for k in range(2 * n)]).convert([low, high], Chebyshev)
    return tuple(series.truncate(n).convert(kind=Polynomial).coef.tolist())


_EXPM1 = _economised(lambda k: 1 / math.factorial(k + 1), -0.35, 0.35, 11)
_SINE = _economised(lambda k: (-1) ** k / math.factorial(2 * k + 1), 0, 2.47, 8)
_COSINE = _economised(lambda k: (-1) ** k / math.factorial(2 * k), 0, 2.47, 9)
_ARTANH = _economised(lambda k: 1 / (2 * k + 1), 0, 0.0295, 7)
_ARCTAN = _economised(lambda k: (-1) ** k / (2 * k + 1), 0, 0.172, 11)


@np.vectorize
def _mills(t: float) -> float:
    """Φ(−x) exp(x² / 2) / t at t = 5 / (5 + x), which is close to a polynomial."""
    x = 5 / t - 5
    return 0.5 * math.erfc(x / math.sqrt(2)) * math.exp(x * x / 2) / t


_MILLS = tuple(
    Chebyshev.interpolate(_mills, 11, [5 / 14, 1]).convert(kind=Polynomial).coef.tolist()
)


@intrinsic
def _polynomial(_: Any, x: Any, coefficients: Any) -> Any:
    """Estrin's scheme, whose chain of dependent operations is short."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        power, flags = values[0], ("contract",)
        numbers = cgutils.unpack_tuple(builder, values[1])
        terms = [convert(context, builder, c, coefficients.dtype, LANES) for c in numbers]
        while len(terms) > 1:
            terms = [
                builder.fadd(low, builder.fmul(high, power, flags=flags), flags=flags)
                for low, high in zip(terms[::2], terms[1::2], strict=False)
            ] + terms[len(terms) // 2 * 2 :]
            power = builder.fmul(power, power)
        return terms[0]

    return LANES(x, coefficients), generate


def _lanewise(emit: Callable[[Any, Any], Any]) -> Any:
    def define(_: Any, x: Any) -> Any:
        return LANES(LANES), lambda context, builder, signature, values: emit(builder, values[0])

    return intrinsic(define)


def _emit_root(builder: Any, x: Any) -> Any:
    shape = ir.FunctionType(VECTOR, [VECTOR])
    name = f"llvm.sqrt.v{WIDTH}f64"
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), [x])


def _emit_power_of_two(builder: Any, rounded: Any) -> Any:
    biased = builder.add(builder.bitcast(rounded, _BITS), _BITS([1023] * WIDTH))
    return builder.bitcast(builder.shl(biased, _BITS([52] * WIDTH)), VECTOR)


def _emit_exponent(builder: Any, x: Any) -> Any:
    biased = builder.lshr(builder.bitcast(x, _BITS), _BITS([52] * WIDTH))
    offset = int(np.float64(_ROUNDER).view(np.int64)) - 1023
    return builder.bitcast(builder.add(biased, _BITS([offset] * WIDTH)), VECTOR)


# The last two take and give whole numbers with `_ROUNDER` added.
real_root, _power_of_two, _exponent = map(
    _lanewise, (_emit_root, _emit_power_of_two, _emit_exponent)
)


@fused
def real_exp(x: Number) -> Pair:
    """exp(x) and exp(x) − 1. The first stops at 1e-130, so that no product of two is subnormal."""
    x = smaller(709.0, larger(-300.0, x))
    rounded = x * (1 / _LOG_TWO) + _ROUNDER
    n = rounded - _ROUNDER
    rest = x - n * _LOG_TWO - n * _LOG_TWO_REST
    scale = _power_of_two(rounded)
    growth = scale * rest * _polynomial(rest, _EXPM1)
    return growth + scale, growth + (scale - 1.0)


@fused
def normal_cdf(x: Number) -> Number:
    """Φ(x), with 10 digits of the nearer tail."""
    t = 5.0 / (5.0 + magnitude(x))
    tail = real_exp(-0.5 * x * x)[0] * t * _polynomial(t, _MILLS)
    return if_positive(x, 1.0 - tail, tail)


@fused
def versine_and_sine(angle: Number) -> Pair:
    """1 − cos and sin. Going by the half angle leaves no quadrants to tell apart."""
    turns = (angle * (0.5 / math.pi) + _ROUNDER) - _ROUNDER
    half = angle * 0.5 - turns * math.pi - turns * _PI_REST
    square = half * half
    sine = half * _polynomial(square, _SINE)
    twice = sine + sine
    return twice * sine, twice * _polynomial(square, _COSINE)


@fused
def exponential(x: Number, y: Number, less_one: float) -> Pair:
    """exp(z), less 1 if `less_one` is positive."""
    size, growth = real_exp(x)
    versine, sine = versine_and_sine(y)
    return if_positive(less_one, growth, size) - size * versine, size * sine


@fused
def _angle(x: Number, y: Number) -> Number:
    across, up = magnitude(x), magnitude(y)
    low, high = smaller(across, up), larger(across, up)
    steep = low - (math.sqrt(2) - 1) * high
    ratio = if_positive(steep, low - high, low) / if_positive(steep, low + high, high)
    angle = ratio * _polynomial(ratio * ratio, _ARCTAN) + if_positive(steep, math.pi / 4, 0.0)
    angle = if_positive(up - across, math.pi / 2 - angle, angle)
    angle = if_positive(x, angle, math.pi - angle)
    return if_positive(0.0 - y, 0.0 - angle, angle)


@fused
def logarithm(x: Number, y: Number, shift: float) -> Pair:
    """The principal log(`shift` + z), for a shift of 0 or 1."""
    moved = x + shift
    square = moved * moved + y * y
    rounded = _exponent(square * math.sqrt(2))
    n = rounded - _ROUNDER
    excess = (x + (shift - 1.0)) * (moved + 1.0) + y * y
    excess = if_positive(magnitude(n), square * _power_of_two(_ROUNDER - n) - 1.0, excess)
    ratio = excess / (excess + 2.0)
    size = ratio * _polynomial(ratio * ratio, _ARTANH) + n * (0.5 * _LOG_TWO)
    return size, _angle(moved, y)


@fused
def modulus(x: Number, y: Number) -> Number:
    return real_root(x * x + y * y)


@fused
def square_root(x: Number, y: Number) -> Pair:
    """The principal root."""
    major = real_root(0.5 * (modulus(x, y) + magnitude(x)))
    minor = 0.5 * y / larger(1e-300, major)
    signed = if_positive(0.0 - y, 0.0 - major, major)
    return if_positive(x, major, magnitude(minor)), if_positive(x, minor, signed)

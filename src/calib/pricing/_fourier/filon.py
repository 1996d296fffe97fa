"""Filon's rule on one panel: ∫ p(s) exp(i z s) ds over −1 < s < 1, for any real z.

p is the polynomial through the integrand's values at the Gauss-Legendre nodes. The oscillation
is integrated exactly, so the nodes need only follow the characteristic function, whatever the
strike. A small z takes a power series, and a large one ∫ Pₖ(s) exp(i z s) ds = 2 iᵏ jₖ(z).
"""

import numpy as np
from numpy.polynomial import legendre
from scipy.special import factorial

from .._native.lanes import WIDTH, Number, compiled, if_positive, magnitude
from .._native.strips import Strip, as_floats, as_lanes
from .elementary import Pair, fused, versine_and_sine
from .layout import NODES

ABSCISSAE, WEIGHTS = legendre.leggauss(NODES)

# The series holds 10 digits up to the first z. The recurrence for jₖ is stable enough from the second.
_SERIES_REACH, _BESSEL_REACH = 4.0, 2.0
_TERMS = 24
# An expansion is the real parts of its Legendre and then its series coefficients, then their
# imaginary parts. The factors iᵏ are left to the sums.
PART = NODES + _TERMS
EXPANSION = 2 * PART

_LEGENDRE = legendre.legvander(ABSCISSAE, NODES - 1) * (2 * np.arange(NODES) + 1)
_SERIES = np.vander(ABSCISSAE, _TERMS, increasing=True) / factorial(np.arange(_TERMS))
# Nodes mirror each other, so even orders need only their sums, and odd orders their differences.
TRANSFORM = (WEIGHTS[:, None] * np.hstack([_LEGENDRE, _SERIES]))[: NODES // 2]
_ODD = np.arange(WIDTH) % 2.0
TABLE = np.concatenate([TRANSFORM.ravel(), _ODD])


@compiled
def expand(table: Strip, values: Strip, expansion: Strip) -> None:
    """The expansion of a register's `values`. `table` holds `TABLE`."""
    rows, flat, out = as_lanes(table), as_floats(values), as_lanes(expansion)
    width = PART // WIDTH
    odd = rows[NODES // 2 * width]
    for part in range(2):
        f = flat + part * NODES
        a = b = c = d = e = odd * 0.0
        for j in range(NODES // 2):
            folded = (1.0 - 2.0 * odd) * f[NODES - 1 - j] + f[j]
            row = rows + j * width
            a, b, c = a + row[0] * folded, b + row[1] * folded, c + row[2] * folded
            d, e = d + row[3] * folded, e + row[4] * folded
        to = out + part * width
        to[0], to[1], to[2], to[3], to[4] = a, b, c, d, e


@fused
def _by_series(expansion: Strip, z: Number) -> Pair:
    re, im = expansion + NODES, expansion + (PART + NODES)
    square = 0.0 - z * z
    even_re = even_im = odd_re = odd_im = z * 0.0
    for half in range(_TERMS // 2):
        k = _TERMS - 2 - 2 * half
        even_re, even_im = even_re * square + re[k], even_im * square + im[k]
        odd_re, odd_im = odd_re * square + re[k + 1], odd_im * square + im[k + 1]
    return even_re - z * odd_im, even_im + z * odd_re


@fused
def _by_bessel(expansion: Strip, z: Number) -> Pair:
    re, im = expansion, expansion + PART
    versine, sine = versine_and_sine(z)
    inverse = 1.0 / z
    even = sine * inverse
    odd = (even + versine - 1.0) * inverse
    x, y = even * re[0] - odd * im[1], even * im[0] + odd * re[1]
    # These carry the sign of iᵏ.
    for half in range(1, NODES // 2):
        k = 2 * half
        even = even - (2 * k - 1.0) * inverse * odd
        odd = odd + (2 * k + 1.0) * inverse * even
        x, y = x + even * re[k] - odd * im[k + 1], y + even * im[k] + odd * re[k + 1]
    return x, y


@compiled
def add_panel(
    expansion: Strip,
    centre: float,
    radius: float,
    drift: float,
    moneyness: Strip,
    count: int,
    sums: Strip,
) -> None:
    """Add Re ∫ p(s) exp(i drift radius s − i (centre + radius s) x) ds to `sums`, for rising x."""
    for first in range(0, count, WIDTH):
        x = as_lanes(moneyness + first)[0]
        z = (drift - x) * radius
        high = (drift - moneyness[first]) * radius
        low = (drift - moneyness[first + WIDTH - 1]) * radius
        if max(high, -low) <= _SERIES_REACH:
            re, im = _by_series(expansion, z)
        else:
            re, im = _by_bessel(expansion, z)
            if max(low, -high) < _BESSEL_REACH:
                near_re, near_im = _by_series(expansion, z)
                far = magnitude(z) - _BESSEL_REACH
                re, im = if_positive(far, re, near_re), if_positive(far, im, near_im)
        versine, sine = versine_and_sine(x * centre)
        total = as_lanes(sums + first)
        total[0] = total[0] + (re - re * versine + im * sine)

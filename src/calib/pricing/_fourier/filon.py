"""Filon's rule on one panel: ∫ p(s) exp(i z s) ds over −1 < s < 1, for any real z.

p is the polynomial through the integrand's values at the Gauss-Legendre nodes. The oscillation
is integrated exactly, so the nodes need only follow the characteristic function, whatever the
strike. A small z takes a power series, and a large one ∫ Pₖ(s) exp(i z s) ds = 2 iᵏ jₖ(z).

A panel is ``(centre, radius, drift)``. Its frequencies are u = centre + radius s, its integrand is
p(s) exp(i drift radius s), and so z = (drift − x) radius for a strike at x.
"""

import numpy as np
from numpy.polynomial import legendre
from scipy.special import factorial

from .._native.compiling import compiled, fused
from .._native.elementary import Pair, versine_and_sine
from .._native.lanes import WIDTH, Number, if_positive, magnitude, total
from .._native.strips import Strip, as_floats, as_lanes
from .layout import HALF, NODES

type Panel = tuple[float, float, float]

ABSCISSAE, WEIGHTS = legendre.leggauss(NODES)

# The series holds 10 digits up to the first z, and the recurrence for jₖ from the second.
SERIES_REACH, _BESSEL_REACH = 4.0, 2.0
TERMS = 24
# An expansion is the real parts of its Legendre and then its series coefficients, then their
# imaginary parts. The factors iᵏ are left to the sums.
PART = NODES + TERMS
EXPANSION = 2 * PART

_FACTORIALS = factorial(np.arange(TERMS))
_SIGNED_INVERSES = (-1.0) ** (np.arange(TERMS) // 2) / _FACTORIALS
_LEGENDRE = legendre.legvander(ABSCISSAE, NODES - 1) * (2 * np.arange(NODES) + 1)
_SERIES = np.vander(ABSCISSAE, TERMS, increasing=True) / _FACTORIALS
_TRANSFORM = WEIGHTS[:, None] * np.hstack([_LEGENDRE, _SERIES])

# The kernel's `table` holds these, and the next lines say at which lanes.
TABLE = np.concatenate([ABSCISSAE, WEIGHTS, (-1.0) ** np.arange(WIDTH), _TRANSFORM.ravel()])
_WEIGHTS_AT, _SIGNS_AT, _TRANSFORM_AT = HALF, 2 * HALF, 2 * HALF + 1
_ROW = PART // WIDTH


@compiled
def expand(table: Strip, values: Strip, expansion: Strip) -> None:
    """The expansion of a register's `values`."""
    for part in range(2):
        f = as_floats(values) + part * NODES
        a = b = c = d = e = table[0] * 0.0
        for j in range(NODES // 2):
            # Nodes mirror each other: even orders take their sums, and odd their differences.
            folded = table[_SIGNS_AT] * f[NODES - 1 - j] + f[j]
            row = table + (_TRANSFORM_AT + j * _ROW)
            a, b, c = a + row[0] * folded, b + row[1] * folded, c + row[2] * folded
            d, e = d + row[3] * folded, e + row[4] * folded
        out = as_lanes(expansion) + part * _ROW
        out[0], out[1], out[2], out[3], out[4] = a, b, c, d, e


@fused
def _first_bessels(z: Number) -> tuple[Number, Number, Number]:
    versine, sine = versine_and_sine(z)
    inverse = 1.0 / z
    even = sine * inverse
    return even, (even + versine - 1.0) * inverse, inverse


@fused
def _next_bessels(k: int, even: Number, odd: Number, inverse: Number) -> Pair:
    """jₖ and jₖ₊₁ from the two before them. All carry the sign of iᵏ."""
    even = even - (2 * k - 1.0) * inverse * odd
    return even, odd + (2 * k + 1.0) * inverse * even


@fused
def _by_bessel(expansion: Strip, z: Number) -> Pair:
    re, im = expansion, expansion + PART
    even, odd, inverse = _first_bessels(z)
    x, y = even * re[0] - odd * im[1], even * im[0] + odd * re[1]
    for half in range(1, NODES // 2):
        k = 2 * half
        even, odd = _next_bessels(k, even, odd, inverse)
        x, y = x + even * re[k] - odd * im[k + 1], y + even * im[k] + odd * re[k + 1]
    return x, y


@fused
def _even_and_odd(coefficients: Strip, square: Number, z: Number) -> Pair:
    even = odd = z * 0.0
    for half in range(TERMS // 2):
        k = TERMS - 2 - 2 * half
        even, odd = even * square + coefficients[k], odd * square + coefficients[k + 1]
    return even, odd * z


@fused
def _by_series(expansion: Strip, z: Number) -> Pair:
    even_re, odd_re = _even_and_odd(expansion + NODES, 0.0 - z * z, z)
    even_im, odd_im = _even_and_odd(expansion + (PART + NODES), 0.0 - z * z, z)
    return even_re - odd_im, even_im + odd_re


@fused
def _forms(panel: Panel, x: Strip) -> tuple[bool, bool]:
    """Whether a lane of rising strikes needs the series, and whether the Bessel functions."""
    _, radius, drift = panel
    high, low = (drift - x[0]) * radius, (drift - x[WIDTH - 1]) * radius
    any_far = max(high, -low) > SERIES_REACH
    return not any_far or max(low, -high) < _BESSEL_REACH, any_far


@compiled
def add_panel(
    expansion: Strip, panel: Panel, moneyness: Strip, start: int, stop: int, sums: Strip
) -> None:
    """Add the real part of the panel's integral against exp(−i u x) to each strike's sum."""
    centre, radius, drift = panel
    for first in range(start, stop, WIDTH):
        x = as_lanes(moneyness + first)[0]
        re = im = z = (drift - x) * radius
        any_near, any_far = _forms(panel, moneyness + first)
        if any_far:
            re, im = _by_bessel(expansion, z)
        if any_near:
            near_re, near_im = _by_series(expansion, z)
            far = magnitude(z) * any_far - _BESSEL_REACH
            re, im = if_positive(far, re, near_re), if_positive(far, im, near_im)
        versine, sine = versine_and_sine(x * centre)
        out = as_lanes(sums + first)
        out[0] = out[0] + (re - re * versine + im * sine)


@fused
def _gather(dual: Strip, k: int, even: Number, odd: Number, re: Number, im: Number) -> None:
    dual[k], dual[PART + k] = dual[k] + even * re, dual[PART + k] + even * im
    dual[k + 1], dual[PART + k + 1] = dual[k + 1] + odd * im, dual[PART + k + 1] - odd * re


@compiled
def pull_back(
    table: Strip, panel: Panel, moneyness: Strip, count: int, seeds: Strip, dual: Strip, out: Strip
) -> None:
    """The transpose of `expand` and `add_panel`: from the sums' `seeds` to the register `out`.

    `dual` has room for `EXPANSION` lanes.
    """
    centre, radius, drift = panel
    for k in range(EXPANSION):
        dual[k] = 0.0
    for first in range(0, count, WIDTH):
        x, seed = as_lanes(moneyness + first)[0], as_lanes(seeds + first)[0]
        z = (drift - x) * radius
        any_near, any_far = _forms(panel, moneyness + first)
        far = magnitude(z) * any_far - _BESSEL_REACH
        versine, sine = versine_and_sine(x * centre)
        re, im = seed - seed * versine, seed * sine
        if any_far:
            even, odd, inverse = _first_bessels(if_positive(far, z, _BESSEL_REACH))
            even, odd = if_positive(far, even, 0.0), if_positive(far, odd, 0.0)
            for half in range(NODES // 2):
                _gather(dual, 2 * half, even, odd, re, im)
                even, odd = _next_bessels(2 * half + 2, even, odd, inverse)
        if any_near:
            even, square = if_positive(far, 0.0, 1.0), 0.0 - z * z
            for half in range(TERMS // 2):
                _gather(dual, NODES + 2 * half, even, even * z, re, im)
                even = even * square
    flat = as_floats(dual)
    for k in range(EXPANSION):
        flat[k] = total(dual[k])
    for j in range(2 * NODES):
        row, part = table + (_TRANSFORM_AT + j % NODES * _ROW), dual + j // NODES * _ROW
        products = row[0] * part[0]
        for i in range(1, _ROW):
            products = products + row[i] * part[i]
        as_floats(out)[j] = total(products)


@compiled
def add_moments(table: Strip, values: Strip, u: Strip, moments: Strip) -> None:
    """Add a panel without drift to a power series in x, good while |u x| < `SERIES_REACH`.

    All the slow panels share one such series, so a strike near the money takes them at once.
    """
    weights = table + _WEIGHTS_AT
    a, b = weights[0] * values[0], weights[1] * values[1]
    c, d = weights[0] * values[HALF] * u[0], weights[1] * values[HALF + 1] * u[1]
    left, right = u[0] * u[0], u[1] * u[1]
    for half in range(TERMS // 2):
        k = 2 * half
        moments[k] += total(a + b) * _SIGNED_INVERSES[k]
        moments[k + 1] += total(c + d) * _SIGNED_INVERSES[k + 1]
        a, b, c, d = a * left, b * right, c * left, d * right


@compiled
def add_series(moments: Strip, moneyness: Strip, start: int, stop: int, sums: Strip) -> None:
    """Add the series of `add_moments` to each strike's sum."""
    for first in range(start, stop, WIDTH):
        x, out = as_lanes(moneyness + first)[0], as_lanes(sums + first)
        even, odd = _even_and_odd(moments, x * x, x)
        out[0] = out[0] + even + odd

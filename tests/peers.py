"""Independent implementations that tests and benchmarks compare against."""

import numpy as np
from scipy.linalg import solve_banded

GAUSS_POINTS, GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(8)


def paper_lookback(sigma, rate=0.03, dividend_yield=0.01, width=1.6, steps=150, nodes=100):
    """The paper's scheme in vectorised NumPy, with κ integrated by quadrature. T = 1.

    `sigma` holds each step's volatility, from expiry backwards.
    """
    h, dt = width / nodes, 1 / steps
    x = h * np.arange(nodes + 1)
    g = np.expm1(x)
    s, weights = (GAUSS_POINTS + 1) / 2, GAUSS_WEIGHTS / 2
    shapes = np.array([np.ones_like(s), (1 - s) ** 2, s * (1 - s), s**2]) * weights * h
    levels = np.empty((steps + 1, nodes + 1))
    levels[:] = g
    active = np.zeros(nodes, dtype=bool)
    for m in range(steps):
        gamma = sigma[m] ** 2 / 2
        slope = (dividend_yield - rate - gamma) / gamma
        whole, left, cross, right = np.outer(
            shapes @ np.exp(slope * h * s), np.exp(slope * x[:-1])
        )
        mass = left.copy()
        mass[1:] += right[:-1]
        stiffness = whole.copy()
        stiffness[1:] += whole[:-1]
        off = (1 + dividend_yield * dt) * cross - gamma * dt * whole / h**2
        diagonal = (1 + dividend_yield * dt) * mass + gamma * dt * stiffness / h**2
        rhs = mass * levels[m, :-1] + cross * levels[m, 1:]
        rhs[1:] += cross[:-1] * levels[m, :-2]
        rhs[-1] -= off[-1] * g[-1]
        while True:
            bands = np.zeros((3, nodes))
            bands[0, 1:] = np.where(active[:-1], 0, off[:-1])
            bands[1] = np.where(active, 1, diagonal)
            bands[2, :-1] = np.where(active[1:], 0, off[:-1])
            u = solve_banded((1, 1), bands, np.where(active, g[:-1], rhs), check_finite=False)
            multiplier = diagonal * u - rhs
            multiplier[:-1] += off[:-1] * u[1:]
            multiplier[1:] += off[:-1] * u[:-1]
            updated = multiplier / diagonal + (g[:-1] - u) > 0
            if np.array_equal(updated, active):
                break
            active = updated
        levels[m + 1, :-1] = u
    return levels[:, :-1]

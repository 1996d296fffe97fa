"""From scores to portfolios that follow every constraint: a softmax with bounds and a cut-off."""

import numpy as np
from numba import njit

from calib.pricing import Flags, Floats, Ints

from ._constraints import ROUNDING, Limits

# Shares stay positive and their ratios finite, so that they rank the assets however sharp they are.
_LOWEST_SCORE = -600.0
_DUST = 1e-7


def softmax_within(limits: Limits, scores: Floats) -> tuple[Floats, Floats]:
    """Weights for each row of `scores`, and the part of each weight that moves with its score.

    Every asset gets its lower bound, and the rest of the budget is shared in proportion to
    exp(score), up to the upper bounds. Under rules on holdings, the largest positions are kept and
    the budget is shared again among them.
    """
    shares = np.empty(scores.shape)
    _exponentiate(scores.reshape(-1, scores.shape[-1]), shares.reshape(-1))
    return share_within(limits, shares)


def share_within(limits: Limits, shares: Floats) -> tuple[Floats, Floats]:
    """`softmax_within`, given positive shares in place of their logarithms."""
    rows = np.ascontiguousarray(shares).reshape(-1, shares.shape[-1])
    weights, moving = np.empty_like(rows), np.empty_like(rows)
    _fill_rows(rows, limits.lower, limits.upper, limits.budget, weights, moving)
    if not limits.convex:
        rules = limits.fewest, limits.most, limits.smallest, limits.budget
        _keep_largest(rows, *limits.slots, limits.some_slots, *rules, weights, moving)
    return weights.reshape(shares.shape), moving.reshape(shares.shape)


def without_dust(limits: Limits, weights: Floats) -> Floats:
    """Rows of `weights`, with what a softmax leaves on unwanted assets given to one holding."""
    dust = (weights > 0) & (weights < _DUST) & (limits.lower <= 0) & (limits.smallest == 0)
    swept, rows = np.where(dust, 0, weights), np.arange(len(weights))
    taker = np.where(swept != 0, limits.upper - swept, -1).argmax(axis=1)
    swept[rows, taker] += (weights * dust).sum(axis=1)
    topped = np.minimum(swept, limits.upper)
    return np.where((swept - topped).sum(axis=1, keepdims=True) < ROUNDING, topped, weights)


@njit(cache=True, nogil=True, fastmath=True)
def _exponentiate(scores: Floats, shares: Floats) -> None:
    """exp(score − the row's highest), as a short series squared ten times: that vectorises."""
    rows, count = scores.shape
    for row in range(rows):
        highest = scores[row, 0]
        for i in range(count):
            highest = max(highest, scores[row, i])
        for i in range(count):
            shares[row * count + i] = scores[row, i] - highest
    for i in range(len(shares)):
        small, value = max(shares[i], _LOWEST_SCORE) / 1024, 1.0
        for term in range(7, 0, -1):
            value = 1 + value * small / term
        for _ in range(10):
            value *= value
        shares[i] = value


@njit(cache=True, nogil=True, error_model="numpy", inline="always")
def _fill(
    shares: Floats, low: Floats, high: Floats, budget: float, weights: Floats, moving: Floats
) -> None:
    count, spare = len(shares), budget
    for i in range(count):
        spare -= low[i]
        moving[i] = shares[i]
    rate, settled = 0.0, False
    while not settled:
        total = 0.0
        for i in range(count):
            total += moving[i]
        rate, settled = max(spare, 0.0) / total if total > 0 else 0.0, True
        for i in range(count):
            if rate * moving[i] > high[i] - low[i]:
                spare -= high[i] - low[i]
                moving[i], settled = 0.0, False
    for i in range(count):
        weights[i] = min(low[i] + rate * moving[i], high[i]) if moving[i] > 0 else high[i]
        moving[i] *= rate


@njit(cache=True, nogil=True)
def _fill_rows(
    shares: Floats, low: Floats, high: Floats, budget: float, weights: Floats, moving: Floats
) -> None:
    for row in range(len(shares)):
        _fill(shares[row], low, high, budget, weights[row], moving[row])


@njit(cache=True, nogil=True)
def _keep_largest(
    shares: Floats,
    asset: Ints,
    low: Floats,
    high: Floats,
    forced: Flags,
    fallback: Ints,
    fewest: int,
    most: int,
    smallest: float,
    budget: float,
    weights: Floats,
    moving: Floats,
) -> None:
    ranked, sizes = np.empty(most + 1, np.int64), np.empty(most + 1)
    work = np.empty((5, most))
    for row in range(len(shares)):
        found = 0
        for slot in range(len(asset)):
            weight = weights[row, asset[slot]]
            if (low[slot] > 0 and weight < 0) or (high[slot] < 0 and weight >= 0):
                continue
            size, place = np.inf if forced[slot] else abs(weight), found
            while place > 0 and sizes[place - 1] < size:
                ranked[place], sizes[place] = ranked[place - 1], sizes[place - 1]
                place -= 1
            ranked[place], sizes[place] = slot, size
            found = min(found + 1, most)
        while found > fewest and sizes[found - 1] < smallest / 2:
            found -= 1
        chosen, floor, ceiling = ranked[:found], 0.0, 0.0
        for slot in chosen:
            floor, ceiling = floor + low[slot], ceiling + high[slot]
        if found < fewest or floor > budget + ROUNDING or ceiling < budget - ROUNDING:
            chosen, found = fallback, len(fallback)
        for i, slot in enumerate(chosen):
            work[0, i], work[1, i], work[2, i] = shares[row, asset[slot]], low[slot], high[slot]
        _fill(work[0][:found], work[1], work[2], budget, work[3], work[4])
        for i in range(shares.shape[1]):
            weights[row, i] = moving[row, i] = 0.0
        for i, slot in enumerate(chosen):
            weights[row, asset[slot]], moving[row, asset[slot]] = work[3, i], work[4, i]

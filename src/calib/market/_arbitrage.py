"""Quotes that could be traded against their neighbours in strike for a sure profit."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from calib.pricing import Flags, Floats, Ints

# Neighbours at these distances, so that a run of stale quotes cannot vouch for itself.
_LAGS = (1, 2, 4)
_ROUNDS = 50


def arbitrages(
    series: Ints, strike: Floats, bid: Floats, ask: Floats, volatility: Floats, slope: Floats
) -> Flags:
    """Flag the few quotes whose removal leaves no vertical or butterfly spread at a profit.

    Quotes are sorted by `series` (one maturity and type) and then strike. `slope` is the steepest
    that prices can move with the strike: negative for calls, positive for puts.
    """
    flagged = np.zeros(len(series), dtype=bool)
    rows = np.arange(len(series))
    for turn in range(_ROUNDS):
        votes = _votes(series[rows], strike[rows], bid[rows], ask[rows], slope[rows])
        if not votes.any():
            break
        suspect = np.isin(series[rows], series[rows[votes > 0]])
        rows, votes = rows[suspect], votes[suspect]
        # Between equals, blame the quote whose volatility stands out from those around it.
        around = _windows(volatility[rows], series[rows], 3)
        oddness = np.abs(volatility[rows] - np.nanmedian(around, axis=1))
        blame = votes + oddness / (1 + oddness)
        worst = blame >= np.nanmax(_windows(blame, series[rows], 2 * max(_LAGS)), axis=1)
        guilty = (votes > 0) & (worst | (turn == _ROUNDS - 1))
        flagged[rows[guilty]] = True
        rows = rows[~guilty]
    return flagged


def _windows(values: Floats, series: Ints, reach: int) -> Floats:
    """Each value with its neighbours in the same series; NaN for those in another."""
    near = sliding_window_view(np.pad(series, reach, constant_values=-1), 2 * reach + 1)
    around = sliding_window_view(np.pad(values, reach), 2 * reach + 1)
    return np.where(near == series[:, None], around, np.nan)


def _votes(series: Ints, strike: Floats, bid: Floats, ask: Floats, slope: Floats) -> Floats:
    """In how many profitable spreads each quote takes part."""
    votes = np.zeros(len(series))
    bid = bid - 1e-9 * strike
    for lag in _LAGS:
        low, high = slice(None, -lag), slice(lag, None)
        reach = slope[low] * (strike[high] - strike[low])
        broken = (series[low] == series[high]) & (
            (bid[high] - ask[low] > np.maximum(reach, 0))
            | (ask[high] - bid[low] < np.minimum(reach, 0))
        )
        votes[low] += broken
        votes[high] += broken

        low, middle, high = slice(None, -2 * lag), slice(lag, -lag), slice(2 * lag, None)
        below, above = strike[middle] - strike[low], strike[high] - strike[middle]
        broken = (series[low] == series[high]) & (
            bid[middle] * (below + above) > ask[low] * above + ask[high] * below
        )
        for leg in (low, middle, high):
            votes[leg] += broken
    return votes

"""The exercise boundary of one listed option, read from the solver's tape."""

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import require

from .._contracts import Contracts
from .._grids import free_boundary
from .._market import Market
from .._native.tables import ROOT
from .._surface import HasSurface
from .._types import Floats
from . import layout
from .operator import ListedOptions


def exercise_boundary(
    contract: Contracts, market: Market, weights: ArrayLike, volatility: HasSurface
) -> tuple[Floats, Floats]:
    """Calendar times, and the spot beyond which one American option is best exercised.

    It is NaN at times when exercise does not pay at any spot that can plausibly be reached.
    """
    require(len(contract) == 1 and contract.is_american[0], "Give one American contract.")
    operator = ListedOptions(contract, market, volatility, around=weights)
    tape = operator.solve(np.ravel(weights)).tape

    def table(offset: int, dtype: np.dtype, count: int) -> np.ndarray:
        return np.frombuffer(operator.data, dtype, count, 8 * offset)

    plan = table(operator.data[ROOT], layout.PLAN, 1)[0]
    block = table(plan["blocks"], layout.BLOCK, plan["n_blocks"])[-1]
    n, steps = block["n"], table(block["steps"], layout.STEP, block["n_steps"])[1:]
    times = np.maximum(contract.maturity[0] - np.cumsum(steps["length"]), 0.0)
    if not tape[plan["n_blocks"] - 1]:
        return times, np.full(len(times), np.nan)
    levels = tape[block["tape"] :][: (len(steps) + 2) * 2 * (n + 1)].reshape(-1, 2, n + 1)
    shifts = operator.market.paid_fractions()[steps["paid"], None]
    nodes = table(block["nodes"], np.dtype(float), n)
    spots = market.spot * market.growth(times)[:, None] * (nodes - shifts)
    payoffs = contract.sign * (spots - contract.strike) * steps["discount"][:, None] / market.spot
    gaps = np.where(payoffs > 0, levels[2:, 0, :n] - payoffs, 1.0)
    # The last nodes feel the grid's end, where the option is taken to be a forward.
    return times, free_boundary(spots[:, :-4], gaps[:, :-4])

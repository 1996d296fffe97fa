"""A chain of listed options as an operator."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import require, unknown_name

from .._contracts import Contracts
from .._market import Market
from .._operator import Operator, digest
from .._sizing import Sizing
from .._surface import HasSurface
from .._types import Floats
from .kernel import KERNEL
from .planner import Planner


class ListedOptions(Operator):
    """Calls and puts, American and European, under σ(S, t), with curves and cash dividends.

    One solve of Dupire's equation gives every European price, and the primal-dual active set
    method adds each early-exercise premium. Both are second order, extrapolated from two grids,
    and checked against QuantLib.

    The parameters are the volatility's weights, then whatever `infer` names, in the order spot,
    borrow, dividends.

    Parameters
    ----------
    contracts, market
        What is priced, and the underlying.
    volatility
        A `Surface`, or a declared model that has one.
    infer
        Any of ``"spot"``; ``"borrow"``, continuous rates on top of the market's yield; and
        ``"dividends"``, the amounts of those paid by the last expiry.
    borrow_breaks
        Times at which the borrow rate changes. There is one more rate than there are breaks.
    around
        Typical weights, to size the grids by. Left out, they suit volatilities from 5% to 150%.
    resolution
        Multiplies the numbers of nodes and of steps.
    """

    market: Market

    def __init__(
        self,
        contracts: Contracts,
        market: Market,
        volatility: HasSurface,
        *,
        infer: Sequence[str] = (),
        borrow_breaks: Sequence[float] = (),
        around: ArrayLike | None = None,
        resolution: float = 1.0,
    ) -> None:
        self._settings: dict[str, Any] = {
            "infer": infer,
            "borrow_breaks": borrow_breaks,
            "around": around,
            "resolution": resolution,
        }
        horizon = float(contracts.maturity.max())
        market = replace(market, dividends=market.dividends.until(horizon))
        require(market.forward(horizon) > 0, "The dividends add up to more than the spot.")
        require(np.diff([0, *borrow_breaks]) > 0, "Borrow breaks must be positive and rise.")
        self.contracts, self.market, self.surface = contracts, market, volatility.surface
        self._given = {
            "spot": [market.spot],
            "borrow": [0.0] * (len(borrow_breaks) + 1),
            "dividends": list(market.dividends.amounts),
        }
        for name in set(infer) - set(self._given):
            raise unknown_name("A chain cannot infer", name, self._given)
        self.infer = tuple(name for name in self._given if name in infer)
        is_free = [name in infer for name, values in self._given.items() for _ in values]

        sizing = Sizing(self.surface, around, horizon, resolution)
        free = np.flatnonzero(is_free).tolist()
        planner = Planner(contracts, market, self.surface, sizing, borrow_breaks, free)
        european = None
        scales = self.surface.moneyness is None and not market.dividends
        if sizing.weights is not None and contracts.is_american.any() and not scales:
            european = Operator(KERNEL, planner.pack(None, premia=False))(
                self.parameters(sizing.weights)
            )
        super().__init__(KERNEL, planner.pack(european))
        self._short_tape = planner.short_tape()

    @property
    def identity(self) -> dict[str, str]:
        form = self.surface.samples(self.contracts.maturity.max())
        return {
            "contracts": digest(*vars(self.contracts).values()),
            "model": digest(form, self.infer, self._settings["borrow_breaks"]),
        }

    def on(self, market: Market) -> "ListedOptions":
        return ListedOptions(self.contracts, market, self.surface, **self._settings)

    def parameters(self, weights: ArrayLike) -> Floats:
        """The parameter vector with these `weights`, and all else as the market has it."""
        return np.concatenate([np.ravel(weights), *(self._given[name] for name in self.infer)])

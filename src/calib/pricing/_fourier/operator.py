"""European options under a characteristic function, as an operator and as one-off prices."""

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import InputError, unknown_name

from .._contracts import Contracts
from .._market import Market, check_positive, check_rate
from .._operator import Operator, Solution, SolveError
from .._types import Floats
from .carr_madan import fft_grids
from .kernel import FFT_KERNEL, KERNEL
from .planner import ACCURACY, Planner
from .process import Process

# Each method, and why it fails inside the domain.
METHODS = {
    "auto": "Its characteristic function oscillates without end, or is no distribution's.",
    "carr-madan": "The FFT's grid does not suit it: size it with `around`, or use method='auto'.",
}


class FourierOptions(Operator):
    """European calls and puts under a `Process`, whose parameters are the operator's.

    Prices are within 1e-6 × spot, and parameters at which they would not be are a failed solve.
    They are checked against published values, QuantLib and adaptive quadrature.

    Parameters
    ----------
    contracts, market
        What is priced, and the underlying. Only its forwards and discount factors matter.
    process
        The model.
    around
        Typical parameters. The quadrature is a little faster near them and as accurate anywhere.
        The FFT is sized by them.
    resolution
        Above 1 it takes more nodes, and below 1 fewer. Errors go as its inverse fourth power.
    method
        ``"auto"``, Filon quadrature of Lewis's integral; or ``"carr-madan"``, their FFT.
    """

    def __init__(
        self,
        contracts: Contracts,
        market: Market,
        process: Process,
        *,
        around: ArrayLike | None = None,
        resolution: float = 1.0,
        method: str = "auto",
    ) -> None:
        if method not in METHODS:
            raise unknown_name("There is no Fourier method", method, METHODS)
        self.contracts, self.market, self.process = contracts, market, process
        self.method = method
        check_positive("resolution", resolution)
        planner = _planner(contracts, market)
        typical = None if around is None else _vector(process, around, contracts)
        if method == "carr-madan":
            lowest = planner.moneyness[planner.first]
            planner.fft = fft_grids(process, planner.maturity, lowest, typical, resolution)
        elif typical is not None:
            planner.fit_panels(process, typical, resolution)
        kernel = FFT_KERNEL if method == "carr-madan" else KERNEL
        super().__init__(kernel, planner.pack(process, resolution))

    def values(self, parameters: ArrayLike) -> Floats:
        """Prices, of shape ``(n_outputs,)``. Raises `SolveError` if there are none."""
        return self.solve(parameters).prices

    def solve(self, parameters: ArrayLike) -> Solution:
        """Prices, and what is needed to differentiate them. A failure says what caused it."""
        try:
            return super().solve(parameters)
        except SolveError:
            try:
                _vector(self.process, parameters, self.contracts)
            except InputError as cause:
                raise SolveError(str(cause)) from None
            raise _inaccurate(self.process, parameters, self.method) from None


def _inaccurate(
    process: Process, vector: ArrayLike, method: str, position: int | None = None
) -> SolveError:
    pairs = zip(process.parameters, np.ravel(vector), strict=True)
    return SolveError(
        f"The {process.name} model cannot be priced to {ACCURACY:g} of the spot at "
        f"{', '.join(f'{name} {value:g}' for name, value in pairs)}. {METHODS[method]}",
        position,
    )


def _planner(contracts: Contracts, market: Market) -> Planner:
    maturity = contracts.maturity
    return Planner(contracts, market.spot, market.forward(maturity), market.discount(maturity))


def _vector(process: Process, parameters: ArrayLike, contracts: Contracts) -> Floats:
    vector = np.asarray(parameters, dtype=float).ravel()
    process.check(vector, contracts.maturity.max())
    return vector


def _prices(planner: Planner, process: Process, vectors: Floats) -> Floats:
    prices, costs = planner.solve(process, vectors)
    if (costs == 0).any():
        failed = np.argmax(costs == 0)
        position = int(np.argmax(planner.strike == planner.first[failed]))
        raise _inaccurate(process, np.atleast_2d(vectors)[planner.vector[failed]], "auto", position)
    return prices


def fourier_price(
    contracts: Contracts, market: Market, process: Process, parameters: ArrayLike
) -> Floats:
    """Prices of European contracts at one parameter vector, to 1e-6 × spot."""
    return _prices(_planner(contracts, market), process, _vector(process, parameters, contracts))


def fourier_prices(
    contracts: Contracts,
    spot: ArrayLike,
    rate: ArrayLike,
    dividend_yield: ArrayLike,
    process: Process,
    parameter_rows: ArrayLike,
) -> Floats:
    """Prices of European contracts that each have their own market and parameters.

    `spot`, `rate` and `dividend_yield` are numbers or columns, and `parameter_rows` has shape
    ``(len(contracts), len(process.parameters))``. An error's `position` is the row at fault.
    """
    maturity, rows = contracts.maturity, np.atleast_2d(np.asarray(parameter_rows, dtype=float))
    spot, rate, dividend_yield = (np.asarray(x, dtype=float) for x in (spot, rate, dividend_yield))
    if not {spot.size, rate.size, dividend_yield.size, len(rows)} <= {1, len(maturity)}:
        raise InputError(f"Give one market and parameter row, or {len(maturity):,} of each.")
    check_positive("spot", spot)
    check_rate("rate", rate)
    check_rate("dividend yield", dividend_yield)
    # The kernel tests the domain of every row far sooner than `check`, which words the refusal.
    process.check(rows[:1], maturity[:1])
    vectors, vector = np.unique(rows, axis=0, return_inverse=True)
    forward = spot * np.exp((rate - dividend_yield) * maturity)
    planner = Planner(contracts, spot, forward, np.exp(-rate * maturity), vector)
    try:
        return _prices(planner, process, vectors)
    except SolveError:
        process.check(rows, maturity)
        raise

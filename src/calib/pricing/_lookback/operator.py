"""The American lookback put as an operator on the weights of σ(t)."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import InputError, require, unknown_name

from .._basis import Basis
from .._contracts import LookbackContracts
from .._grids import (
    LEAST_DEVIATION,
    RICHARDSON,
    countdown,
    free_boundary,
    implicitness,
    interpolation,
    second_difference,
    stretched,
)
from .._market import Curve, Market, check_positive, forward_rates, rate_changes
from .._native.lanes import WIDTH
from .._native.pdas import NO_OBSTACLE
from .._native.tables import Tables
from .._operator import Operator, digest
from .._sizing import Sizing
from .._surface import HasSurface
from .._types import Floats
from .kernel import BLOCK, KERNEL, PAPER_KERNEL, PLAN, READING, STEP, WORK_ROWS

_SPACING = 0.04
_STEPS = 40
_MAX_GRID_POINTS = 50_000_000


@dataclass(frozen=True)
class LookbackGrid:
    """Asks an operator for the whole matrix of u = V/S over time and x = ln(J/S).

    Parameters
    ----------
    maturity
        Years to expiry.
    scheme
        ``"second-order"``: Crank-Nicolson on a grid that is dense near x = 0 and near expiry.
        ``"paper"``: the weighted linear elements and backward Euler of Tao, Zhu, Qian and Xu
        (2024) on an even grid, which is first order in time.
    width, steps, nodes
        The largest x, and the numbers of time steps and of nodes. Left out, they follow the
        volatility, or are the paper's 1.6, 150 and 100 under its scheme.
    """

    maturity: float = 1.0
    scheme: Literal["second-order", "paper"] = "second-order"
    width: float | None = None
    steps: int | None = None
    nodes: int | None = None

    def __post_init__(self) -> None:
        check_positive("maturity", self.maturity)
        if self.scheme not in ("second-order", "paper"):
            raise unknown_name("There is no scheme", self.scheme, ["second-order", "paper"])
        if self.width is not None:
            check_positive("grid's width", self.width)
        for name, count in (("steps", self.steps), ("nodes", self.nodes)):
            require(count is None or count >= 4, f"A grid needs at least 4 {name}.")
        require(
            (self.steps or 150) * (self.nodes or 100) <= _MAX_GRID_POINTS,
            f"A grid is limited to {_MAX_GRID_POINTS:,} points.",
        )


class AmericanLookbackPut(Operator):
    """Floating-strike lookback puts under σ(t) = Σ wᵢ aᵢ(t). The parameters are the weights w.

    Each time step is solved by the primal-dual active set method. Prices of contracts are
    extrapolated from two second-order grids, and are checked against binomial trees.

    Parameters
    ----------
    priced
        `LookbackContracts`, for one price each, or a `LookbackGrid`, for the flattened matrix.
    volatility
        A `TermStructure`, or a `Surface` without moneyness.
    rate, dividend_yield
        Continuous decimals, flat or as a `Curve`. The paper's scheme takes flat ones only.
    around
        Typical weights, to size the grid by. Left out, it suits volatilities from 5% to 150%.
    resolution
        Multiplies the numbers of nodes and of steps that are chosen automatically.

    Attributes
    ----------
    times, nodes
        For a grid: the calendar time of each row, from expiry back to 0, and x of each column.
    """

    times: Floats
    nodes: Floats

    def __init__(
        self,
        priced: LookbackContracts | LookbackGrid,
        volatility: HasSurface,
        rate: float | Curve,
        dividend_yield: float | Curve = 0.0,
        *,
        around: ArrayLike | None = None,
        resolution: float = 1.0,
    ) -> None:
        surface = volatility.surface
        if surface.moneyness is not None:
            raise InputError("Lookback puts take a volatility in time only. Use term-structure.")
        self.priced, self.surface, self.market = priced, surface, Market(1, rate, dividend_yield)
        self._settings: dict[str, Any] = {"around": around, "resolution": resolution}
        horizon = float(np.max(priced.maturity))
        sizing = Sizing(surface, around, horizon, resolution)
        planner = _Planner(surface.basis, sizing, self.market, horizon)
        if isinstance(priced, LookbackGrid):
            self.times, nodes = planner.add_matrix(priced)
            self.nodes = nodes[:-1]
        else:
            planner.add_contracts(priced)
        super().__init__(PAPER_KERNEL if planner.elements else KERNEL, planner.pack())

    @property
    def identity(self) -> dict[str, str]:
        model = digest(self.surface.samples(float(np.max(self.priced.maturity))))
        if isinstance(self.priced, LookbackGrid):
            return {"grid": digest(self.priced.scheme, self.times, self.nodes), "model": model}
        return {"contracts": digest(*vars(self.priced).values()), "model": model}

    def on(self, market: Market) -> "AmericanLookbackPut":
        require(market.spot == 1, "Lookback contracts carry their own spots, which cannot vary.")
        curves = market.rate, market.dividend_yield
        return AmericanLookbackPut(self.priced, self.surface, *curves, **self._settings)

    def matrix(self, weights: ArrayLike) -> Floats:
        """u = V/S, with a row for each of `times` and a column for each of `nodes`."""
        if not isinstance(self.priced, LookbackGrid):
            raise InputError("This operator prices contracts. For a matrix, pass a LookbackGrid.")
        return self.values(weights).reshape(len(self.times), len(self.nodes))

    def boundary(self, weights: ArrayLike) -> Floats:
        """For each of `times`, the least J/S at which exercise is optimal; NaN if there is none."""
        return free_boundary(np.exp(self.nodes), self.matrix(weights) - np.expm1(self.nodes))


class _Planner:
    """Lays out the kernel's tables."""

    def __init__(self, basis: Basis, sizing: Sizing, market: Market, horizon: float) -> None:
        self.basis, self.sizing, self.curves = basis, sizing, (market.rate, market.dividend_yield)
        self.changes = rate_changes(market, horizon)
        self.jumps = dict.fromkeys(self.changes, False) | sizing.jumps
        self.tables = Tables()
        self.blocks: list[dict[str, Any]] = []
        self.elements, self.floors, self.n_outputs = 0.0, 0, 0

    def add_matrix(self, grid: LookbackGrid) -> tuple[Floats, Floats]:
        if grid.scheme == "paper":
            require(not self.changes, "The paper's scheme takes constant rates, not a curve.")
            nodes = np.linspace(0.0, grid.width or 1.6, (grid.nodes or 100) + 1)
            times = np.linspace(grid.maturity, 0.0, (grid.steps or 150) + 1)
            self.elements = nodes[1]
        else:
            # With no second grid to extrapolate from, the one grid is split finer.
            nodes = self._nodes(grid.maturity, grid.width, split=3)
            if grid.width or grid.nodes:
                along = np.linspace(0, 1, (grid.nodes or len(nodes) - 1) + 1)
                scale = self._scale(grid.maturity)
                nodes = scale * np.sinh(along * np.arcsinh((grid.width or nodes[-1]) / scale))
            steps = grid.steps or 3 * _STEPS * self.sizing.resolution
            times = countdown(0.0, grid.maturity, steps, self.jumps, 1)
        self._add_block(times, nodes, True, 0, 0, bounded=grid.width is None and not self.elements)
        self.n_outputs = len(times) * (len(nodes) - 1)
        return times, nodes

    def add_contracts(self, contracts: LookbackContracts) -> None:
        self.n_outputs = len(contracts)
        self.tables.claim_tape(self.n_outputs)
        payoff = contracts.running_max - contracts.spot
        self.floors = self.tables.floats(np.where(contracts.is_american, payoff, 0.0))
        ratios = contracts.running_max / contracts.spot
        kinds = np.where(contracts.is_american, 1, -1) * contracts.maturity
        for kind in np.unique(kinds):
            rows, maturity = np.flatnonzero(kinds == kind), abs(kind)
            steps = _STEPS * self.sizing.resolution
            for split, share in RICHARDSON:
                nodes = self._nodes(maturity, np.log(ratios[rows].max()), split)
                indices, weights = interpolation(np.exp(nodes[:-1]), ratios[rows])
                readings = self.tables.records(
                    READING,
                    output=rows[:, None],
                    node=indices,
                    weight=share * weights * contracts.spot[rows, None],
                )
                times = countdown(0.0, maturity, steps, self.jumps, split)
                self._add_block(times, nodes, kind > 0, readings, indices.size, bounded=True)

    def _carry(self, maturity: float) -> tuple[float, float]:
        rate, dividend_yield = (float(c.integral(maturity)) / maturity for c in self.curves)
        return rate, dividend_yield

    def _scale(self, maturity: float) -> float:
        """The width of the layer at x = 0: a standard deviation, or less under a strong drift."""
        deviation = self.sizing.deviation(maturity)
        rate, dividend_yield = self._carry(maturity)
        drift = max(rate - dividend_yield, 0.0) * maturity
        return max(min(0.5 * deviation**2 / (deviation + drift), 1.0), LEAST_DEVIATION)

    def _nodes(self, maturity: float, farthest: float | None, split: int) -> Floats:
        stops = [0.0, *(time for time in self.changes if time < maturity), maturity]
        drifts = self.curves[0].integral(stops) - self.curves[1].integral(stops)
        reach = self.sizing.reach(maturity) + np.ptp(drifts)
        spacing = _SPACING / self.sizing.resolution
        return stretched(self._scale(maturity), 0.0, reach + 1.2 * (farthest or 0), spacing, split)

    def _add_block(
        self,
        times: Floats,
        nodes: Floats,
        american: bool,
        readings: int,
        n_readings: int,
        bounded: bool,
    ) -> None:
        maturity, tables = times[0], self.tables
        rate, dividend_yield = self._carry(maturity)
        payoff, n_steps = np.expm1(nodes), len(times) - 1
        obstacle = payoff if american else np.full_like(nodes, NO_OBSTACLE)
        # Far from the maximum there is no new one: the put is a forward sale, at the best time.
        cash, share = (
            np.exp(curve.integral(times[1:]) - curve.integral(maturity)) for curve in self.curves
        )
        sale = np.exp(nodes[-1]) * cash - share
        far_value = np.maximum(np.maximum.accumulate(sale), payoff[-1]) if american else sale
        least_gamma = 0.5 * self.sizing.deviation(maturity) ** 2 / maturity
        ends = [*(time for time in self.changes if time < maturity), maturity]
        transports = []
        for rates in zip(*(forward_rates(curve, ends) for curve in self.curves), strict=True):
            diffusion, transport = _generator(np.exp(nodes), rates[0], rates[1], least_gamma)
            transports.append(tables.floats(transport))
        steps = tables.records(
            STEP,
            transport=np.take(transports, np.searchsorted(ends, 0.5 * (times[1:] + times[:-1]))),
            length=-np.diff(times),
            implicitness=implicitness(n_steps),
            far_value=payoff[-1] if self.elements else far_value,
        )
        self.blocks.append(
            {
                "n": len(nodes) - 1,
                "n_steps": n_steps,
                "steps": steps,
                "basis": tables.floats(self.basis.averages(times)),
                "payoff": tables.floats(payoff),
                "obstacle": tables.floats(obstacle),
                "diffusion": tables.floats(diffusion),
                "readings": readings,
                "n_readings": n_readings,
                # A batch keeps two levels in every lane.
                "tape": tables.claim_tape(max(len(times), 2 * WIDTH) * len(nodes)),
                "rate": rate,
                "dividend_yield": dividend_yield,
                "max_variance": self.sizing.max_variance(maturity) if bounded else np.inf,
            }
        )

    def pack(self) -> Any:
        root = self.tables.records(
            PLAN,
            blocks=self.tables.rows(BLOCK, self.blocks),
            n_blocks=len(self.blocks),
            floors=self.floors,
            elements=self.elements,
        )
        stride = max(block["n"] for block in self.blocks) + 1
        work = WIDTH * (WORK_ROWS * stride + self.basis.size)
        return self.tables.pack(root, self.basis.size, self.n_outputs, work)


def _generator(
    ratios: Floats, rate: float, dividend_yield: float, gamma: float
) -> tuple[Floats, Floats]:
    """Three bands each of y² ∂_yy and of −(r − q) y ∂_y − q, on nodes in y = J/S.

    Differences in y are exact on the payoff. Where drift outweighs the diffusion `gamma`, just
    enough diffusion is added to keep the scheme monotone.
    """
    gaps = np.diff(ratios)
    before, after = second_difference(ratios)
    after[0] = 2 / gaps[0] ** 2  # u_y = 0 at y = 1, by reflection
    diffusion = np.array([before, -before - after, after]) * ratios**2

    drift = (dividend_yield - rate) * ratios[1:-1]
    down, up = np.zeros_like(ratios), np.zeros_like(ratios)
    down[1:-1] = -0.5 * drift * gaps[1:] * before[1:-1]
    up[1:-1] = 0.5 * drift * gaps[:-1] * after[1:-1]
    needed = np.zeros_like(ratios)
    needed[1:-1] = 0.5 * np.maximum(drift * gaps[1:], -drift * gaps[:-1]) / ratios[1:-1] ** 2
    transport = np.array([down, -down - up - dividend_yield, up])
    return diffusion, transport + np.maximum(needed - gamma, 0.0) * diffusion

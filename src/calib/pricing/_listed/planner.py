"""Chooses a chain's grids and lanes, and lays them out for the kernel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._contracts import Contracts
from .._grids import (
    RICHARDSON,
    forward_times,
    implicitness,
    interpolation,
    second_difference,
    stretched,
)
from .._market import Market
from .._native.lanes import WIDTH
from .._native.pdas import NO_OBSTACLE
from .._native.tables import Tables, whole_lanes
from .._sizing import Sizing
from .._surface import Surface
from .._types import Floats, Ints
from . import layout
from .kernel import N_DUPIRE, shared_work
from .march import FLOAT_ROWS, WORK_ROWS
from .schedule import Schedule, backward_schedule

_DUPIRE_SPACING, _DUPIRE_DENSITY = 0.09, 14.0
# Out of the money, and where the exercise boundary may be near: its error does not extrapolate.
_PREMIUM_SPACINGS = 0.07, 0.037
_PREMIUM_STEPS = 20.0
# One lane serves the strikes within this many standard deviations, if prices scale with strike.
_CLUSTER_WIDTH = 6.0
# Gaps between the strikes that get a lane: in asinh(z) out of the money, and in z in the money,
# where the exercise boundary bends the premium.
_ANCHOR_GAPS = 0.25, 0.04


@dataclass(frozen=True)
class _Lanes:
    """Strikes to solve for, and each contract's premium as a sum over lanes at a point X."""

    strikes: Floats
    rows: Ints
    lanes: Ints
    weights: Floats
    points: Floats


class Planner:
    """Packs `contracts` for the kernel. `free` lists which of spot, borrow and dividends vary."""

    def __init__(
        self,
        contracts: Contracts,
        market: Market,
        surface: Surface,
        sizing: Sizing,
        borrow_breaks: Sequence[float],
        free: Sequence[int],
    ) -> None:
        self.order = np.lexsort((contracts.strike, contracts.maturity))
        self.contracts = contracts[self.order]
        self.market, self.surface, self.sizing, self.free = market, surface, sizing, free
        self.borrow_edges = np.array([0.0, *borrow_breaks, np.inf])
        self.expiries, self.firsts = np.unique(self.contracts.maturity, return_index=True)
        self.tables = Tables()
        self.blocks: list[dict[str, Any]] = []

    def pack(self, european: Floats | None, premia: bool = True) -> Ints:
        """The kernel's data. `european` prices shape the premium between the strikes solved for."""
        self.tables, self.blocks = Tables(), []
        for split, _ in RICHARDSON:
            self._add_dupire(split)
        for maturity, is_call, rows in self._american_groups() if premia else ():
            for lanes in self._choose_lanes(maturity, is_call, rows, european):
                for split, share in RICHARDSON:
                    self._add_premia(maturity, is_call, lanes, split, share)
        return self._finish()

    def short_tape(self) -> int:
        """The tape for prices alone, on which all premium blocks share two levels."""
        if not (premia := self.blocks[N_DUPIRE:]):
            return self.tables.tape_size
        return premia[0]["tape"] + 2 * max(block["level"] for block in premia)

    def _american_groups(self) -> Iterator[tuple[float, bool, Ints]]:
        contracts = self.contracts
        for maturity, rows in zip(
            self.expiries, np.split(np.arange(len(contracts)), self.firsts[1:]), strict=True
        ):
            for is_call in (False, True):
                chosen = rows[contracts.is_american[rows] & (contracts.is_call[rows] == is_call)]
                if len(chosen):
                    yield maturity, is_call, chosen

    def _moneyness(self, strikes: Floats, maturity: Floats | float) -> Floats:
        """ln X at which each strike is at the money at expiry."""
        market = self.market
        base = market.spot * market.growth(maturity)
        return np.log(1.0 + (strikes - market.forward(maturity)) / base)

    def _add_dupire(self, split: int) -> None:
        sizing, last = self.sizing, self.expiries[-1]
        places = 1.3 * self._moneyness(self.contracts.strike, self.contracts.maturity)
        low, high = min(-sizing.reach(last), places.min()), max(sizing.reach(last), places.max())
        scale = min(sizing.deviation(self.expiries[0]), 0.5)
        log_nodes = stretched(scale, low, high, _DUPIRE_SPACING / sizing.resolution, split)
        events = [*self.surface.basis.jumps, *self.market.dividends.times]
        stops = np.union1d(self.expiries, [time for time in events if 0 < time < last])
        density = _DUPIRE_DENSITY * sizing.resolution
        times = forward_times(stops, self.expiries[0], density, split)
        during = np.searchsorted(self.market.dividends.times, np.append(0, times[:-1]), "right")
        thetas = np.append(1.0, implicitness(len(times) - 1))
        self._add_block(
            Schedule(times, thetas, during),
            log_nodes,
            # The "payoff" is a put's value at time 0 as a function of strike, (X − 1)⁺.
            log_scale=0.0,
            discount=1.0,
            loadings=np.zeros((len(times), len(self.borrow_edges))),
            strikes=np.ones(1),
            n_american=0,
            sign=1.0,
            stops=self.tables.indices(np.searchsorted(times, self.expiries) + 1),
        )

    def _choose_lanes(
        self, maturity: float, is_call: bool, rows: Ints, european: Floats | None
    ) -> Iterator[_Lanes]:
        spot, deviation = self.market.spot, self.sizing.deviation(maturity)
        strikes = self.contracts.strike[rows] / spot
        logs = np.log(strikes)
        if self.surface.moneyness is None and not self.market.dividends.until(maturity):
            # V(S, K) = (K / C) · V(S · C / K, C), so one lane at a central strike C serves many.
            clusters = ((logs - logs[0]) / (_CLUSTER_WIDTH * deviation)).astype(int)
            for own in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(clusters)) + 1):
                centre = np.exp(np.clip(0.0, logs[own[0]], logs[own[-1]]))
                ratios = strikes[own, None] / centre
                lanes = np.zeros((len(own), 1), dtype=int)
                yield _Lanes(np.array([centre]), rows[own], lanes, ratios, 1 / ratios[:, 0])
            return

        outward, inward = (gap / self.sizing.resolution for gap in _ANCHOR_GAPS)
        inside = (-logs if is_call else logs) / deviation
        # Gaps shrink from half a deviation out of the money on, where the boundary starts to tell.
        ticks = np.arcsinh(inside) / outward + np.maximum(inside + 0.25, 0.0) / inward
        anchors = _thin(-ticks if is_call else ticks, european is not None)
        lanes, weights = interpolation(logs[anchors], logs)
        if european is not None:
            # The premium falls off as steeply as the price does; their ratio is smooth.
            shape = european[self.order][rows] / spot + 1e-4 * deviation
            weights *= shape[:, None] / shape[anchors][lanes]
        yield _Lanes(strikes[anchors], rows, lanes, weights, np.ones(len(rows)))

    def _add_premia(
        self, maturity: float, is_call: bool, lanes: _Lanes, split: int, share: float
    ) -> None:
        market, sizing = self.market, self.sizing
        deviation, reach = sizing.deviation(maturity), sizing.reach(maturity)
        drift = abs(float(np.log(market.growth(maturity))))
        steps = _PREMIUM_STEPS * sizing.resolution * max(1.0, np.sqrt(drift))
        schedule = backward_schedule(
            maturity, market.dividends.times, is_call, steps, sizing.jumps, split
        )
        log_points = np.log(lanes.points)
        inside = np.log(self.contracts.strike[lanes.rows] / market.spot) * (-1 if is_call else 1)
        spacing = _PREMIUM_SPACINGS[bool(inside.max() + drift > 0.5 * deviation)]
        spacing *= min(1.0, np.sqrt(0.25 / deviation))
        log_nodes = stretched(
            min(deviation, 0.7),
            min(log_points.min(), 0.0) - reach,
            max(log_points.max(), 0.0) + reach,
            spacing / sizing.resolution,
            split,
        )
        n, count = len(log_nodes), len(lanes.strikes)
        if np.all(log_points == 0.0):
            nodes, near = np.argmin(np.abs(log_nodes)).reshape(1, 1), np.ones((1, 1))
        else:
            nodes, near = interpolation(np.exp(log_nodes), lanes.points)
        if not is_call:
            log_nodes, nodes = log_nodes[::-1], n - 1 - nodes

        # American lanes come first, then their twins.
        lane = lanes.lanes[:, :, None, None] + np.array([0, count])
        width = 1 if count == 1 else WIDTH
        entry = (lane // width * (n + 1) + nodes[:, None, :, None]) * width + lane % width
        weight = lanes.weights[:, :, None, None] * near[:, None, :, None] * [share, -share]
        used = weight != 0.0
        contract = np.broadcast_to(lanes.rows[:, None, None, None], used.shape)
        self._add_block(
            schedule,
            log_nodes,
            log_scale=-market.dividend_yield.integral(schedule.times),
            discount=market.discount(schedule.times),
            loadings=self._loadings(schedule.times),
            strikes=np.resize(lanes.strikes, 2 if count == 1 else whole_lanes(2 * count)),
            n_american=count,
            sign=1.0 if is_call else -1.0,
            readings=self.tables.records(
                layout.READING, contract=contract[used], entry=entry[used], weight=weight[used]
            ),
            n_readings=int(used.sum()),
        )

    def _loadings(self, times: Floats) -> Floats:
        """How the log of the forward to each time moves with ln(spot) and each borrow rate."""
        starts, ends = self.borrow_edges[:-1], self.borrow_edges[1:]
        spent = np.clip(times[:, None], starts, ends) - starts
        return np.column_stack([np.ones(len(times)), -spent])

    def _add_block(
        self,
        schedule: Schedule,
        log_nodes: Floats,
        *,
        log_scale: Floats | float,
        discount: Floats | float,
        loadings: Floats,
        strikes: Floats,
        n_american: int,
        **fields: float,
    ) -> None:
        tables, moneyness, edges = self.tables, self.surface.moneyness, schedule.edges
        nodes, middles = np.exp(log_nodes), 0.5 * (edges[1:] + edges[:-1])
        steps = tables.records(
            layout.STEP,
            length=schedule.lengths,
            implicitness=schedule.implicitness,
            paid=schedule.paid,
            log_scale=log_scale,
            discount=discount,
        )
        places = moneyness.position(log_nodes, middles[:, None]) if moneyness else ()
        width = WIDTH if len(strikes) % WIDTH == 0 else 1
        penalties = np.where(np.arange(len(strikes)) < n_american, 0.0, NO_OBSTACLE)
        self.blocks.append(
            {"stops": 0, "readings": 0, "n_readings": 0}
            | fields
            | {
                "n": len(nodes),
                "nodes": tables.floats(nodes),
                "stencil": tables.floats(second_difference(nodes)),
                "centre": np.argmin(np.abs(log_nodes)),
                "n_steps": len(middles),
                "steps": steps,
                "basis": tables.floats(self.surface.basis.averages(edges)),
                "loadings": tables.floats(loadings),
                "places": tables.floats(places),
                "width": width,
                "n_groups": len(strikes) // width,
                "n_american": -(-n_american // width),
                "strikes": tables.floats(strikes),
                "penalties": tables.floats(penalties),
                "max_variance": self.sizing.max_variance(edges.max()),
                "least_strike": strikes.min(),
                "greatest_strike": strikes.max(),
                "level": len(strikes) * (len(nodes) + 1),
            }
        )

    def _finish(self) -> Ints:
        tables, market, contracts, blocks = self.tables, self.market, self.contracts, self.blocks
        n, (n_time, n_across) = len(contracts), self.surface.shape
        tables.claim_tape(len(blocks) + n * N_DUPIRE * layout.SPAN)
        sensitivities = tables.claim_tape(n * layout.SENSITIVITY.itemsize // 8)
        for block in blocks:
            block["tape"] = tables.claim_tape((block["n_steps"] + 1) * block["level"])
        dividends = np.array(market.dividends.times)
        n_carry, stride = len(self.borrow_edges), max(block["n"] for block in blocks) + 1
        n_market = n_carry + len(dividends)
        row_work = whole_lanes(
            shared_work(self.surface.size + n_market + 1, n_market, n)
            + FLOAT_ROWS * stride
            + 5 * n_across
            + max(block["n_groups"] for block in blocks)
        )
        root = tables.records(
            layout.PLAN,
            n_time=n_time,
            n_across=n_across,
            n_weights=self.surface.size,
            n_carry=n_carry,
            n_dividends=len(dividends),
            defaults=tables.floats(
                [market.spot, *[0.0] * (n_carry - 1), *market.dividends.amounts]
            ),
            free=tables.indices(self.free),
            dividends=tables.floats(np.log(market.growth(dividends))),
            dividend_loadings=tables.floats(self._loadings(dividends)),
            expiries=tables.records(
                layout.EXPIRY,
                first=self.firsts,
                stop=np.append(self.firsts[1:], n),
                paid=np.searchsorted(dividends, self.expiries, "right"),
                log_scale=-market.dividend_yield.integral(self.expiries),
                discount=market.discount(self.expiries),
            ),
            n_expiries=len(self.expiries),
            expiry_loadings=tables.floats(self._loadings(self.expiries)),
            contracts=tables.records(
                layout.CONTRACT,
                output=self.order,
                american=contracts.is_american,
                sign=contracts.sign,
                strike=contracts.strike / market.spot,
            ),
            blocks=tables.rows(layout.BLOCK, blocks),
            n_blocks=len(blocks),
            sensitivities=sensitivities,
            row_work=row_work,
            spot=market.spot,
        )
        work = row_work + WIDTH * (WORK_ROWS * stride + max(block["level"] for block in blocks))
        return tables.pack(root, self.surface.size + len(self.free), n, work)


def _thin(ticks: Floats, allowed: bool) -> Ints:
    """Positions among rising `ticks` that are at most one tick apart where they can be."""
    distinct = np.flatnonzero(np.diff(ticks, prepend=-np.inf) > 0)
    if not allowed:
        return distinct
    ticks = ticks[distinct]
    # A group of lanes costs the same however full it is, so the gap shrinks to fill the last.
    wanted = whole_lanes(2 * (int(np.ceil(ticks[-1] - ticks[0])) + 1)) // 2
    if wanted >= len(ticks):
        return distinct
    targets = np.linspace(ticks[0], ticks[-1], wanted)
    return distinct[
        np.unique(np.rint(np.interp(targets, ticks, np.arange(len(ticks)))).astype(int))
    ]

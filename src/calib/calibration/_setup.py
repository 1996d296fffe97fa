"""A declared problem as a PyMC model, on grids that are fine enough for its noise."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from calib.bayes import QUOTE, Noise, Scales, data
from calib.pricing import AmericanLookbackPut, Floats, Operator, StandIn
from calib.runtime import progress
from calib.sampling import Mode, Target, find_modes

from ._book import Book, Data, PriceMatrix
from ._carry import Carry
from ._models import Model

RESOLUTIONS = (0.35, 0.5, 0.7, 1.0, 1.4, 2.0, 2.8, 4.0)
MAX_GRID_SHIFT = 0.25
"""A grid is fine enough if doubling it moves no parameter by more than this many deviations."""


@dataclass(frozen=True, eq=False)
class Setup:
    """Everything that defines one PyMC model.

    Attributes
    ----------
    around, resolution
        What the frozen grids are sized by.
    start
        Unconstrained values from which the search for the mode begins.
    stand_ins
        Surrogates that take the operators' places in the model.
    sibling
        A setup that differs only in its grids and start, whose PyMC model this one shares.
    """

    model: Model
    carry: Carry
    noise: Noise
    data: Data
    scales: Scales
    around: Floats
    resolution: float
    start: Mapping[str, Floats]
    stand_ins: tuple[StandIn, ...] = ()
    sibling: "Setup | None" = None

    @cached_property
    def operators(self) -> list[Operator]:
        return self.data.operators(self.model, self.carry, self.around, self.resolution)

    @property
    def premia(self) -> Floats | float:
        """The early-exercise premia that the operators leave out."""
        adds = self.model.european_only and isinstance(self.data, Book)
        return self.data.quoted_premia if adds else 0.0  # type: ignore[union-attr]

    def build(self) -> Any:
        """A new PyMC model."""
        import pymc as pm
        import pytensor.tensor as pt

        with pm.Model(coords={QUOTE: np.arange(len(self.data))}, model=None) as model:
            own, carry = self.model.declare(), self.carry.declare(self.data)
            prices = [
                used(own if isinstance(exact, AmericanLookbackPut) else own + carry)
                for exact, used in zip(
                    self.operators, self.stand_ins or self.operators, strict=True
                )
            ]
            joined = pt.concatenate(prices) if len(prices) > 1 else prices[0]
            joined = joined + data(self.premia) if np.any(self.premia) else joined
            self.noise.observe(joined, self.data.quoted, self.scales)
        return model

    @cached_property
    def target(self) -> Target:
        if self.sibling is None or self.stand_ins:
            return Target(self.build()).starting_from(self.start)
        target = self.sibling.target.with_operators(self.sibling.in_graph_order(self.operators))
        return target.starting_from(self.start)

    def with_grids(self, around: Floats, resolution: float) -> "Setup":
        sibling = self.sibling or self
        return replace(self, around=around, resolution=resolution, stand_ins=(), sibling=sibling)

    def in_graph_order(self, operators: list[Operator]) -> list[Operator]:
        """Stand-ins for `self.operators`, in the order in which the target holds them."""
        by_kernel = {own.kernel: new for own, new in zip(self.operators, operators, strict=True)}
        return [by_kernel[found.kernel] for found in self.target.operators]

    def at_mode(self, cores: int | None = None) -> tuple["Setup", Mode]:
        """This setup, starting from its mode, and that mode."""
        mode = find_modes(self.target, np.random.default_rng(0), cores=cores)[0]
        start = {name: mode.point[where] for name, where in self.target.slices.items()}
        return replace(self, start=start, sibling=self.sibling or self), mode

    def grid_shift(self, points: Floats, mode: Mode) -> float:
        """By how many deviations a grid twice as fine would move the worst parameter."""
        if isinstance(self.data, PriceMatrix):
            return 0.0
        target, finer = self.target, self.with_grids(self.around, 2 * self.resolution).target
        pulls = [finer.logp_and_gradient(x)[1] - target.logp_and_gradient(x)[1] for x in points]
        steps = np.mean(pulls, axis=0) @ mode.root @ mode.root.T
        return float(np.max(np.abs(steps) / mode.deviations))


def sized(setup: Setup) -> tuple[Setup, Mode]:
    """`setup` on the coarsest grids that are fine enough at its mode."""
    with progress("Compiling"):
        setup.target.compile()
    with progress("Finding the mode"):
        found, mode = setup.at_mode()
    if setup.noise.learns:
        with progress("Learning the discrepancy"):
            (solution,), (slopes,) = setup.target.price_slopes(mode.point, mode.deviations)
            prices, quoted = solution.prices + setup.premia, setup.data.quoted
            noise = setup.noise.improved(prices, slopes, quoted, setup.scales)
            setup = replace(found, noise=noise, sibling=None)
            found, mode = setup.at_mode()
    with progress("Sizing the grid"):
        around = _typical_parameters(setup, mode)
        for resolution in RESOLUTIONS:
            found = found.with_grids(around, resolution)
            if found.grid_shift(mode.point[None], mode) <= 0.8 * MAX_GRID_SHIFT:
                break
    return found, mode


def _typical_parameters(setup: Setup, mode: Mode) -> Floats:
    """The model's parameters at the mode, scaled up if the posterior reaches far above them."""
    z = np.random.default_rng(0).standard_normal((100, len(mode.point)))
    points = np.vstack([mode.point, mode.point + z @ mode.root.T])
    rows = np.array([setup.target.parameters(x)[0][: len(setup.around)] for x in points])
    sizes = np.linalg.norm(rows, axis=1)
    return rows[0] * np.clip(sizes.max() / (2 * sizes[0]), 1.0, 4.0)

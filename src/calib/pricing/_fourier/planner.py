"""Packs contracts and a process into the kernel's tables."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import require

from .._contracts import Contracts
from .._native.kernel import FORWARD
from .._native.lanes import WIDTH
from .._native.tables import TAPE_SIZE, Tables, whole_lanes
from .._operator import Operator
from .._types import Floats, Ints
from .filon import TABLE
from .kernel import KERNEL
from .layout import NODES, PLAN, QUOTE, REGISTER, SLICE, STEP
from .process import Process
from .quadrature import scratch_size

ACCURACY = 1e-6
"""What prices are held to at resolution 1, as a share of the spot."""

# For one panel's estimated error and for the tail, as a share of the spot.
_TOLERANCE = 1e-8
_LEAST_TOLERANCE = 1e-14
# The FFT is compared with the quadrature, whose own error takes the rest.
_FFT_SHARE = 0.9

# The edges, growths and slowings that are tried, and the room they leave for a sampler to move.
_PANELS = np.array(
    [
        (edge, *spacing)
        for edge in (1.0, 1.3, 1.7)
        for spacing in [(4.0, 1.0), (5.0, 1.0), (6.0, 0.92), (7.0, 0.85), (8.0, 0.75), (10.0, 0.85)]
    ]
)
_MARGIN = 1.1


class Solved(NamedTuple):
    """Prices, and each slice's cost: 0 if it failed, and NaN if it was not reached."""

    prices: Floats
    costs: Floats


class Planner:
    """Contracts in slices, each of one maturity and one of several parameter vectors.

    Attributes
    ----------
    strike
        Each contract's place among the strikes, which rise within a slice and fill whole lanes.
    first, count, maturity, vector
        For each slice: where its strikes start, how many there are, and what they share.
    load, panels, fft
        For each slice: the strikes that its cost counts; its edge, growth and slowing; and the size
        and damping of its FFT, if it has one. These may be set before packing.
    """

    def __init__(
        self,
        contracts: Contracts,
        spot: ArrayLike,
        forward: Floats,
        discount: Floats,
        vector: Ints | int = 0,
    ) -> None:
        require(
            ~contracts.is_american,
            "A characteristic function prices European options only, and "
            f"{contracts.is_american.sum():,} of these are American.",
        )
        require(forward > 0, "The dividends add up to more than the spot.")
        self.contracts, self.forward, self.discount = contracts, forward, discount
        self.spot = np.asarray(spot, dtype=float)
        self.scale = discount * np.sqrt(forward * contracts.strike) / np.pi

        keys = np.array(
            np.broadcast_arrays(np.log(contracts.strike / forward), contracts.maturity, vector)
        )
        order = np.lexsort(keys)
        keys = keys[:, order]
        changes = np.diff(keys, prepend=np.nan) != 0
        opens = np.flatnonzero(changes[1:].any(axis=0))
        self.maturity, self.vector = keys[1, opens], keys[2, opens].astype(int)
        self.weight = np.maximum.reduceat((self.scale / self.spot)[order], opens)
        self.carry = np.maximum.reduceat((discount * forward / self.spot)[order], opens)

        # A call and a put at one strike share their integral.
        is_new = changes.any(axis=0)
        distinct = np.cumsum(is_new) - 1
        counts = np.diff(distinct[opens], append=distinct[-1] + 1)
        self.count = -(-counts // WIDTH) * WIDTH
        self.first = np.cumsum(self.count) - self.count
        shift = np.repeat(self.first - distinct[opens], np.diff(opens, append=len(order)))
        self.strike = np.empty_like(order)
        self.strike[order] = distinct + shift
        source = np.zeros(self.count.sum(), dtype=int)
        source[distinct + shift] = np.arange(len(order))
        self.moneyness = keys[0, np.maximum.accumulate(source)]
        self.load = self.count
        self.panels: Floats = np.array([1.0, 4.0, 1.0])
        self.fft = np.zeros_like(self.count), np.zeros_like(self.maturity)

    def pack(self, process: Process, resolution: float = 1.0) -> Ints:
        """The kernel's data."""
        tables, contracts, formula = Tables(), self.contracts, process.formula
        n_inputs, n_strikes = len(process.parameters), len(self.moneyness)
        looseness = resolution**-4.0
        slack = ACCURACY * max(looseness, 1.0)
        table = tables.floats(TABLE)
        edge, growth, slowing = self.panels.T
        moneyness = tables.floats(self.moneyness)
        slices = tables.records(
            SLICE,
            first=self.first,
            count=self.count,
            theta=self.vector * n_inputs,
            is_longest=np.diff(self.vector, append=-1) != 0,
            fft_size=self.fft[0],
            damping=self.fft[1],
            fft_slack=_FFT_SHARE * slack * np.pi / self.carry,
            load=self.load,
            edge=edge,
            growth=growth,
            slowing=slowing,
            maturity=self.maturity,
            tolerance=np.maximum(_TOLERANCE * looseness / self.weight, _LEAST_TOLERANCE),
        )
        payoff = np.maximum(contracts.sign * (self.forward - contracts.strike), 0.0)
        quotes = tables.records(
            QUOTE,
            strike=self.strike,
            intrinsic=self.discount * payoff,
            cap=self.discount * np.minimum(self.forward, contracts.strike),
            scale=self.scale,
            slack=slack * self.spot,
        )
        codes, operands, values = zip(*formula.steps, strict=True)
        left, right = (np.array([(*pair, 0, 0)[:2] for pair in operands]).T + 1) * REGISTER
        steps = tables.records(
            STEP,
            code=codes,
            left=left,
            right=right,
            real=np.real(values),
            imaginary=np.imag(values),
        )
        scratch = 2 * NODES * (len(codes) + 1)
        sums = scratch + whole_lanes(scratch_size(n_inputs))
        gradient = sums + n_inputs * n_strikes
        grid = gradient + n_inputs
        root = tables.records(
            PLAN,
            slices=slices,
            n_slices=len(self.first),
            quotes=quotes,
            moneyness=moneyness,
            n_strikes=n_strikes,
            steps=steps,
            ends=tables.indices([0, *formula.ends]),
            outputs=tables.indices(np.add(formula.outputs, 1) * REGISTER),
            n_inputs=n_inputs,
            bounds=tables.floats(process.bounds),
            table=table,
            sums=sums,
            scratch=scratch,
            gradient=gradient,
            grid=grid,
        )
        tables.claim_tape(len(contracts) + len(self.first))
        work_size = grid + 2 * self.fft[0].max()
        return tables.pack(root, n_inputs * (self.vector[-1] + 1), len(contracts), work_size)

    def solve(self, process: Process, vectors: Floats, resolution: float = 1.0) -> Solved:
        """Price once, at the rows of `vectors`."""
        operator = Operator(KERNEL, self.pack(process, resolution))
        prices, tape = np.empty(operator.n_outputs), np.full(operator.data[TAPE_SIZE], np.nan)
        operator._run(FORWARD, np.ascontiguousarray(vectors), None, prices, tape, 0)
        return Solved(prices, tape[len(prices) :][: len(self.first)])

    def fit_panels(self, process: Process, around: Floats, resolution: float) -> None:
        """Give each slice the panels that cost least at `around`. Accuracy does not rest on it."""
        ends = np.array([self.first, self.first + self.count - 1])
        x, maturity, choice = (
            np.ravel(column)
            for column in np.broadcast_arrays(
                self.moneyness[ends], self.maturity, np.arange(len(_PANELS))[:, None, None]
            )
        )
        ones = np.ones_like(x)
        trial = Planner(Contracts(True, np.exp(x), maturity, False), 1.0, ones, ones, choice)
        trial.panels, trial.load = _PANELS[trial.vector], np.tile(self.count, len(_PANELS))
        costs = trial.solve(process, np.tile(around, len(_PANELS)), resolution * _MARGIN).costs
        if (costs > 0).all():
            self.panels = _PANELS[costs.reshape(len(_PANELS), -1).argmin(axis=0)]

"""Packs contracts and a process into the kernel's tables."""

import numpy as np
from numpy.typing import ArrayLike

from calib.runtime import require

from .._contracts import Contracts
from .._market import check_positive
from .._native.lanes import WIDTH
from .._native.tables import Tables, whole_lanes
from .._types import Floats, Ints
from . import quadrature
from .layout import NODES, PLAN, QUOTE, REGISTER, SLICE, STEP
from .process import Process

ACCURACY = 1e-6
"""What prices are held to at resolution 1, as a share of the spot."""

# For one panel's estimated error and for the tail, as a share of the spot.
_TOLERANCE = 1e-8
_LEAST_TOLERANCE = 1e-14


class Planner:
    """Contracts in slices, each of one maturity and one of several parameter vectors.

    Attributes
    ----------
    strike
        Each contract's place among the strikes, which rise within a slice and fill whole lanes.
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

    def pack(self, process: Process, resolution: float = 1.0, fft_size: ArrayLike = 0) -> Ints:
        """The kernel's data. A slice with an `fft_size` is priced by Carr and Madan's method."""
        check_positive("resolution", resolution)
        tables, contracts, formula = Tables(), self.contracts, process.formula
        n_inputs, n_strikes = len(process.parameters), len(self.moneyness)
        looseness = resolution**-4.0
        constants = tables.floats(quadrature.CONSTANTS)
        moneyness = tables.floats(self.moneyness)
        slices = tables.records(
            SLICE,
            first=self.first,
            count=self.count,
            theta=self.vector * n_inputs,
            is_longest=np.diff(self.vector, append=-1) != 0,
            fft_size=fft_size,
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
            slack=ACCURACY * max(looseness, 1.0) * self.spot,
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
        sums = scratch + whole_lanes(quadrature.SCRATCH)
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
            constants=constants,
            sums=sums,
            scratch=scratch,
        )
        tables.claim_tape(len(contracts) + 1)
        work_size = sums + n_inputs * (n_strikes + len(contracts))
        return tables.pack(root, n_inputs * (self.vector[-1] + 1), len(contracts), work_size)

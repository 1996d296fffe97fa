"""A trained surrogate: what it was trained for, its file, and its use as an operator."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from safetensors.numpy import save

from calib.pricing import (
    Curve,
    Design,
    Dividends,
    Flags,
    Floats,
    Market,
    Operator,
    StandIn,
    Training,
)
from calib.runtime import InputError, load_tensors, whole_file

from ._evaluation.kernel import KERNEL
from ._network import Inputs, Network
from ._solves import MARKET_INPUTS, moved

FORMAT = 1
FILE_NAME = "surrogate.safetensors"
_KEY = "bayescalib_surrogate"


@dataclass(frozen=True, eq=False, repr=False)
class Surrogate:
    """A network, and the contracts, model and market that it was trained for.

    Attributes
    ----------
    identity
        Digests of the contracts or grid, and of the model's form.
    market, ranges
        The market of the training, and the half-widths within which its inputs may move.
    training
        Its cost and its test error.
    """

    inputs: Inputs
    network: Network
    identity: Mapping[str, str]
    market: Market | None
    ranges: Mapping[str, float]
    training: Training

    def __repr__(self) -> str:
        return f"<Surrogate for {len(self.network.mean):,} prices: {self.training}>"

    def stand_in_for(self, exact: Operator, scales: ArrayLike = 1.0) -> "NetworkOperator":
        """An operator to use in place of `exact`, against which samplers correct it."""
        for name in self.identity.keys() | exact.identity.keys():
            if self.identity.get(name) != exact.identity.get(name):
                other = "other contracts" if name == "contracts" else f"another {name}"
                raise InputError(f"The surrogate was trained for {other}. Train a new one.")
        return NetworkOperator(self, self._shifts_to(exact.market), exact, scales)

    def stand_in(
        self,
        exact: Operator,
        design: Design,
        region: str,
        scales: Floats,
        rng: np.random.Generator,
        cores: int | None,
    ) -> StandIn:
        stand_in = self.stand_in_for(exact, scales)
        # It was paid for before this fit.
        stand_in.training = replace(self.training, region=f"{self.training.region}, earlier")
        return stand_in

    def _shifts_to(self, market: Market | None) -> Floats:
        """The market inputs that turn the training's market into this one."""
        if self.market is None or market is None:
            return np.zeros(len(self.ranges))
        shifts = {
            "spot": market.spot / self.market.spot - 1,
            "rate": market.rate.rates[0] - self.market.rate.rates[0],
            "dividend_yield": market.dividend_yield.rates[0] - self.market.dividend_yield.rates[0],
        }
        for name in MARKET_INPUTS:
            if abs(shifts[name]) > self.ranges.get(name, 0.0) + 1e-9:
                allowed = f"up to {self.ranges[name]:g}" if name in self.ranges else "none"
                raise InputError(
                    f"The surrogate was trained for another {name.replace('_', ' ')}: it differs "
                    f"by {shifts[name]:.4g}, and the training allowed {allowed}. Train a new one, "
                    "with a wider `market` if it is to serve many days."
                )
        if not _same(moved(self.market, shifts), market):
            raise InputError("The surrogate was trained for other curves or dividends.")
        return np.array([shifts[name] for name in self.ranges])

    def save(self, path: str | Path) -> None:
        """Write a safetensors file."""
        arrays = vars(self.inputs) | vars(self.network)
        facts = {
            "format": FORMAT,
            "tanh": arrays.pop("tanh"),
            "identity": self.identity,
            "market": self.market and asdict(self.market),
            "ranges": self.ranges,
            "training": asdict(self.training),
        }
        arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        with whole_file(path) as scratch:
            scratch.write_bytes(save(arrays, {_KEY: json.dumps(facts)}))


def _same(a: Market, b: Market) -> bool:
    times = np.union1d(
        [*a.rate.times, *b.rate.times], [*a.dividend_yield.times, *b.dividend_yield.times]
    )
    first, second = (
        np.concatenate([m.discount(times), m.growth(times), m.dividends.times, m.dividends.amounts])
        for m in (a, b)
    )
    return len(a.dividends) == len(b.dividends) and np.allclose(first, second, rtol=1e-8, atol=0)


def load(path: str | Path) -> Surrogate:
    """Open a saved surrogate: a file, or a result folder that holds one."""
    path = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise InputError(f"There is no surrogate at {path}.")
    return load_tensors(path, "surrogate", FORMAT, _restored)


def _restored(facts: dict, arrays: dict[str, Floats]) -> Surrogate:
    arrays = {name: array.astype(float) for name, array in arrays.items()}
    # The kernel trusts these shapes.
    (n_inputs, n), (depth, width) = arrays["whitening"].shape, arrays["biases"].shape
    shapes = dict.fromkeys(["logged", "centre", "scale"], (n_inputs,)) | {
        "spreads": (n,),
        "limits": (n,),
        "weights": (n + (depth - 1) * width, width),
        "basis": (width + n, arrays["mean"].size),
    }
    for name, shape in shapes.items():
        if arrays[name].shape != shape or depth < 1 or len(facts["ranges"]) >= n_inputs:
            raise ValueError(f"its {name} does not fit the other arrays.")
    inputs = Inputs(*(arrays.pop(each.name) for each in fields(Inputs)))
    if market := facts["market"]:
        rate, dividend_yield = (Curve(**market[name]) for name in ("rate", "dividend_yield"))
        market = Market(market["spot"], rate, dividend_yield, Dividends(**market["dividends"]))
    network = Network(tanh=bool(facts["tanh"]), **arrays)
    return Surrogate(
        inputs,
        network,
        dict(facts["identity"]),
        market,
        facts["ranges"],
        Training(**facts["training"]),
    )


class NetworkOperator(StandIn):
    """A surrogate on one market, evaluated in Numba.

    Attributes
    ----------
    surrogate
        What to save, to use it again.
    """

    def __init__(
        self, surrogate: Surrogate, shifts: Floats, exact: Operator | None, scales: ArrayLike
    ) -> None:
        super().__init__(KERNEL, surrogate.network.pack(surrogate.inputs, shifts))
        if exact and (self.n_parameters, self.n_outputs) != (exact.n_parameters, exact.n_outputs):
            raise InputError(f"The surrogate's sizes are not those of {exact}.")
        self.surrogate, self.exact, self.training = surrogate, exact, surrogate.training
        self._shifts, self._scales = shifts, scales

    def covers(self, parameters: Floats) -> Flags:
        shifts = np.tile(self._shifts, (len(parameters), 1))
        return self.surrogate.inputs.cover(np.hstack([parameters, shifts]))

    def linear_tail(self) -> tuple[Floats, Floats]:
        return self.surrogate.network.mean, self.surrogate.network.basis

    def head(self, mean: Floats, basis: Floats) -> Operator:
        network = replace(self.surrogate.network, mean=mean, basis=basis)
        return Operator(KERNEL, network.pack(self.surrogate.inputs, self._shifts))

    def retrained(self, design: Design, rng: np.random.Generator, cores: int) -> StandIn:
        from ._reduced_basis import ReducedBasis

        assert self.exact is not None
        scales = np.asarray(self._scales, dtype=float)
        return ReducedBasis().stand_in(self.exact, design, "the posterior", scales, rng, cores)

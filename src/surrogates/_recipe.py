"""What every way of training a surrogate shares."""

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib.pricing import Design, Floats, Operator, StandIn, Training
from calib.runtime import Choice, require, torch_session, unknown_name

from ._evaluation.kernel import KERNEL
from ._network import Inputs, Network
from ._solves import MARKET_INPUTS, Solves, solve_all
from ._surrogate import Surrogate

_TEST_SHARE = 0.2
_CHUNK = 256


@dataclass(frozen=True)
class Recipe(Choice):
    """How to train a surrogate. Pass one as a fit's `surrogate`, or call its `train`.

    Parameters
    ----------
    solves
        How many exact solves to make. A fifth are kept for the test.
    market
        Makes the market an input too, so that one surrogate serves many days: half-widths around
        today's for any of ``"spot"`` (as a share of it), ``"rate"`` and ``"dividend_yield"``.
    folder
        Where to keep the solves, so that a run that was stopped resumes.
    """

    solves: int | None = None
    market: dict[str, float] = field(default_factory=dict)
    folder: str | None = None

    def __post_init__(self) -> None:
        require(self.solves is None or self.solves >= 32, "A surrogate needs at least 32 solves.")
        for name, width in self.market.items():
            if name not in MARKET_INPUTS:
                raise unknown_name("A surrogate has no market input", name, MARKET_INPUTS)
            require(0 < width < 1, f"The half-width for the {name} must lie between 0 and 1.")

    def default_solves(self, dimensions: int, region: str) -> int:
        raise NotImplementedError

    def fit(self, x: Floats, solves: Solves, scales: Floats, device: Any) -> Network:
        """Train on whitened inputs `x`."""
        raise NotImplementedError

    def train(
        self,
        operator: Operator,
        design: Design,
        *,
        region: str = "the prior",
        scales: ArrayLike = 1.0,
        seed: int | np.random.Generator | None = None,
        cores: int | None = None,
    ) -> Surrogate:
        """Solve `operator` over the `design`, train, and test.

        Errors in prices matter in proportion to 1 / `scales`.
        """
        rng, began = np.random.default_rng(seed), time.perf_counter()
        pilot = design(2 * operator.n_parameters + 32, rng)
        count = self.solves or self.default_solves(len(Inputs.of(pilot).limits), region)
        rows = design(count, rng)
        solves = solve_all(operator, rows, self.market, cores, self.folder)
        solved, split = time.perf_counter(), round(len(solves) * (1 - _TEST_SHARE))
        inputs = Inputs.of(solves.inputs)
        with torch_session(int(rng.integers(2**31))) as device:
            # Loading torch is no part of training.
            solved, began = time.perf_counter(), began + time.perf_counter() - solved
            weights = np.broadcast_to(np.asarray(scales, dtype=float), operator.n_outputs)
            network = self.fit(inputs(solves.inputs[:split]), solves[:split], weights, device)
        seconds = solved - began, time.perf_counter() - solved
        error = _test_rmse(Operator(KERNEL, network.pack(inputs, np.empty(0))), solves[split:])
        training = Training(self.name, region, len(rows), *seconds, error)
        return Surrogate(inputs, network, operator.identity, operator.market, self.market, training)

    def stand_in(
        self,
        exact: Operator,
        design: Design,
        region: str,
        scales: Floats,
        rng: np.random.Generator,
        cores: int | None,
    ) -> StandIn:
        trained = self.train(exact, design, region=region, scales=scales, seed=rng, cores=cores)
        return trained.stand_in_for(exact, scales)


def _test_rmse(operator: Operator, test: Solves) -> float:
    squares = 0.0
    for start in range(0, len(test), _CHUNK):
        part = test[start : start + _CHUNK]
        squares += ((operator.batch(part.inputs) - part.centre - part.deviations) ** 2).sum()
    return float(np.sqrt(squares / test.deviations.size))


def hidden_layers(n_inputs: int, width: int, depth: int) -> Any:
    """Linear layers with Glorot's initialisation."""
    import torch

    layers: Any = torch.nn.ModuleList(
        torch.nn.Linear(width if i else n_inputs, width) for i in range(depth)
    )
    for layer in layers:
        torch.nn.init.xavier_uniform_(layer.weight)
        torch.nn.init.zeros_(layer.bias)
    return layers


def exported(tensor: Any) -> Floats:
    return tensor.detach().cpu().double().numpy()


def exported_layers(layers: Any) -> tuple[Floats, Floats]:
    """The `weights` and `biases` of a `Network`."""
    weights = np.vstack([exported(layer.weight).T for layer in layers])
    return weights, np.array([exported(layer.bias) for layer in layers])

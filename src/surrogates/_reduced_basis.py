"""The default surrogate: a small network over a reduced basis of the prices."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from calib.pricing import Floats
from calib.runtime import require, train

from ._network import Network
from ._recipe import Recipe, exported, exported_layers, hidden_layers
from ._solves import Solves
from ._squares import fit_squares

_STEPS_A_ROUND = 25
_VALIDATION_SHARE = 0.15
_RIDGE = 1e-11
_MANY_DIMENSIONS = 12


@dataclass(frozen=True)
class ReducedBasis(Recipe):
    """A network that is trained on the prices' leading singular vectors, not on every price.

    Its last layer also sees the inputs, so it is never worse than a linear model. That layer is
    solved by least squares at every step, and L-BFGS moves only the hidden ones (variable
    projection). In over 12 dimensions a network of the inputs' squares is fitted too, and the one
    with the smaller validation error is kept.

    Parameters
    ----------
    steps
        The most L-BFGS steps. It stops sooner when the validation error stalls.
    tolerance
        It also stops at this error, relative to the prices' own spread.
    """

    name = "reduced-basis"
    depth: int = 2
    width: int = 48
    steps: int = 1000
    tolerance: float = 4e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        require(min(self.depth, self.width) > 0, "A network's sizes must be positive.")
        require(self.steps >= 0, "The number of steps cannot be negative.")

    def default_solves(self, dimensions: int, region: str) -> int:
        return 2048 if region == "the prior" else max(512, 8 * dimensions)

    def fit(self, x: Floats, solves: Solves, scales: Floats, device: Any) -> Network:
        import torch

        inputs = torch.as_tensor(x, device=device)
        prices = torch.as_tensor(solves.deviations / scales.astype(np.float32), device=device)
        rank = min(self.width + x.shape[1] + 8, *prices.shape)
        # Projecting on the singular vectors in double precision keeps the small ones accurate.
        vectors = torch.linalg.qr(torch.svd_lowrank(prices, rank, niter=1)[2].double())[0]
        scores = torch.cat([part.double() @ vectors for part in prices.split(256)])
        spread = (scores - scores.mean(dim=0)).square().sum(dim=1).mean()
        layers = hidden_layers(x.shape[1], self.width, self.depth).to(device, torch.float64)
        with torch.no_grad():
            for layer in layers:
                layer.bias.normal_(0.0, 0.5)
        split = round(len(x) * (1 - _VALIDATION_SHARE))

        def features(rows: Any) -> Any:
            hidden = rows
            for layer in layers:
                hidden = layer(hidden)
                hidden = hidden * torch.rsqrt(1 + hidden * hidden)
            return torch.cat([hidden, rows, torch.ones_like(rows[:, :1])], dim=1)

        def last_layer(found: Any, wanted: Any) -> Any:
            gram = found.T @ found
            gram.diagonal().add_(_RIDGE * len(found))
            return torch.cholesky_solve(found.T @ wanted, torch.linalg.cholesky(gram))

        def loss() -> Any:
            optimiser.zero_grad()
            found = features(inputs[:split])
            # The loss is stationary in the last layer, so no gradient needs to pass through it.
            last = last_layer(found.detach(), scores[:split])
            squares = (found @ last - scores[:split]).square().sum()
            value = torch.log(squares + _RIDGE * split * last.square().sum())
            value.backward()
            return value

        @torch.no_grad()
        def error() -> float:
            last = last_layer(features(inputs[:split]), scores[:split])
            errors = features(inputs[split:]) @ last - scores[split:]
            return torch.sqrt(errors.square().sum(dim=1).mean() / spread).item()

        optimiser = torch.optim.LBFGS(
            layers.parameters(),
            max_iter=_STEPS_A_ROUND,
            history_size=30,
            line_search_fn="strong_wolfe",
        )
        rounds = self.steps // _STEPS_A_ROUND
        least = train(layers, lambda: optimiser.step(loss), error, rounds, 4, self.tolerance)
        if _MANY_DIMENSIONS < x.shape[1] < split - 1:
            squares, rival = fit_squares(x, solves, scales, split)
            if rival < least * spread.sqrt().item():
                return squares
        with torch.no_grad():
            basis = exported(last_layer(features(inputs), scores) @ vectors.T) * scales
        return Network(*exported_layers(layers), False, solves.centre + basis[-1], basis[:-1])

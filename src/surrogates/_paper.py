"""The network of Tao, Zhu, Qian and Xu (2024)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from calib.pricing import Floats
from calib.runtime import require, train

from ._network import Network
from ._recipe import Recipe, exported, exported_layers, hidden_layers
from ._solves import Solves

_STEPS_A_ROUND = 50
_WATCHED = 256


@dataclass(frozen=True)
class PaperNetwork(Recipe):
    """Dense layers straight to every price, Glorot's initialisation, and Adam on the squared error.

    The defaults are the paper's: 4 layers of 50, 20,000 solves, and 5,000 rounds, read as steps on
    batches of 128. It names no activation or learning rate; these are tanh and Adam's usual one.
    """

    name = "paper"
    depth: int = 4
    width: int = 50
    steps: int = 5000
    batch: int = 128
    learning_rate: float = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = self.depth, self.width, self.steps, self.batch, self.learning_rate
        require(min(sizes) > 0, "A network's sizes and learning rate must be positive.")

    def default_solves(self, dimensions: int, region: str) -> int:
        return 20_000

    def fit(self, x: Floats, solves: Solves, scales: Floats, device: Any) -> Network:
        import torch

        layers = hidden_layers(x.shape[1], self.width, self.depth)
        (last,) = hidden_layers(self.width, len(solves.centre), 1)
        module = torch.nn.ModuleList([layers, last]).to(device)
        inputs, deviations, centre = (
            torch.as_tensor(array, dtype=torch.float32, device=device)
            for array in (x, solves.deviations, solves.centre)
        )

        def loss(rows: Any) -> Any:
            hidden = inputs[rows]
            for layer in layers:
                hidden = torch.tanh(layer(hidden))
            return torch.nn.functional.mse_loss(last(hidden), deviations[rows].add_(centre))

        optimiser = torch.optim.Adam(module.parameters(), self.learning_rate, fused=True)
        per_round = min(_STEPS_A_ROUND, self.steps)

        def advance() -> None:
            for _ in range(per_round):
                optimiser.zero_grad()
                loss(torch.randint(len(x), (self.batch,), device=device)).backward()
                optimiser.step()

        # The paper takes all its steps, so the error only picks the best state.
        rounds, watched = (
            self.steps // per_round,
            torch.arange(min(_WATCHED, len(x)), device=device),
        )
        train(module, advance, torch.no_grad()(lambda: loss(watched).item()), rounds, rounds)
        basis = np.vstack([exported(last.weight).T, np.zeros((x.shape[1], len(centre)))])
        return Network(*exported_layers(layers), True, exported(last.bias), basis)

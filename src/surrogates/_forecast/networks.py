"""FFT-BS + LSTM and FFT-BS + Transformer, trained as in Wen, Fu and Zhang (2024).

Residuals are standardised, the loss is squared error, Adam's rate is 1e-4, and training stops after
7 epochs that do not lower the validation loss.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from calib.pricing import Floats
from calib.runtime import torch_session, train

from .method import Lesson, Method, State
from .past import Past

EPOCHS, SCORING_BATCH = 100, 512
_RATE, _PATIENCE, _BATCH = 1e-4, 7, 64
# The shared loop counts a gain of 2%, and the paper any gain. On this power, 0.1% is one.
_SHARPENING = 20
_WEIGHT = "layers."


@dataclass(frozen=True)
class Network(Method):
    """The base price plus a network's forecast of the residual. `layers` names its torch module."""

    name: str
    title: str
    layers: str
    scoring_batch: int = SCORING_BATCH

    def _module(self) -> Any:
        from . import layers

        return getattr(layers, self.layers)()

    def _outputs(self, module: Any, inputs: list[Any]) -> Any:
        import torch

        with torch.no_grad():
            batches = zip(*(each.split(self.scoring_batch) for each in inputs), strict=True)
            return torch.cat([module(*batch) for batch in batches])

    def fit(self, lesson: Lesson) -> State:
        import torch

        residuals = lesson.prices - lesson.cases["base"].to_numpy()
        taught = np.array([residuals, lesson.cases["maturity"]])[:, ~lesson.validation]
        state = {"mean": taught.mean(axis=1), "scale": taught.std(axis=1).clip(min=1e-12)}
        targets = (residuals - state["mean"][0]) / state["scale"][0]
        arrays = [*_inputs(lesson.past, lesson.cases, state), targets]
        history: list[list[float]] = []
        with torch_session(lesson.seed) as device:
            training, (*inputs, wanted) = (
                [torch.tensor(a[rows], dtype=torch.float32, device=device) for a in arrays]
                for rows in (~lesson.validation, lesson.validation)
            )
            module = self._module().to(device)
            optimiser = torch.optim.Adam(module.parameters(), _RATE, fused=True)

            def advance() -> None:
                total = 0.0
                for rows in torch.randperm(len(training[0])).split(_BATCH):
                    *given, target = (each[rows] for each in training)
                    loss = torch.nn.functional.mse_loss(module(*given), target)
                    optimiser.zero_grad()
                    loss.backward()
                    optimiser.step()
                    total += loss.item() * len(rows)
                history.append([total / len(training[0]), np.nan])

            def error() -> float:
                # Untrained weights do not compete, though on a calm stretch they might win.
                if not history:
                    return np.inf
                loss = (self._outputs(module, inputs) - wanted).square().mean().item()
                history[-1][1] = loss
                return min(loss, 1e12) ** _SHARPENING

            train(module, advance, error, lesson.epochs, _PATIENCE)
        weights = {_WEIGHT + key: value.cpu().numpy() for key, value in module.state_dict().items()}
        return state | weights | {"losses": np.array(history).reshape(-1, 2)}

    def _trained(self, state: State) -> Any:
        import torch

        weights = {
            key.removeprefix(_WEIGHT): torch.tensor(value)
            for key, value in state.items()
            if key.startswith(_WEIGHT)
        }
        with torch.random.fork_rng(devices=[]):
            module = self._module()
        module.load_state_dict(weights)
        return module

    def is_whole(self, state: State) -> bool:
        try:
            self._trained(state)
        except RuntimeError:
            return False
        finite = all(np.isfinite(array).all() for key, array in state.items() if key != "losses")
        return finite and state["mean"].shape == state["scale"].shape == (2,)

    def prices(self, past: Past, cases: pd.DataFrame, state: State) -> Floats:
        import torch

        with torch_session(0) as device:
            module = self._trained(state)
            # In double precision, so that a forecast does not depend on the rest of its batch.
            inputs = [torch.tensor(each, device=device) for each in _inputs(past, cases, state)]
            outputs = self._outputs(module.double().to(device), inputs).cpu().numpy()
        return cases["base"].to_numpy() + state["mean"][0] + state["scale"][0] * outputs


def _inputs(past: Past, cases: pd.DataFrame, state: State) -> list[Floats]:
    seen = past.rows["maturity"].to_numpy()[past.window(cases)]
    ahead = np.linspace(seen[:, -1], cases["maturity"], past.setting.horizon + 1, axis=1)[:, 1:]
    arrays = past.residuals(cases), np.hstack([seen, ahead])
    return [(a - m) / s for a, m, s in zip(arrays, state["mean"], state["scale"], strict=True)]


LSTM = Network("lstm", "FFT-BS + LSTM", "LstmLayers")
TRANSFORMER = Network("transformer", "FFT-BS + Transformer", "TransformerLayers")

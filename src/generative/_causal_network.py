"""The causal generator as a torch module: its likelihood, and paths that carry gradients."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ._differentiable import as_array
from ._recursion import LAGS, Singles, innovations, pull_back, simulate

_HIDDEN = 8


def _limited(value: Tensor, limit: float) -> Tensor:
    return value * (1 + (value / limit) ** 4).rsqrt().sqrt()


class _Recursion(torch.autograd.Function):
    """Days follow each other, so they run in a compiled loop on the CPU, whatever the device."""

    @staticmethod
    def forward(
        context: Any, first: Tensor, second: Tensor, noise: Tensor, fixed: tuple, state: Tensor
    ) -> Tensor:
        days, paths = noise.shape
        states = np.empty((days + 1, *state.shape), np.float32)
        states[0] = as_array(state)
        units = np.empty((days, len(first), paths), np.float32)
        tape = as_array(first), as_array(second), *fixed, as_array(noise), states, units
        returns = simulate(*tape)
        context.tape = *tape, returns
        state.copy_(torch.from_numpy(states[-1]))
        return torch.from_numpy(returns).to(noise.device)

    @staticmethod
    def backward(context: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        first, second, noise = (
            torch.from_numpy(gradient).to(cotangents[0].device)
            for gradient in pull_back(*context.tape, as_array(cotangents[0]))
        )
        return first, second.sum(-1), noise, None, None


class CausalNetwork(nn.Module):
    """Each weight is a parameter times its prior's scale, so one step size and ridge suit all."""

    first_scale: Tensor
    second_scale: Tensor

    def __init__(self, decays: Singles, limit: np.float32) -> None:
        super().__init__()
        self.decays, self.limit, count = decays, limit, len(decays)
        # A slow trend adds up many days, so a small weight on it moves the variance ratio far.
        gains = np.sqrt((1 + decays) / (1 - decays))
        mean = np.r_[[0.03] * LAGS, 0.1 / gains, [0.02] * count, 0.03]
        level = np.r_[[0.02] * LAGS, [0.1] * count, [0.2] * count, 0.3]
        hidden = np.r_[[0.02] * LAGS, [0.2] * count, [0.3] * count, 0.5]
        scales = np.vstack([mean, level, *[hidden] * _HIDDEN])
        self.register_buffer("first_scale", torch.tensor(scales, dtype=torch.float32))
        self.register_buffer("second_scale", torch.tensor([[0.02], [0.15]]))
        self.first = nn.Parameter(0.5 * torch.randn(scales.shape))
        self.first.data[:2] = 0
        self.second = nn.Parameter(torch.zeros(2, _HIDDEN))
        self.shape = nn.Parameter(torch.zeros(2))

    def weights(self) -> tuple[Tensor, Tensor, Tensor]:
        """The two layers, and the innovation's tail weight and skew."""
        shape = torch.stack([torch.sigmoid(0.5 * self.shape[0]), 0.2 * self.shape[1]])
        return self.first * self.first_scale, self.second * self.second_scale, shape

    def arrays(self) -> dict[str, np.ndarray]:
        named = zip(("first", "second", "shape"), map(as_array, self.weights()), strict=True)
        return {"decays": self.decays, "limit": np.array([self.limit]), **dict(named)}

    def ridge(self) -> Tensor:
        """Minus the log prior."""
        return 0.5 * torch.stack([each.square().sum() for each in self.parameters()]).sum()

    def log_likelihood(self, states: Tensor, returns: Tensor) -> Tensor:
        """Of each standardised return, given the state before it: (days, inputs)."""
        first, second, (tail, skew) = self.weights()
        sums = states @ first.T
        mean, level = (sums[:, :2] + _limited(sums[:, 2:], 1) @ second.T).T
        volatility = (1 + _limited(level, float(self.limit)) / 4) ** 4
        sinh = tail * (returns - mean) / volatility + skew.sinh() * (tail**2 / 2).exp()
        normal = (sinh.asinh() - skew) / tail
        return -0.5 * (normal**2 + (sinh**2).log1p() + np.log(2 * np.pi)) - volatility.log()

    def forward(self, normals: Tensor, state: Tensor) -> Tensor:
        """Returns (paths, days) from normals (days, paths). `state` moves on to the last day."""
        first, second, shape = self.weights()
        noise = innovations(normals, shape, torch)
        fixed = self.decays, self.limit
        return _Recursion.apply(first, second, noise, fixed, state).T.contiguous()

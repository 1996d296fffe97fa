"""A compiled loop and its adjoint, as one step of torch's autograd."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor


def as_array(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.detach().cpu().numpy())


class Differentiable(torch.autograd.Function):
    """``loop(*series, points)``. It runs on the CPU, whatever the device."""

    @staticmethod
    def forward(
        context: Any, loop: Callable, adjoint: Callable, points: np.ndarray, *series: Tensor
    ) -> Tensor:
        context.adjoint, context.arguments = adjoint, (*map(as_array, series), points)
        return torch.from_numpy(loop(*context.arguments)).to(series[0].device)

    @staticmethod
    def backward(context: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        gradients = context.adjoint(as_array(cotangents[0]), *context.arguments)
        return None, None, None, *(torch.from_numpy(g).to(cotangents[0].device) for g in gradients)

"""The paper's two networks. Each maps standardised residuals and maturities to the next residual.

`residuals` has shape ``(cases, 10)``. `maturities` goes on for `horizon` more days.
"""

import torch
from torch import Tensor, nn

from .past import MAX_HORIZON, WINDOW

# The paper gives the 8 heads and no other size. These are Informer's proportions, scaled down.
_WIDTH, _HEADS, _ENCODERS, _DECODERS, _INNER = 32, 8, 2, 1, 64
_TAIL = WINDOW // 2


class LstmLayers(nn.Module):
    """One layer of 24, and a linear output."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.output = nn.LSTM(1, 24, batch_first=True), nn.Linear(24, 1)

    def forward(self, residuals: Tensor, maturities: Tensor) -> Tensor:
        return self.output(self.lstm(residuals[..., None])[0][:, -1])[:, 0]


class _Embedding(nn.Module):
    """A convolution of the values, plus sinusoidal positions, plus W × time to expiry."""

    positions: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.values = nn.Conv1d(1, _WIDTH, 3, padding=1, padding_mode="circular")
        self.expiry = nn.Linear(1, _WIDTH, bias=False)
        rates = 10_000 ** -(torch.arange(0, _WIDTH, 2) / _WIDTH)
        angles = torch.arange(WINDOW + MAX_HORIZON)[:, None] * rates
        positions = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
        self.register_buffer("positions", positions, persistent=False)

    def forward(self, values: Tensor, maturities: Tensor) -> Tensor:
        embedded = self.values(values[:, None]).transpose(1, 2)
        return embedded + self.positions[: values.shape[1]] + self.expiry(maturities[..., None])


class TransformerLayers(nn.Module):
    """An encoder, and a decoder whose input is the tail of the encoder's followed by zeros."""

    def __init__(self) -> None:
        super().__init__()
        self.source, self.target = _Embedding(), _Embedding()
        self.transformer = nn.Transformer(
            _WIDTH, _HEADS, _ENCODERS, _DECODERS, _INNER, dropout=0.0, batch_first=True
        )
        self.output = nn.Linear(_WIDTH, 1)

    def forward(self, residuals: Tensor, maturities: Tensor) -> Tensor:
        tail = nn.functional.pad(residuals[:, -_TAIL:], (0, maturities.shape[1] - WINDOW))
        source = self.source(residuals, maturities[:, :WINDOW])
        target = self.target(tail, maturities[:, WINDOW - _TAIL :])
        # One decoder layer is read at its last position, so a causal mask would change nothing.
        return self.output(self.transformer(source, target)[:, -1])[:, 0]

"""How the causal generator is trained."""

import copy
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from calib.pricing import Floats
from calib.runtime import torch_session

from ._causal import Causal, CausalGenerator
from ._causal_network import CausalNetwork
from ._facts import CURVES, curve_points
from ._generator import Generator
from ._losses import adversarial_loss
from ._recursion import observed_states
from ._scores import windows
from ._selection import train_in_stages
from ._statistics import hurst

_DECAYS = 6
_DAYS_A_ROUND = 80_000
_LIKELIHOOD_DAYS = 4096
_SNIPPET, _SNIPPETS = 60, 128
_STEP_SIZE = 0.05
_LIKELIHOOD_WEIGHT = 15.0
_CRITIC_WEIGHT = 1.0
_FLOOR = 0.05
_LARGEST_GRADIENT = 5.0


class _Critic(nn.Sequential):
    """It judges 60 days at a time, of which even one history holds many unlike examples."""

    def __init__(self) -> None:
        super().__init__(
            nn.Conv1d(2, 16, 6, stride=2),
            nn.LeakyReLU(0.2),
            nn.Conv1d(16, 16, 6, stride=2),
            nn.LeakyReLU(0.2),
            nn.Conv1d(16, 1, 1),
        )

    def forward(self, input: Tensor) -> Tensor:
        squashed = input.asinh()
        return super().forward(torch.stack([squashed, squashed.abs()], 1)).mean((1, 2))


class _FactGaps(nn.Module):
    """A loss whose gradient is that of the sum of the facts' log distances, each floored.

    The squared gap of a batch's mean would also reward paths for being alike, so the variance of
    that mean is taken off. Weights come from running means, which a batch hardly moves.
    """

    gaps: Tensor
    variances: Tensor

    def __init__(self, real: Tensor) -> None:
        super().__init__()
        self.points = curve_points(real.shape[1])
        parts = self._parts(real)
        self.sizes = [part.shape[1] for part in parts]
        self.target = torch.cat(parts, 1).mean(0)
        # The drift is the whole series', since windows give its two ends little weight.
        self.target[-1] = 0
        self.register_buffer("gaps", torch.zeros_like(self.target))
        self.register_buffer("variances", torch.zeros_like(self.target))

    def _parts(self, returns: Tensor) -> list[Tensor]:
        curves = {name: curve(returns, self.points[name]) for name, curve in CURVES.items()}
        exponent = hurst(curves["hurst"], self.points["hurst"])
        numbers = exponent, returns.std(1), returns.mean(1)
        return [*curves.values(), *(each[:, None] for each in numbers)]

    def forward(self, returns: Tensor, number: int) -> Tensor:
        values = torch.cat(self._parts(returns), 1)
        gaps, variances = values.mean(0) - self.target, values.var(0)
        share = max(0.05, 1 / (number + 1))
        self.gaps.lerp_(gaps.detach(), share)
        self.variances.lerp_(variances.detach(), share)
        squares = (gaps**2 - variances / len(values)).split(self.sizes)
        scales = (self.gaps**2 + _FLOOR * self.variances + 1e-10).split(self.sizes)
        return torch.stack([a.sum() / b.sum() for a, b in zip(squares, scales, strict=True)]).mean()


def _level_limit(standard: np.ndarray) -> np.float32:
    """Volatility levels off a little above that of the wildest ten days, so no path runs away."""
    wildest = np.sqrt(np.convolve(standard**2, np.ones(10) / 10).max())
    return np.float32(np.clip(4 * ((1.2 * wildest) ** 0.25 - 1), 1.5, 3.5))


def _find_mode(network: CausalNetwork, states: Tensor, returns: Tensor) -> None:
    optimiser = torch.optim.LBFGS(network.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = network.ridge() - network.log_likelihood(states, returns).sum()
        value.backward()
        return value

    optimiser.step(loss)


def fit(
    settings: Causal, returns: Floats, window: int, seed: int, checkpoint: Path | None
) -> Generator:
    moments = np.array([returns.mean(), returns.std()])
    standard = ((returns - moments[0]) / moments[1]).astype(np.float32)
    memories = np.geomspace(2, min(500, len(returns) / 8), _DECAYS)
    decays = (1 - 1 / memories).astype(np.float32)
    paths = 8 * int(np.clip(round(_DAYS_A_ROUND / window / 8), 4, 16))

    with torch_session(seed) as device:
        real = torch.tensor(standard, device=device)
        states = torch.tensor(observed_states(standard, decays)[:-1, :, 0], device=device)
        real_windows = torch.tensor(windows(standard, window), device=device)
        network, critic = (
            CausalNetwork(decays, _level_limit(standard)).to(device),
            _Critic().to(device),
        )
        _find_mode(network, states, real)
        average, facts = copy.deepcopy(network), _FactGaps(real_windows)
        # Each round's paths go on from the last round's, so training sees the long run.
        chains = nn.Module()
        state = states[torch.randint(len(real), (paths,))].T.contiguous()
        chains.register_buffer("state", state)
        optimiser = torch.optim.Adam(network.parameters(), _STEP_SIZE, (0.9, 0.99))
        critic_optimiser = torch.optim.Adam(critic.parameters(), 1e-3, (0.5, 0.99))

        def snippets(rows: Tensor) -> Tensor:
            starts = torch.randint(window - _SNIPPET + 1, (_SNIPPETS, 1))
            return rows[torch.randint(len(rows), (_SNIPPETS, 1)), starts + torch.arange(_SNIPPET)]

        def step(number: int) -> None:
            fake = network(torch.randn(window, paths, device=device), state)
            judged = critic(torch.cat([snippets(real_windows), snippets(fake)])).chunk(2)
            days = torch.randperm(len(real))[:_LIKELIHOOD_DAYS]
            misfit = network.ridge() / len(real) - network.log_likelihood(states[days], real[days])
            loss = (
                _CRITIC_WEIGHT * adversarial_loss(settings.loss, *judged[::-1])
                + facts(fake, number)
                + _LIKELIHOOD_WEIGHT * misfit.mean()
            )
            optimiser.zero_grad()
            critic_optimiser.zero_grad()
            critic_loss = adversarial_loss(settings.loss, *judged)
            critic_loss.backward(inputs=list(critic.parameters()), retain_graph=True)
            loss.backward(inputs=list(network.parameters()))
            critic_optimiser.step()
            # A path near a volatility spiral can give a huge gradient.
            norm = nn.utils.clip_grad_norm_(network.parameters(), _LARGEST_GRADIENT)
            if norm.isfinite():
                warmth = min(1, (number + 1) / 20)
                cooling = 0.51 + 0.49 * math.cos(math.pi * number / settings.rounds)
                optimiser.param_groups[0]["lr"] = _STEP_SIZE * warmth * cooling
                optimiser.step()
            for mean, latest in zip(average.parameters(), network.parameters(), strict=True):
                mean.data.lerp_(latest.data, 0.03)

        def generator() -> Generator:
            return CausalGenerator(
                settings.name, window, average.arrays() | {"moments": moments}, {}
            )

        others = network, critic, facts, chains, optimiser, critic_optimiser
        record = train_in_stages(
            average, others, step, generator, returns, settings.rounds, checkpoint
        )
        return replace(generator(), training=record)

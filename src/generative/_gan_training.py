"""The paper's two networks, and its rounds of one critic step and one generator step."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from calib.pricing import Floats
from calib.runtime import torch_session

from ._gan import DenseGenerator, PaperGAN
from ._generator import Generator
from ._losses import LOSSES, adversarial_loss
from ._selection import train_in_stages

_INPUTS, _KERNEL = 100, 9


def paper_generator(window: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(_INPUTS, 128), nn.Tanh(), nn.Linear(128, 2048), nn.Tanh(), nn.Linear(2048, window)
    )


class _Convolution(nn.Conv1d):
    """`Conv1d` on (samples, steps, channels), as one product: faster than torch's on short rows."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        samples, steps, _ = input.shape
        taps = torch.arange(0, steps, self.stride[0])[:, None] + torch.arange(_KERNEL)
        padded = nn.functional.pad(input, (0, 0, _KERNEL // 2, _KERNEL // 2))
        patches = padded.index_select(1, taps.ravel().to(input.device)).view(samples, len(taps), -1)
        return nn.functional.linear(patches, self.weight.mT.flatten(1), self.bias)


def paper_critic(window: int, stride: int) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Unflatten(1, (window, 1))]
    for inputs, outputs in (1, 64), (64, 128), (128, 128):
        layers += [_Convolution(inputs, outputs, _KERNEL, stride), nn.LeakyReLU(0.2)]
        window = -(-window // stride)
    dense = nn.Linear(128 * window, 32), nn.LeakyReLU(0.2), nn.Dropout(0.5), nn.Linear(32, 1)
    return nn.Sequential(*layers, nn.Flatten(), *dense)


def fit(
    settings: PaperGAN, returns: Floats, window: int, seed: int, checkpoint: Path | None
) -> Generator:
    moments, loss, batch = np.array([returns.mean(), returns.std()]), settings.loss, settings.batch
    absolute = LOSSES[loss][1] == "absolute"
    with torch_session(seed) as device:
        standard = torch.tensor((returns - moments[0]) / moments[1], dtype=torch.float32)
        windows = standard.to(device).unfold(0, window, 1)
        network = paper_generator(window).to(device)
        critic = paper_critic(window, settings.stride).to(device)
        critic_rate = 1e-4 if loss in ("rsgan", "rasgan") else 1e-5
        optimiser = torch.optim.Adam(network.parameters(), 2e-4, (0.5, 0.999), fused=True)
        critic_optimiser = torch.optim.Adam(
            critic.parameters(), critic_rate, (0.1, 0.999), fused=True
        )

        def draw() -> tuple[torch.Tensor, torch.Tensor]:
            real = windows[torch.randint(len(windows), (batch,))]
            return real, network(torch.randn(batch, _INPUTS, device=device))

        def step(number: int) -> None:
            with torch.no_grad():
                both = torch.cat(draw())
            jitter = 0.2 * torch.rand(2, batch, 1, device=device)
            labels = (0.9 + jitter[0], 0.1 + jitter[1]) if settings.noisy_labels else (1.0, 0.0)
            of_real, of_fake = critic(both).chunk(2)
            critic_optimiser.zero_grad()
            adversarial_loss(loss, of_real, of_fake, labels).backward()
            critic_optimiser.step()

            real, fake = draw()
            # Under an absolute loss the real samples give the generator no gradient.
            with torch.no_grad():
                of_real = torch.zeros(1, device=device) if absolute else critic(real)
            optimiser.zero_grad()
            adversarial_loss(loss, critic(fake), of_real).backward(inputs=[*network.parameters()])
            optimiser.step()

        def generator() -> Generator:
            arrays = {name: each.cpu().numpy() for name, each in network.state_dict().items()}
            return DenseGenerator(loss, window, arrays | {"moments": moments}, {})

        others, rounds = (critic, optimiser, critic_optimiser), settings.rounds
        record = train_in_stages(
            network, others, step, generator, returns, rounds, checkpoint, settings.keep_last
        )
        return replace(generator(), training=record)

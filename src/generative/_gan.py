"""The GAN of Huatai Securities (2020): a dense generator of whole windows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from calib.pricing import Floats
from calib.runtime import Choice, require_count, unknown_name

from ._generator import Generator
from ._losses import LOSSES


@dataclass(frozen=True)
class PaperGAN(Choice):
    """The paper's networks, step sizes and noisy labels, with one of its seven losses.

    Parameters
    ----------
    window
        The length of the generator's output, and so of its longest path.
    batch, stride
        The batch size and the critic's stride, which the paper does not give.
    keep_last
        Keep the last round, as the paper does, and not the checkpoint nearest to the real facts.
    """

    name: ClassVar[str] = "gan"
    continues: ClassVar[bool] = False
    loss: str = "rasgan"
    rounds: int = 2000
    window: int | None = None
    batch: int = 24
    stride: int = 2
    noisy_labels: bool = True
    keep_last: bool = False

    def __post_init__(self) -> None:
        for name in ("rounds", "batch", "stride"):
            require_count(name, getattr(self, name))
        if self.loss not in LOSSES:
            raise unknown_name("There is no loss", str(self.loss), LOSSES)

    def fit(self, returns: Floats, window: int, seed: int, checkpoint: Path | None) -> Generator:
        from ._gan_training import fit

        return fit(self, returns, window, seed, checkpoint)


class DenseGenerator(Generator):
    """Its arrays are those of a torch `Sequential`, whose layers 1 and 3 are tanh."""

    kind = "gan"
    bounded = True

    def _draw(self, rng: np.random.Generator, paths: int, length: int, start: Any) -> Floats:
        values = rng.standard_normal((paths, self.arrays["0.weight"].shape[1]), np.float32)
        for layer in (0, 2, 4):
            inputs = np.tanh(values) if layer else values
            values = inputs @ self.arrays[f"{layer}.weight"].T + self.arrays[f"{layer}.bias"]
        centre, scale = self.arrays["moments"]
        return centre + scale * values[:, :length]

    def well_formed(self) -> bool:
        # NumPy checks the shapes itself.
        return self.sample(1, self.window).shape == (1, len(self.arrays["4.bias"]))

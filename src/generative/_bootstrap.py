"""The stationary bootstrap baseline, drawn by `arch`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from calib.pricing import Floats
from calib.runtime import Choice, require_count

from ._generator import Generator


@dataclass(frozen=True)
class Bootstrap(Choice):
    """Politis and Romano's stationary bootstrap: real stretches, `block` days long on average.

    It copies by design, and its saved file holds the real returns.
    """

    name: ClassVar[str] = "bootstrap"
    continues: ClassVar[bool] = False
    block: int = 50
    window: int | None = None

    def __post_init__(self) -> None:
        require_count("block", self.block)

    def fit(self, returns: Floats, window: int, seed: int, checkpoint: Path | None) -> Generator:
        arrays = {"returns": returns.copy(), "block": np.array([self.block])}
        return BootstrapGenerator(self.name, window, arrays, {})


class BootstrapGenerator(Generator):
    kind = "bootstrap"

    def _draw(self, rng: np.random.Generator, paths: int, length: int, start: Any) -> Floats:
        from arch.bootstrap import StationaryBootstrap

        returns = self.arrays["returns"]
        sampler = StationaryBootstrap(int(self.arrays["block"][0]), returns, seed=rng)
        # A draw is as long as the series, so a longer path joins several.
        draws = range(-(-length // len(returns)))
        days = [
            np.concatenate([np.asarray(sampler.update_indices()) for _ in draws])[:length].copy()
            for _ in range(paths)
        ]
        return returns[np.array(days)]

    def well_formed(self) -> bool:
        returns, block = self.arrays["returns"], self.arrays["block"]
        return returns.ndim == 1 and returns.size > 0 and block.shape == (1,) and block[0] >= 1

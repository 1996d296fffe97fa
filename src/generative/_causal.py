"""The default generator: a learned mean and volatility of the past, times fresh noise each day."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from calib.pricing import Floats
from calib.runtime import Choice, require_count, unknown_name

from ._generator import Generator
from ._losses import LOSSES
from ._recursion import LAGS, Singles, innovations, observed_states, simulate

_NETWORK = "first", "second", "decays", "limit", "shape"


@dataclass(frozen=True)
class Causal(Choice):
    """r[t] = mean(past) + volatility(past) × a skewed, heavy-tailed innovation.

    It starts from the posterior mode of the weights. Each round then simulates whole windows and
    lowers the sum of a relativistic loss against a small critic, the gaps in the stylized facts,
    and minus the likelihood. The checkpoint nearest to the real facts is kept.

    Parameters
    ----------
    window
        The length of the windows whose statistics it matches. By default 2,520, or two thirds of
        a shorter series.
    """

    name: ClassVar[str] = "causal"
    continues: ClassVar[bool] = True
    rounds: int = 1000
    loss: str = "rasgan"
    window: int | None = None

    def __post_init__(self) -> None:
        require_count("rounds", self.rounds, 0)
        if self.loss not in LOSSES:
            raise unknown_name("There is no loss", str(self.loss), LOSSES)

    def fit(self, returns: Floats, window: int, seed: int, checkpoint: Path | None) -> Generator:
        from ._causal_training import fit

        return fit(self, returns, window, seed, checkpoint)


class CausalGenerator(Generator):
    kind = "causal"
    continues = Causal.continues

    def _start(self, history: Floats) -> Singles:
        centre, scale = self.arrays["moments"]
        standard = ((history - centre) / scale).astype(np.float32)
        return observed_states(standard, self.arrays["decays"])[-1]

    def _draw(self, rng: np.random.Generator, paths: int, length: int, start: Any) -> Floats:
        first, second, decays, limit, shape = (self.arrays[name] for name in _NETWORK)
        burn_in = round(3 / (1 - decays.max())) if start is None else 0
        normals = rng.standard_normal((paths, burn_in + length), np.float32)
        noise = np.ascontiguousarray(innovations(normals, shape).T)
        states = np.empty((2, first.shape[1], paths), np.float32)
        states[0] = self._start(np.empty(0)) if start is None else start
        units = np.empty((1, len(first), paths), np.float32)
        standard = simulate(first, second, decays, limit[0], noise, states, units)
        centre, scale = self.arrays["moments"]
        return centre + scale * standard[burn_in:].T

    def well_formed(self) -> bool:
        first, second, decays, limit, shape = (self.arrays[name] for name in _NETWORK)
        return (
            all(self.arrays[name].dtype == np.float32 for name in _NETWORK)
            and first.shape[1:] == (LAGS + 2 * decays.size + 1,)
            and second.shape == (2, len(first) - 2)
            and shape.shape == self.arrays["moments"].shape == (2,)
            and decays.ndim == limit.ndim == 1
            and min(shape[0], limit[0], decays.min(), 0.9999 - decays.max()) > 0
        )

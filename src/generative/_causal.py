"""The default generator: a learned mean and volatility of the past, times fresh noise each day."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from calib.pricing import Floats
from calib.runtime import Choice, unknown_name

from ._generator import Generator, require_count
from ._losses import LOSSES
from ._recursion import LAGS, Singles, innovations, observed_states, simulate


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
    rounds: int = 1200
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
    continues = True

    def _start(self, history: Floats) -> Singles:
        centre, scale = self.arrays["moments"]
        standard = ((history - centre) / scale).astype(np.float32)
        return observed_states(standard, self.arrays["decays"])[-1]

    def _draw(self, rng: np.random.Generator, paths: int, length: int, start: Any) -> Floats:
        first, second, decays = (self.arrays[name] for name in ("first", "second", "decays"))
        burn_in = round(3 / (1 - decays.max())) if start is None else 0
        normals = rng.standard_normal((paths, burn_in + length), np.float32)
        noise = np.ascontiguousarray(innovations(normals, self.arrays["shape"]).T)
        states = np.empty((2, first.shape[1], paths), np.float32)
        states[0] = self._start(np.empty(0)) if start is None else start
        units = np.empty((1, len(first), paths), np.float32)
        centre, scale = self.arrays["moments"]
        return centre + scale * simulate(first, second, decays, noise, states, units)[burn_in:].T

    def well_formed(self) -> bool:
        first, second, decays = (self.arrays[name] for name in ("first", "second", "decays"))
        return (
            first.dtype == second.dtype == decays.dtype == self.arrays["shape"].dtype == np.float32
            and first.shape[1:] == (LAGS + 2 * decays.size + 1,)
            and second.shape == (2, len(first) - 2)
            and self.arrays["shape"].shape == self.arrays["moments"].shape == (2,)
            and self.arrays["shape"][0] > 0
            and decays.ndim == 1
            and 0 <= decays.min() <= decays.max() < 0.9999
        )

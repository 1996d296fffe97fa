"""What every trained generator shares: sampling in blocks, and its file."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from safetensors.numpy import save

from calib.pricing import Floats
from calib.runtime import InputError, require_count, whole_file

from ._facts import checked_series

FORMAT = 1
KEY = "bayescalib_generator"
_BLOCK_VALUES = 1_000_000
_BLOCK_PATHS = 256
_FEWEST_HISTORY = 2


def digest_of(returns: ArrayLike) -> str:
    return hashlib.sha256(np.asarray(returns, dtype=np.float32).tobytes()).hexdigest()[:16]


def usual_window(days: int) -> int:
    """The paper's ten years, or less where that would leave the windows little room to slide."""
    return min(2520, 2 * days // 3)


@dataclass(frozen=True, eq=False, repr=False)
class Generator(ABC):
    """A trained source of log returns. Sampling does not load torch.

    Attributes
    ----------
    method
        The name that `train` and ``calib generate --method`` take.
    window
        The length of the real windows that it was trained on, and is scored on.
    training
        The settings, the seed, the returns' number and digest and, for a network, the
        `distance` at each checkpoint.
    """

    method: str
    window: int
    arrays: Mapping[str, np.ndarray]
    training: Mapping[str, Any]

    kind: ClassVar[str]
    continues: ClassVar[bool] = False
    bounded: ClassVar[bool] = False

    def __repr__(self) -> str:
        return f"Generator({self.method!r}, window={self.window})"

    def was_trained_on(self, returns: ArrayLike) -> bool:
        """Whether these are the returns of its training."""
        return self.training.get("digest") == digest_of(returns)

    def sample(
        self, paths: int, length: int, seed: int | None = None, history: ArrayLike | None = None
    ) -> Floats:
        """Log returns shaped (paths, length).

        With `history`, the latest log returns with the newest last, every path goes on from its
        end. Without, paths start from the generator's long-run distribution.
        """
        blocks = self.blocks(paths, length, seed, history)
        returns, done = np.empty((paths, length)), 0
        for block in blocks:
            returns[done : done + len(block)] = block
            done += len(block)
        return returns

    def blocks(
        self, paths: int, length: int, seed: int | None = None, history: ArrayLike | None = None
    ) -> Iterator[Floats]:
        """The rows of `sample`, a few megabytes at a time."""
        require_count("paths", paths)
        require_count("length", length)
        if self.bounded and length > self.window:
            raise InputError(
                f"This GAN's paths end after {self.window:,} steps, so it cannot give {length:,}. "
                "The causal generator gives any length."
            )
        start = None if history is None else self._start(self._checked_history(history))
        size = int(np.clip(_BLOCK_VALUES // length, 1, _BLOCK_PATHS))
        rng = np.random.default_rng(seed)
        return (
            self._draw(rng, min(size, paths - done), length, start)
            for done in range(0, paths, size)
        )

    def save(self, path: str | Path) -> None:
        """Write a safetensors file, which `load` opens."""
        facts = {"format": FORMAT, "kind": self.kind, "method": self.method}
        facts |= {"window": self.window, "training": self.training}
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        with whole_file(path) as scratch:
            scratch.write_bytes(save(arrays, {KEY: json.dumps(facts, default=int)}))

    def _checked_history(self, history: ArrayLike) -> Floats:
        if not self.continues:
            raise InputError(f"{self.method} cannot continue a history. Use causal or garch.")
        return checked_series(history, fewest=_FEWEST_HISTORY)

    def _start(self, history: Floats) -> Any:
        """What `_draw` needs to go on from `history`, in a generator that `continues`."""
        raise NotImplementedError

    @abstractmethod
    def _draw(self, rng: np.random.Generator, paths: int, length: int, start: Any) -> Floats:
        """One block of paths."""

    @abstractmethod
    def well_formed(self) -> bool:
        """Whether the arrays fit each other. Compiled loops trust their shapes."""

"""Training in stages, with the checkpoint chosen by its distance from the real facts."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from calib.pricing import Floats
from calib.runtime import Checkpoint, train

from ._facts import curve_facts
from ._generator import Generator
from ._scores import distances, geometric_mean, windows

_STAGE = 50
_PATHS = 256


def train_in_stages(
    network: torch.nn.Module,
    others: Sequence[Any],
    step: Callable[[int], None],
    generator: Callable[[], Generator],
    returns: Floats,
    rounds: int,
    checkpoint: Path | None,
    keep_last: bool = False,
) -> dict[str, Any]:
    """Call `step` with each round's number, and leave `network` at the checkpoint that is kept.

    `others` are the modules and optimisers that `step` changes too, and `generator` wraps the
    network as it stands. The result says how the distance went, and which round was kept.
    """
    real = curve_facts(windows(returns, generator().window))
    marks = [*range(0, rounds, _STAGE), rounds]
    log = torch.nn.Module()
    stage, trace = torch.zeros((), dtype=torch.long), torch.zeros(len(marks), dtype=torch.double)
    log.register_buffer("stage", stage)
    log.register_buffer("trace", trace)
    # A seed of its own, so that the paths that choose a checkpoint are not the ones that score it.
    seed = int(torch.randint(2**32, 2**62, ()))

    def advance() -> None:
        for number in range(marks[stage], marks[stage + 1]):
            step(number)
        stage.add_(1)

    def error() -> float:
        current = generator()
        gaps = distances(real, curve_facts(current.sample(_PATHS, current.window, seed)))
        trace[stage] = float(np.nan_to_num(geometric_mean(gaps), nan=np.inf))
        return float(len(marks) - stage if keep_last else trace[stage])

    saved = Checkpoint(checkpoint, [log, *others]) if checkpoint else None
    train(network, advance, error, len(marks) - 1, patience=len(marks), checkpoint=saved)
    kept = rounds if keep_last else marks[trace.argmin()]
    return {"checkpoints": marks, "distance": trace.tolist(), "kept": kept}

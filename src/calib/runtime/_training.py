"""The one torch training loop."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ._checkpoint import Checkpoint
from ._progress import progress


@contextmanager
def torch_session(seed: int) -> Iterator[Any]:
    """Yield the device to train on: a GPU if there is one. Torch's settings are put back after.

    On the CPU it uses one thread, so that results do not depend on the number of cores, and so
    that a later fork does not inherit a busy thread pool.
    """
    import torch

    # The first optimiser loads much of torch. Doing that here keeps it out of training times.
    torch.optim.SGD([torch.zeros(1)])
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            torch.manual_seed(seed)
            yield torch.device("cuda" if torch.cuda.is_available() else "cpu")
    finally:
        torch.set_num_threads(threads)


def train(
    module: Any,
    advance: Callable[[], object],
    error: Callable[[], float],
    rounds: int,
    patience: int,
    good_enough: float = 0.0,
    checkpoint: Checkpoint | None = None,
) -> float:
    """Call `advance` up to `rounds` times, and leave `module` at its least validation `error`.

    It stops early once the error is `good_enough`, or after `patience` rounds that gain under 2%.
    A `checkpoint` is written after every round, and a run that finds one goes on from it.
    """
    resumed = checkpoint.restore(module) if checkpoint else None
    start, least, stalled, best = resumed or (0, error(), 0, copy.deepcopy(module.state_dict()))
    with progress(
        f"Training, resumed at {start / rounds:.0%}" if start else "Training", rounds
    ) as show:
        for done in range(start + 1, rounds + 1):
            if least <= good_enough or stalled >= patience:
                break
            advance()
            current = error()
            stalled = 0 if current < 0.98 * least else stalled + 1
            if current < least:
                least, best = current, copy.deepcopy(module.state_dict())
            if checkpoint:
                checkpoint.save(module, (done, least, stalled, best))
            show(done)
    module.load_state_dict(best)
    return least

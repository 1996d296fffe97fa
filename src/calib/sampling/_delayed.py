"""Delayed acceptance (Christen and Fox, 2005): a surrogate proposes, the exact operator decides."""

from dataclasses import dataclass

import numpy as np

from calib.pricing import Floats
from calib.runtime import InputError, parallel_map, progress, require

from ._frame import Frame
from ._sampler import Job, Run, Sampler

_LEAPS = 4


@dataclass(frozen=True)
class DelayedAcceptance(Sampler):
    """Each draw takes some Hamiltonian moves on the surrogate's posterior, then one exact solve.

    The move is kept with the ratio of exact to surrogate density, so the chain is exact.

    Parameters
    ----------
    moves
        Moves on the surrogate for each exact solve.
    tune
        Draws that are discarded.
    """

    name = "delayed-acceptance"
    corrects_surrogates = True
    moves: int = 2
    tune: int = 50

    def __post_init__(self) -> None:
        require(self.moves >= 1 and self.tune >= 0, "It needs at least one move for each draw.")

    def run(self, job: Job) -> Run:
        if (exact := job.exact) is None:
            raise InputError("Delayed acceptance needs the exact operator to correct against.")
        frame, steps = job.frame(), self.tune + self.draws(job)
        done = np.zeros(job.chains, dtype=int)
        stopped: list[bool] = []

        def run_chain(task: tuple[int, Floats, np.random.Generator]) -> tuple[Floats, Floats]:
            chain, z, rng = task
            rows, accepted = np.empty((steps, len(z))), np.zeros(steps, dtype=bool)
            here = z, *frame.logp_and_gradient(job.target, z)
            gap = frame.logp(exact, z) - here[1]
            for step in range(steps if not stopped else 0):
                there = here
                for _ in range(self.moves):
                    there = _move(job, frame, there, rng)
                if there is not here:
                    new_gap = frame.logp(exact, there[0]) - there[1]
                    if new_gap - gap > np.log(rng.random()):
                        here, gap, accepted[step] = there, new_gap, True
                rows[step], done[chain] = here[0], step
                advance(int(done.sum()))
                if stopped:
                    break
            return rows[self.tune :], accepted[self.tune :]

        tasks = zip(range(job.chains), job.starts(frame), job.rng.spawn(job.chains), strict=True)
        with progress("Sampling with delayed acceptance", job.chains * steps) as advance:
            chains = parallel_map(run_chain, tasks, job.cores, lambda: stopped.append(True))
        rows, accepted = map(np.array, zip(*chains, strict=True))
        told = f"Delayed acceptance kept {accepted.mean():.0%} of the surrogate's proposals."
        return Run(self.name, frame.points(rows)[0], {"accepted": accepted}, (told,))


type _State = tuple[Floats, float, Floats]


def _move(job: Job, frame: Frame, state: _State, rng: np.random.Generator) -> _State:
    """One Hamiltonian move. In a standard normal frame, a quarter turn forgets the start."""
    z, logp, gradient = state
    momentum = rng.standard_normal(len(z))
    energy = 0.5 * momentum @ momentum - logp
    leaps = int(np.ceil(_LEAPS * max(1.0, (len(z) / 30) ** 0.25)))
    length = rng.uniform(0.6, 1.2) * 0.5 * np.pi / leaps
    for _ in range(leaps):
        momentum = momentum + 0.5 * length * gradient
        z = z + length * momentum
        logp, gradient = frame.logp_and_gradient(job.target, z)
        if logp == -np.inf:
            return state
        momentum = momentum + 0.5 * length * gradient
    accepted = energy - (0.5 * momentum @ momentum - logp) > np.log(rng.random())
    return (z, logp, gradient) if accepted else state

"""nutpie's NUTS, started at the mode and whitened by the Gauss-Newton curvature."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calib.pricing import Floats
from calib.runtime import progress, require

from ._diagnostics import MAX_R_HAT, MIN_ESS, chain_ess, split_r_hat
from ._frame import Frame
from ._sampler import Job, Run, Sampler

_DOUBLINGS = 2
_STATS = ("diverging", "n_steps", "depth", "step_size", "energy", "logp", "mean_tree_accept")


@dataclass(frozen=True)
class NUTS(Sampler):
    """The No-U-Turn sampler. Unless `draws` is set, chains that are too short are doubled, twice.

    Parameters
    ----------
    tune
        Warm-up draws a chain. Few are needed, since whitening does most of the adaptation.
    target_accept
        Higher values take smaller steps, which removes divergences.
    """

    name = "nuts"
    tune: int = 200
    target_accept: float = 0.8

    def __post_init__(self) -> None:
        require(self.tune >= 1, "NUTS needs at least one tuning draw.")
        require(0 < self.target_accept < 1, "target_accept must lie between 0 and 1.")

    def prepare(self, job: Job) -> None:
        import nutpie  # noqa: F401  (slow to load)

        super().prepare(job)

    def run(self, job: Job) -> Run:
        job = job.with_modes()
        frame = job.frame()
        run = self._run_from(job, frame, job.starts(frame))
        for _ in range(0 if job.draws else _DOUBLINGS):
            if _long_enough(job, run):
                break
            ends = np.array([frame.standardise(point) for point in run.points[:, -1]])
            run = _joined(run, self._run_from(replace(job, draws=run.points.shape[1]), frame, ends))
        return run

    def _run_from(self, job: Job, frame: Frame, starts: Floats) -> Run:
        """Run a chain in `frame` from each z in `starts`."""
        import nutpie

        draws, done = self.draws(job), np.zeros(job.chains, dtype=int)

        # nutpie draws each chain's start from a seed. One run for each chain lets us choose them.
        def launch(chain: int) -> Any:
            return nutpie.sample(
                _compiled(job, frame, starts[chain]),
                draws=draws,
                tune=self.tune,
                chains=1,
                cores=1,
                seed=job.seed(),
                target_accept=self.target_accept,
                save_warmup=False,
                progress_bar=False,
                progress_callback=lambda states: done.put(chain, states[0].finished_draws),
                # The blocking call takes Ctrl-C as the end of the run, and returns a short trace.
                blocking=False,
            )

        waiting, finished = list(range(job.chains)), {}
        running: dict[int, Any] = {}
        with progress("Sampling with NUTS", job.chains * (draws + self.tune)) as advance:
            try:
                while waiting or running:
                    while waiting and len(running) < job.cores:
                        chain = waiting.pop(0)
                        running[chain] = launch(chain)
                    for chain in list(running):
                        with suppress(TimeoutError):
                            finished[chain] = running[chain].wait(timeout=0.02)
                            del running[chain]
                    advance(int(done.sum()))
            finally:
                for unfinished in running.values():
                    unfinished.cancel()
        traces = [finished[chain] for chain in range(job.chains)]
        whitened = np.concatenate([trace.posterior["z"].to_numpy() for trace in traces])
        stats = {
            name: np.concatenate([trace.sample_stats[name].to_numpy() for trace in traces])
            for name in _STATS
        }
        told = f"NUTS ran {job.chains} chains, whitened by the curvature at the mode."
        return Run(self.name, frame.points(whitened)[0], stats, (told,))


def _long_enough(job: Job, run: Run) -> bool:
    variables = job.target.variables(run.points.reshape(-1, job.target.size), job.cores)
    scalars = [rows.reshape(*run.points.shape[:2], -1) for rows in variables.values()]
    draws = np.concatenate(scalars, axis=2)
    bulk, tail = chain_ess(draws)
    return not ((split_r_hat(draws) > MAX_R_HAT) | (np.minimum(bulk, 2 * tail) < MIN_ESS)).any()


def _joined(first: Run, second: Run) -> Run:
    return replace(
        first,
        steps=(*first.steps, "The chains were too short, and were doubled."),
        points=np.concatenate([first.points, second.points], axis=1),
        stats={k: np.concatenate([v, second.stats[k]], axis=1) for k, v in first.stats.items()},
    )


def _compiled(job: Job, frame: Frame, start: Floats) -> Any:
    from nutpie.compiled_pyfunc import from_pyfunc

    return from_pyfunc(
        len(start),
        lambda: lambda z: frame.logp_and_gradient(job.target, z),
        lambda *seeds: lambda z: {"z": z.copy()},
        [np.dtype(float)],
        [start.shape],
        ["z"],
        make_initial_point_fn=lambda seed: start.copy(),
    )

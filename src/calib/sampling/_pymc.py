"""PyMC's own step methods and sequential Monte Carlo, on the model's native graph."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from calib.pricing import Floats
from calib.runtime import progress, require

from ._frame import Frame
from ._proposal import kish
from ._sampler import Job, Run, Sampler
from ._target import Target


def standard_model(target: Target, frame: Frame, forgiving: bool = False) -> Any:
    """The posterior as a PyMC model of the frame's z.

    If `forgiving`, a failed solve has a zero gradient, for methods that cannot reject a step.
    """
    import pymc as pm
    import pytensor.tensor as pt
    from pytensor.compile.builders import OpFromGraph

    with pm.Model(model=None) as model:
        z = pm.Flat("z", shape=target.size)
        if forgiving:
            x = z.type()
            z = OpFromGraph(
                [x],
                [x.copy()],
                inline=True,
                pullback=lambda _, __, by: [pt.where(pt.isfinite(by[0]), by[0], 0.0)],
            )(z)
        pm.Potential("posterior", frame.symbolic_logp(target, z))
    return model


def still_frame(target: Target) -> Frame:
    """A frame that stays at the start, for compiling before any mode is known."""
    none = np.zeros(target.size, dtype=bool)
    return Frame((), none, none, target.start, np.zeros((target.size, target.size)))


@contextmanager
def quiet() -> Iterator[None]:
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def _interruptible() -> Iterator[None]:
    """After Ctrl-C, PyMC complains of a trace that is too short to build."""
    try:
        yield
    except ValueError as error:
        if "Not enough samples" in str(error):
            raise KeyboardInterrupt from None
        raise


class _Stepper(Sampler):
    """A step method of PyMC, run in whitened coordinates from starts around the mode."""

    tune: int

    def __post_init__(self) -> None:
        require(self.tune >= 0, "The number of tuning steps cannot be negative.")

    def step_method(self, size: int) -> Any:
        raise NotImplementedError

    def prepare(self, job: Job) -> None:
        super().prepare(job)
        size = job.target.size
        with standard_model(job.target, still_frame(job.target)):
            self.evaluate_once(self.step_method(size), np.zeros(size))

    def evaluate_once(self, step: Any, z: Floats) -> None:
        raise NotImplementedError

    def run(self, job: Job) -> Run:
        import pymc as pm

        job = job.with_modes()
        frame, draws = job.frame(), self.draws(job)
        done = 0

        def count(draw: Any, **_: Any) -> None:
            nonlocal done
            # On one core, PyMC answers Ctrl-C by going on to the next chain.
            if job.cores == 1 and done < draw.chain * (draws + self.tune):
                raise KeyboardInterrupt
            done += 1
            if done % 100 == 0:
                advance(done)

        total = job.chains * (draws + self.tune)
        with (
            standard_model(job.target, frame),
            progress(f"Sampling with {self.name}", total) as advance,
            _interruptible(),
        ):
            trace = pm.sample(
                draws,
                tune=self.tune,
                chains=job.chains,
                cores=job.cores,
                step=self.step_method(job.target.size),
                initvals=[{"z": start} for start in job.starts(frame)],
                random_seed=job.seed(),
                callback=count,
                quiet=True,
                compute_convergence_checks=False,
            )
        # PyMC takes Ctrl-C as the end of the run, and returns a short trace.
        if done < total:
            raise KeyboardInterrupt
        told = f"PyMC's {self.name} ran {job.chains} chains, whitened by the curvature at the mode."
        return Run(self.name, frame.points(trace.posterior["z"].to_numpy())[0], steps=(told,))


@dataclass(frozen=True)
class DEMetropolis(_Stepper):
    """Differential evolution from each chain's own history (PyMC's DEMetropolisZ)."""

    name = "demetropolis"
    default_draws = 5000
    tune: int = 2000

    def step_method(self, size: int) -> Any:
        import pymc as pm

        return pm.DEMetropolisZ(tune="scaling", scaling=0.3 / np.sqrt(size))

    def evaluate_once(self, step: Any, z: Floats) -> None:
        step.delta_logp(z, z)


@dataclass(frozen=True)
class Slice(_Stepper):
    """PyMC's slice sampler, one coordinate at a time."""

    name = "slice"
    tune: int = 100

    def step_method(self, size: int) -> Any:
        import pymc as pm

        return pm.Slice(w=2.0)

    def evaluate_once(self, step: Any, z: Floats) -> None:
        step.logp(z)


@dataclass(frozen=True)
class SMC(Sampler):
    """PyMC's sequential Monte Carlo, tempered from the prior. Each chain is a separate population.

    It needs no mode, so it suits posteriors with several, in up to a few dozen dimensions.

    Parameters
    ----------
    threshold
        The share of effective particles that each stage keeps. Higher means more stages.
    """

    name = "smc"
    default_draws = 1500
    threshold: float = 0.5

    def __post_init__(self) -> None:
        require(0 < self.threshold < 1, "SMC's threshold must lie between 0 and 1.")

    def run(self, job: Job) -> Run:
        import pymc as pm

        model, draws = job.target.model, self.draws(job)
        # Drawn here because PyMC would compile a function for it in every chain.
        starts = [
            job.target.by_value(job.target.prior_draws(draws, job.rng)) for _ in range(job.chains)
        ]
        with quiet(), job.target.in_model(), progress("Sampling with SMC"):
            trace = pm.sample_smc(
                draws,
                model=model,
                start=starts,
                chains=job.chains,
                cores=job.cores,
                random_seed=job.seed(),
                threshold=self.threshold,
                progressbar=False,
                compute_convergence_checks=False,
                idata_kwargs={"include_transformed": True},
            )
        parts = [trace.posterior[v.name].to_numpy() for v in model.value_vars]
        points = np.concatenate([np.reshape(p, (job.chains, draws, -1)) for p in parts], axis=2)
        _, repeats = np.unique(points.reshape(-1, job.target.size), axis=0, return_counts=True)
        told = f"SMC tempered {job.chains} populations of {draws:,} particles from the prior."
        return Run(self.name, points, steps=(told,), held=kish(repeats))

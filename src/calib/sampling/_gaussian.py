"""Gaussian approximations. Their draws are not reweighted; the weights only judge them."""

from dataclasses import dataclass, replace

import numpy as np

from calib.runtime import progress, require

from ._frame import Frame
from ._pareto import smoothed
from ._proposal import Weighted, kish, weighed
from ._pymc import quiet, standard_model, still_frame
from ._sampler import Job, Run, Sampler


def _gaussian_run(sampler: Sampler, job: Job, frame: Frame, told: str) -> Run:
    target, count = job.target, job.chains * sampler.draws(job)

    def drawn(count: int) -> Weighted:
        z = job.rng.standard_normal((count, target.size))
        return weighed(target, frame, z, -0.5 * (z**2).sum(axis=1), job.cores)

    sample = drawn(count)
    weights, pareto_k = smoothed(sample.log_weights)
    # Where the posterior is zero there are no prices to predict with, so those draws are redone.
    while (failed := sample.log_weights == -np.inf).any() and weights.any():
        again = drawn(int(failed.sum()))
        sample.points[failed], sample.log_weights[failed] = again.points, again.log_weights
    points = sample.points.reshape(job.chains, -1, target.size)
    return Run(sampler.name, points, {}, (told,), pareto_k, kish(weights), exact=False)


@dataclass(frozen=True)
class Laplace(Sampler):
    """The Gaussian at the mode, in the coordinates that suit it best."""

    name = "laplace"

    def run(self, job: Job) -> Run:
        job = job.with_modes()
        told = "The draws come from a Gaussian at the mode, and are not corrected."
        return _gaussian_run(self, job, job.frame(), told)


@dataclass(frozen=True)
class ADVI(Sampler):
    """PyMC's variational inference, in coordinates whitened at the mode.

    Parameters
    ----------
    iterations
        Gradient steps, of one solve each.
    full_rank
        Whether to learn correlations beyond those that whitening removes.
    """

    name = "advi"
    iterations: int = 3000
    full_rank: bool = False

    def __post_init__(self) -> None:
        require(self.iterations >= 1, "ADVI needs at least one iteration.")

    def prepare(self, job: Job) -> None:
        super().prepare(job)
        self._fit(job, still_frame(job.target), 0, 1)

    def run(self, job: Job) -> Run:
        job = job.with_modes()
        with progress("Fitting ADVI"):
            frame = self._fit(job, job.frame(), job.seed(), self.iterations)
        told = f"The draws come from {self.iterations:,} steps of ADVI, and are not corrected."
        return _gaussian_run(self, job, frame, told)

    def _fit(self, job: Job, frame: Frame, seed: int, iterations: int) -> Frame:
        import pymc as pm

        with quiet(), standard_model(job.target, frame, forgiving=True):
            fitted = (pm.FullRankADVI if self.full_rank else pm.ADVI)(random_seed=seed).fit(
                iterations,
                # Without the score, PyMC never advances its generator, and fits one fixed draw.
                score=True,
                progressbar=False,
                obj_optimizer=pm.adagrad_window(learning_rate=0.02, n_win=50),
            )
        mean, covariance = (
            moment.eval(mode="FAST_COMPILE") for moment in (fitted.mean, fitted.cov)
        )
        root = frame.root @ np.linalg.cholesky(covariance)
        return replace(frame, centre=frame.centre + frame.root @ mean, root=root)

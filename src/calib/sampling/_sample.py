"""One entry point for every sampler, over any PyMC model."""

import json
import time
from typing import Any

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from calib.pricing import Floats, Operator, SolveCounts, solve_counts
from calib.runtime import InputError, available_cores, choose, progress, require

from ._auto import Auto
from ._gaussian import ADVI, Laplace
from ._importance import Importance
from ._metropolis import Metropolis, WhitenedMetropolis
from ._nuts import NUTS
from ._pymc import SMC, DEMetropolis, Slice
from ._results import to_idata
from ._sampler import Job, Sampler
from ._target import Target

SAMPLERS: tuple[type[Sampler], ...] = (
    Auto,
    Importance,
    NUTS,
    SMC,
    DEMetropolis,
    Slice,
    Metropolis,
    WhitenedMetropolis,
    Laplace,
    ADVI,
)
MAX_DRAWS = 10_000_000

type Seed = int | np.random.Generator | None


def as_sampler(sampler: str | Sampler) -> Sampler:
    """`sampler` itself, or the one with that name at its default settings."""
    return sampler if isinstance(sampler, Sampler) else choose("sampler", sampler, SAMPLERS)()


def check_sizes(draws: int | None, chains: int, cores: int | None) -> None:
    """Refuse numbers of draws, chains or cores that cannot work."""
    require(draws is None or draws >= 4, "A chain needs at least 4 draws, not {}.", draws)
    require(chains >= 1, "There must be at least one chain, not {}.", chains)
    require(cores is None or cores >= 1, "There must be at least one core, not {}.", cores)
    require((draws or 1) * chains <= MAX_DRAWS, f"The limit is {MAX_DRAWS:,} draws in all.")


def sample(
    model: Any = None,
    sampler: str | Sampler = "auto",
    *,
    draws: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    seed: Seed = None,
    predictive: bool = True,
) -> xr.DataTree:
    """Sample the posterior of a PyMC model.

    Parameters
    ----------
    model
        Any model of continuous variables; by default the one in context.
    sampler
        A `Sampler`, or the name of one.
    draws, chains
        Draws in each chain, and chains. Left out, `draws` is 500, or more for the random walks.
    cores
        By default, all. The draws do not depend on it.
    predictive
        Whether to add the posterior predictive and the pointwise log-likelihood.

    Returns
    -------
    xarray.DataTree
        ArviZ data. The attributes of its posterior say what ran, why, and at what cost.
    """
    import pymc as pm

    sampler = as_sampler(sampler)
    check_sizes(draws, chains, cores)
    began = time.perf_counter()
    with progress("Preparing the sampler"):
        target = model if isinstance(model, Target) else Target(pm.modelcontext(model))
        job = Job(target, draws, chains, cores or available_cores(), np.random.default_rng(seed))
        sampler.prepare(job)
    # The cores go to solves. Threaded BLAS would fight them, and make the draws depend on them.
    with threadpool_limits(1):
        before, started = solve_counts(), time.perf_counter()
        run = sampler.run(job)
        seconds, counts = time.perf_counter() - started, solve_counts() - before
        if not np.isfinite(run.points).all():
            raise InputError(f"The sampler {run.sampler} gave draws that are not finite.")
        idata = to_idata(target, run, job.rng if predictive else None, job.cores)
    idata["posterior"].attrs |= {
        "requested_sampler": sampler.name,
        "steps": json.dumps(run.steps),
        "seconds": seconds,
        "setup_seconds": started - began,
        "solves": _cost(target, run.points[0, 0], counts),
        "failed_solves": counts.failures,
    }
    return idata


def _cost(target: Target, point: Floats, counts: SolveCounts) -> float:
    """The work done, in solves: derivatives count at their measured cost."""
    if not counts.adjoints + counts.tangents or not target.operators:
        return float(counts.values)
    times = np.zeros(3)
    for operator, parameters in zip(target.operators, target.parameters(point), strict=True):
        times += np.min([_times(operator, parameters) for _ in range(3)], axis=0)
    return float(np.round(np.dot(counts[:3], times / times[0])))


def _times(operator: Operator, parameters: Floats) -> Floats:
    directions = np.eye(operator.n_parameters)[:8]
    stamps = [time.perf_counter()]
    solution = operator.solve(parameters)
    stamps.append(time.perf_counter())
    solution.tangent(directions)
    stamps.append(time.perf_counter())
    solution.adjoint(solution.prices)
    stamps.append(time.perf_counter())
    return np.diff(stamps) / [1, len(directions), 1]

"""One entry point for every sampler, over any PyMC model."""

import json
import time
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from calib.pricing import Floats, SolveCounts, StandIn, reusing_memory, solve_counts
from calib.runtime import InputError, available_cores, choose, progress, require

from ._auto import Auto
from ._correction import run_with_surrogates
from ._costs import unit_costs
from ._delayed import DelayedAcceptance
from ._gaussian import ADVI, Laplace
from ._importance import Importance
from ._metropolis import Metropolis, WhitenedMetropolis
from ._nuts import NUTS
from ._pymc import SMC, DEMetropolis, Slice
from ._reduced import reduced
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
    DelayedAcceptance,
)
MAX_DRAWS = 10_000_000

type Seed = int | np.random.Generator | None


def as_sampler(sampler: str | Sampler) -> Sampler:
    """`sampler` itself, or the one with that name at its default settings."""
    return sampler if isinstance(sampler, Sampler) else choose("sampler", sampler, SAMPLERS)()


def check_sizes(draws: int | None, chains: int, cores: int | None) -> None:
    """Refuse numbers of draws, chains or cores that cannot work."""
    require(draws is None or draws >= 4, f"A chain needs at least 4 draws, not {draws}.")
    require(chains >= 1, "There must be at least one chain, not {}.", chains)
    require(cores is None or cores >= 1, f"There must be at least one core, not {cores}.")
    require((draws or 1) * chains <= MAX_DRAWS, f"The limit is {MAX_DRAWS:,} draws in all.")


def check_surrogate_use(sampler: Sampler, has_surrogate: bool) -> None:
    """Refuse a sampler that needs a surrogate where there is none."""
    require(
        has_surrogate or not sampler.corrects_surrogates,
        f"{sampler.name} needs a surrogate. Give one with --surrogate, or use auto or nuts.",
    )


def sample(
    model: Any = None,
    sampler: str | Sampler = "auto",
    *,
    draws: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    seed: Seed = None,
    predictive: bool = True,
    corrected: bool = True,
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
    corrected
        Whether the posterior of a model that holds a surrogate is corrected against the exact
        operator, and the surrogate retrained if it is too poor for that.

    Returns
    -------
    xarray.DataTree
        ArviZ data. The attributes of its posterior say what ran, why, and at what cost.
    """
    return sample_target(model, sampler, draws, chains, cores, seed, predictive, corrected)[0]


def sample_target(
    model: Any,
    sampler: str | Sampler,
    draws: int | None,
    chains: int,
    cores: int | None,
    seed: Seed,
    predictive: bool,
    corrected: bool,
) -> tuple[xr.DataTree, list[StandIn]]:
    """As `sample`, and also the surrogates that were used in the end."""
    import pymc as pm

    sampler = as_sampler(sampler)
    check_sizes(draws, chains, cores)
    began = time.perf_counter()
    with progress("Preparing the sampler"):
        target = model if isinstance(model, Target) else Target(pm.modelcontext(model))
        job = Job(target, draws, chains, cores or available_cores(), np.random.default_rng(seed))
        stand_ins = [op for op in target.operators if isinstance(op, StandIn)]
        check_surrogate_use(sampler, bool(stand_ins))
        sampler.prepare(replace(job, target=reduced(target)) if stand_ins else job)
    # The cores go to solves. Threaded BLAS would fight them, and make the draws depend on them.
    with threadpool_limits(1), reusing_memory():
        before, started = solve_counts(), time.perf_counter()
        if stand_ins:
            outcome = run_with_surrogates(sampler, job, corrected)
            run, target, stand_ins = outcome.run, outcome.target, outcome.stand_ins
        else:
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
    if stand_ins:
        idata["posterior"].attrs["surrogate"] = json.dumps(outcome.account(seconds))
    return idata, stand_ins


def _cost(target: Target, point: Floats, counts: SolveCounts) -> float:
    """The work done, in solves: derivatives count at their measured cost."""
    if not counts.adjoints + counts.tangents or not target.operators:
        return float(counts.values)
    times = unit_costs(target, point)
    return float(np.round(np.dot(counts[:3], times / times[0])))

"""Putting surrogates in the place of a problem's operators."""

from dataclasses import replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from calib.pricing import Design, Floats, SurrogateSource
from calib.runtime import InputError, available_cores
from calib.sampling import Job, Mode, Target, design_near_modes

from ._setup import Setup

# Beyond this, no design fills the prior, and training goes straight to the posterior.
_MOST_PRIOR_DIMENSIONS = 12


def with_surrogates(
    setup: Setup, mode: Mode, source: SurrogateSource, rng: np.random.Generator, cores: int | None
) -> Setup:
    """`setup` with a stand-in for each operator, from a recipe or a trained surrogate."""
    if not hasattr(source, "stand_in"):
        raise InputError(
            f"A surrogate is a recipe such as surrogates.ReducedBasis(), not {source!r}."
        )
    if setup.target.size > _MOST_PRIOR_DIMENSIONS:
        # The mode was found on a coarser grid, and may be many deviations from this one's.
        with threadpool_limits(1):
            setup, mode = setup.at_mode(cores)
    target = setup.target
    job = Job(target, None, 1, cores or available_cores(), rng, (mode,))
    ends = np.cumsum([operator.n_outputs for operator in setup.operators])
    scales = np.split(setup.noise.unit(setup.scales), ends[:-1])
    stand_ins = []
    with threadpool_limits(1):
        for operator, own_scales in zip(setup.operators, scales, strict=True):
            position = target.operators.index(operator)
            if target.size <= _MOST_PRIOR_DIMENSIONS:
                design: Design = partial(prior_design, target, position)
                region = "the prior"
            else:
                design, region = design_near_modes(job, position), "the posterior"
            stand_ins.append(source.stand_in(operator, design, region, own_scales, rng, cores))
    return replace(setup, stand_ins=tuple(stand_ins))


def prior_design(target: Target, position: int, count: int, rng: np.random.Generator) -> Floats:
    """An operator's parameters at a Sobol design over the prior."""
    return np.array([target.parameters(x)[position] for x in target.prior_design(count, rng)])

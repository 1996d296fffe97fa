"""A sampler's draws as ArviZ data."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from calib.pricing import Floats
from calib.runtime import progress, require

from ._sampler import Run
from ._target import Target

# Groups with one entry for each draw and observation are thinned to about this many entries.
_MAX_ENTRIES = 4_000_000
_MAX_DRAWS = 4000
_LEAST_DRAWS = 200
_CHUNK_ENTRIES = 500_000


def dataset(model: Any, arrays: Mapping[str, Floats], **leading: Any) -> xr.Dataset:
    """Arrays with the model's dimensions, after the `leading` ones, given with their labels."""
    variables, coords = {}, dict(leading)
    for name, array in arrays.items():
        given = model.named_vars_to_dims.get(name) or [None] * (array.ndim - len(leading))
        dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(given)]
        for dim, length in zip(dims, array.shape[len(leading) :], strict=True):
            labels = model.coords.get(dim)
            coords[dim] = np.arange(length) if labels is None else np.array(labels)
        variables[name] = ([*leading, *dims], array)
    return xr.Dataset(variables, coords)


def by_draw(model: Any, rows: Mapping[str, Floats], chains: int, draws: Any) -> xr.Dataset:
    """Rows of draws, chain after chain, as a group of ArviZ data."""
    shaped = {name: array.reshape(chains, -1, *array.shape[1:]) for name, array in rows.items()}
    return dataset(model, shaped, chain=np.arange(chains), draw=draws)


def thinned(chains: int, draws: int, observations: int) -> np.ndarray:
    """The draws of each chain to keep in a group that has an entry for every observation."""
    wanted = np.clip(_MAX_ENTRIES // observations, _LEAST_DRAWS, _MAX_DRAWS)
    return np.arange(0, draws, -(-chains * draws // wanted))


def observed_values(model: Any) -> dict[str, Floats]:
    from pymc.pytensorf import extract_obs_data

    return {rv.name: extract_obs_data(model.rvs_to_values[rv]) for rv in model.observed_RVs}


def observation_rows(
    target: Target, points: Floats, rng: np.random.Generator, cores: int | None
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """The pointwise log-likelihood and a predictive draw at each point, in bounded memory."""
    size = sum(np.size(values) for values in observed_values(target.model).values())
    step = max(_CHUNK_ENTRIES // size, 16)
    chunks = [
        target.observations(rows, target.prices(rows, cores), rng)
        for rows in np.split(points, range(step, len(points), step))
    ]
    log_likelihood, predicted = (
        {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        for parts in zip(*chunks, strict=True)
    )
    return log_likelihood, predicted


def prior_groups(
    target: Target, draws: int, rng: np.random.Generator, predictive: bool
) -> dict[str, xr.Dataset]:
    """The groups `prior` and, if asked for, `prior_predictive`, without draws whose solve fails."""
    points = target.prior_draws(draws, rng)
    if predictive:
        points = points[target.logp_batch(points) > -np.inf]
        require(len(points) > 0, "No draw from the prior can be priced. Check the priors.")
    rows = {"prior": target.variables(points)}
    if predictive:
        rows["prior_predictive"] = observation_rows(target, points, rng, None)[1]
    return {k: by_draw(target.model, group, 1, np.arange(len(points))) for k, group in rows.items()}


def to_idata(target: Target, run: Run, rng: np.random.Generator | None, cores: int) -> xr.DataTree:
    """The run's groups. With an `rng`, they include the predictive and the log-likelihood."""
    model, (chains, draws, size) = target.model, run.points.shape
    variables = target.variables(run.points.reshape(-1, size), cores)
    groups = {"posterior": by_draw(model, variables, chains, np.arange(draws))}
    facts = {"sampler": run.sampler, "exact": int(run.exact), "faults": json.dumps(run.faults)}
    measures = {"held": run.held, "pareto_k": run.pareto_k, "weighted_ess": run.weighted_ess}
    groups["posterior"].attrs = facts | {k: v for k, v in measures.items() if not np.isnan(v)}
    stats = {name: values.ravel() for name, values in run.stats.items()}
    stats["point"] = run.points.reshape(-1, size)
    groups["sample_stats"] = by_draw(model, stats, chains, np.arange(draws))

    fixed = {variable.name: variable.get_value() for variable in model.data_vars}
    groups["constant_data"] = dataset(model, fixed)

    observed = observed_values(model)
    if observed:
        groups["observed_data"] = dataset(model, observed)
    if observed and rng is not None:
        count = sum(np.size(values) for values in observed.values())
        kept = thinned(chains, draws, count)
        with progress("Predicting the quotes"):
            rows = observation_rows(target, run.points[:, kept].reshape(-1, size), rng, cores)
        for name, group in zip(("log_likelihood", "posterior_predictive"), rows, strict=True):
            groups[name] = by_draw(model, group, chains, kept)
    return xr.DataTree.from_dict(groups)

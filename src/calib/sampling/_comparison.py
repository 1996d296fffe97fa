"""Samplers side by side on one posterior."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from calib.runtime import Choice, progress

from ._diagnostics import columns, diagnose
from ._sample import sample
from ._sampler import Sampler
from ._target import Target

_COLUMNS = (
    "sampler ess_bulk r_hat solves seconds ess_tail divergences pareto_k weighted_ess "
    "setup_seconds "
    "ess_per_second ess_per_solve distance exact converged rank method status"
)
_QUANTILES = (np.arange(200) + 0.5) / 200


def distance(idata: xr.DataTree, reference: xr.DataTree) -> float:
    """The largest Wasserstein distance between two marginals, in the reference's deviations."""
    own, other = (columns(run["posterior"])[1] for run in (idata, reference))
    gaps = np.quantile(own, _QUANTILES, axis=(0, 1)) - np.quantile(other, _QUANTILES, axis=(0, 1))
    spread = other.std(axis=(0, 1))
    return float(np.max(np.abs(gaps).mean(axis=0)[spread > 0] / spread[spread > 0]))


def labelled[T: Choice](samplers: Sequence[T]) -> dict[str, T]:
    """Samplers, or other choices, by name, numbered where a name comes twice."""
    names = [sampler.name for sampler in samplers]
    return {
        f"{name} #{names[: i + 1].count(name)}" if names.count(name) > 1 else name: sampler
        for i, (name, sampler) in enumerate(zip(names, samplers, strict=True))
    }


def run_all(
    target: Target, entries: Mapping[str, tuple[Sampler, Target]], seed: int, **sizes: Any
) -> tuple[pd.DataFrame, dict[str, xr.DataTree], xr.DataTree | None]:
    """The table, each sampler's draws, and the reference run if it converged.

    Each of the `entries` has its own form of `target`: itself, or one with surrogates.
    """
    with progress("Reference run"):
        reference = sample(
            target,
            draws=2000,
            cores=sizes["cores"],
            seed=np.random.default_rng([seed, 1]),
            predictive=False,
        )
    trusted = reference if diagnose(reference).converged else None
    rows, runs = [], {}
    for name, (sampler, own) in entries.items():
        try:
            with progress(f"Sampling with {name}"):
                runs[name] = sample(own, sampler, seed=seed, predictive=False, **sizes)
        except Exception as error:  # a sampler that fails stays in the table
            reason = str(error).strip().splitlines()[0] if str(error).strip() else repr(error)
            rows.append({"sampler": name, "converged": False, "status": f"failed: {reason}"})
        else:
            rows.append(_row(runs[name], trusted) | {"sampler": name})
    table = pd.DataFrame(rows).reindex(columns=_COLUMNS.split())
    table = table.sort_values(["converged", "exact", "ess_per_second"], ascending=False)
    table["rank"] = np.where(table["converged"], np.arange(len(table)) + 1, np.nan)
    return table.reset_index(drop=True), runs, trusted


def _row(idata: xr.DataTree, reference: xr.DataTree | None) -> dict[str, Any]:
    checks, facts = diagnose(idata), idata["posterior"].attrs
    trainings = json.loads(facts.get("surrogate", "{}")).get("trainings", [])[:1]
    training = sum(each["solve_seconds"] + each["train_seconds"] for each in trainings)
    status = "converged" if checks.exact else "approximate"
    return vars(checks) | {
        "method": checks.sampler,
        "r_hat": checks.r_hat if np.isnan(checks.weighted_ess) else np.nan,
        "solves": facts["solves"],
        "seconds": facts["seconds"],
        "setup_seconds": facts["setup_seconds"] + training,
        "ess_per_second": checks.ess_bulk / facts["seconds"],
        "ess_per_solve": checks.ess_bulk / facts["solves"] if facts["solves"] else np.nan,
        "distance": np.nan if reference is None else distance(idata, reference),
        "converged": checks.converged,
        "status": status if checks.converged else f"not converged: {'; '.join(checks.faults)}",
    }

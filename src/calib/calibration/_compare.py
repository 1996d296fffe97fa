"""Compare samplers on one problem, and models on one set of quotes."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from calib.pricing import SurrogateSource
from calib.runtime import card, require
from calib.sampling import (
    Sampler,
    Target,
    as_sampler,
    check_sizes,
    check_surrogate_use,
    columns,
    labelled,
    run_all,
)

from ._calibration import Calibration
from ._findings import INTERNAL
from ._fit import Fit


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes
    ----------
    table
        One row a sampler, best first. Only those that converged have a `rank`.
    runs, reference
        Each sampler's draws, and a longer run of `auto`, if that converged.
    models
        With several models, their ranking by LOO.
    """

    table: pd.DataFrame
    runs: Mapping[str, xr.DataTree]
    reference: xr.DataTree | None
    models: pd.DataFrame | None = None

    @property
    def _brief(self) -> list[pd.DataFrame]:
        shown = ["sampler", "ess_bulk", "r_hat", "solves", "seconds", "distance", "status"]
        return [self.table[shown], *([] if self.models is None else [self.models])]

    def __repr__(self) -> str:
        return "\n\n".join(
            table.to_string(index=False, float_format="{:.4g}".format) for table in self._brief
        )

    def _repr_html_(self) -> str:
        return card("Comparison", *self._brief)

    @property
    def parameters(self) -> list[str]:
        """The scalars' labels, with those of small variables first."""
        if not self.runs:
            return []
        posterior = next(iter(self.runs.values()))["posterior"].to_dataset()
        names = sorted(set(posterior) - set(INTERNAL), key=lambda n: (posterior[n].size, str(n)))
        return columns(posterior[names])[0]


def compare(
    problem: Any,
    samplers: Sequence[str | Sampler] = ("auto", "nuts"),
    *,
    draws: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    seed: int = 0,
    surrogate: SurrogateSource | None = None,
    corrected: bool = True,
) -> Comparison:
    """Run each sampler on the same posterior from the same start, and measure it.

    Parameters
    ----------
    problem
        A `Calibration` or a PyMC model. Or several calibrations to the same quotes, as a list or
        by name: the samplers are compared on the first, and the models are ranked by LOO.
    samplers
        Samplers or their names. One that fails stays in the table, with its reason.
    surrogate
        As for `Calibration.fit`. Each sampler then also runs through it, as "NAME+surrogate".
    draws, chains, cores, seed, corrected
        As for `sample`.
    """
    chosen = labelled(
        [as_sampler(s) for s in ([samplers] if isinstance(samplers, str) else samplers)]
    )
    require(len(chosen) > 0, "Name at least one sampler.")
    check_sizes(draws, chains, cores)
    if isinstance(problem, Sequence):
        problem = labelled_problems(problem)
    several = dict(problem) if isinstance(problem, Mapping) else {}
    require(len(several) > 0 or not isinstance(problem, Mapping), "Give at least one problem.")
    first = next(iter(several.values()), problem)
    for name, other in several.items():
        same = np.array_equal(other.data.quoted, first.data.quoted)
        require(
            same,
            "LOO needs the same quotes under every model, and {} has others. Give all one `trim`.",
            name,
        )

    require(surrogate is None or isinstance(first, Calibration), "Put the surrogate in your model.")
    if isinstance(first, Calibration):
        for sampler in chosen.values():
            check_surrogate_use(sampler, surrogate is not None)

    target = first.setup.target if isinstance(first, Calibration) else Target(first)
    entries = {
        k: (v, target) for k, v in chosen.items() if not (surrogate and v.corrects_surrogates)
    }
    if surrogate is not None:
        fast = first.target_with(surrogate, seed, cores)
        entries |= {k + "+surrogate" * (k in entries): (v, fast) for k, v in chosen.items()}
    sizes = {"draws": draws, "chains": chains, "cores": cores, "corrected": corrected}
    table, runs, reference = run_all(target, entries, seed, **sizes)
    if len(several) < 2:
        return Comparison(table, runs, reference)
    fits = {name: other.fit(cores=cores, seed=seed) for name, other in several.items()}
    return Comparison(table, runs, reference, rank_models(fits))


def labelled_problems(problems: Sequence[Calibration]) -> dict[str, Calibration]:
    return dict(zip(labelled([problem.model for problem in problems]), problems, strict=True))


def rank_models(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """Fits to the same quotes, by Pareto-smoothed leave-one-out cross-validation, best first."""
    import arviz_stats

    # A quote whose Pareto k is high, or overflows, is counted in the table.
    with warnings.catch_warnings(), np.errstate(over="ignore", invalid="ignore"):
        warnings.filterwarnings("ignore", "Estimated shape parameter")
        loos = {
            name: arviz_stats.loo(fit.idata, pointwise=True, reff=1.0) for name, fit in fits.items()
        }
    best = max(loos.values(), key=lambda loo: loo.elpd).elpd_i.to_numpy()
    rows = [
        {
            "model": name,
            "elpd": loo.elpd,
            "se": loo.se,
            "difference": (gaps := loo.elpd_i.to_numpy() - best).sum(),
            "difference_se": np.sqrt(len(gaps) * gaps.var()),
            "p": loo.p,
            "high_pareto_k": int((~(loo.pareto_k <= loo.good_k)).sum()),
            "converged": fits[name].diagnostics.converged,
        }
        for name, loo in loos.items()
    ]
    return pd.DataFrame(rows).sort_values(["converged", "elpd"], ascending=False, ignore_index=True)

"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman, 2018).

Parameters are drawn from the prior, quotes are simulated from them, and the posterior is sampled.
If model and sampler are right, the true values' ranks among the draws are uniform.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

from calib.runtime import Finding, progress, require
from calib.sampling import Sampler, Target, as_sampler, columns, prior_groups, sample

from ._calibration import Calibration

_RANKED_DRAWS = 99
_LEVEL = 0.01
_DEGREES = np.arange(1, 5)


@dataclass(frozen=True)
class SimulationCheck:
    """`ranks` has a row for each data set and a column for each parameter, between 0 and 1."""

    ranks: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """For each parameter, the 90% intervals' coverage and the p-value of uniform ranks."""
        # Neyman's smooth test: its first terms are the bias and the width of the intervals.
        legendre = special.eval_legendre(_DEGREES[:, None, None], 2 * self.ranks.to_numpy() - 1)
        statistic = len(self.ranks) * (2 * _DEGREES + 1) @ legendre.mean(axis=1) ** 2
        coverage = ((self.ranks > 0.05) & (self.ranks < 0.95)).mean()
        table = pd.DataFrame(
            {"coverage_90": coverage, "p_value": stats.chi2.sf(statistic, len(_DEGREES))}
        )
        return table.rename_axis("parameter")

    @property
    def passed(self) -> bool:
        """Whether all ranks are uniform, at a level of 1% for all parameters together."""
        return bool(self.table["p_value"].min() >= _LEVEL / self.ranks.shape[1])

    def finding(self) -> Finding:
        worst = self.table["p_value"].idxmin()
        coverage, p_value = self.table.loc[worst]
        detail = (
            f"Over {len(self.ranks)} data sets, the least uniform ranks are those of {worst} "
            f"(p = {p_value:.2g}), whose 90% intervals cover {coverage:.0%}."
        )
        return Finding(
            *(("good", "Calibrated.") if self.passed else ("failed", "Not calibrated.")), detail
        )

    def __repr__(self) -> str:
        return str(self.finding())


def simulation_check(
    problem: Calibration,
    datasets: int = 200,
    sampler: Sampler | str = "auto",
    *,
    simulated_by: Calibration | None = None,
    draws: int | None = None,
    cores: int | None = None,
    seed: int = 0,
) -> SimulationCheck:
    """Check that `sampler` gives `problem` intervals that cover as they claim.

    The data sets have the problem's contracts. They come from the problem itself, or from
    `simulated_by`, which shows what a wrong prior or likelihood would cost.
    """
    require(datasets >= 20, "A simulation check needs at least 20 data sets, not {}.", datasets)
    sampler, source = as_sampler(sampler), simulated_by or problem
    require(len(source.data) == len(problem.data), "Both problems need the same contracts.")
    rng = np.random.default_rng(seed)
    # A noise that learns has its likelihood, that of a summary of the quotes, only after a pilot.
    own, other = (p.setup if p.noise.learns else p.unsized for p in (problem, source))
    simulated = prior_groups(other.target, datasets, rng, predictive=True)
    labels, truths = columns(simulated["prior"])
    model, rows = own.build(), []
    (observed,) = model.observed_RVs
    require(
        observed.name in simulated["prior_predictive"], "Both problems need the same kind of noise."
    )
    with progress("Fitting simulated data", datasets) as advance:
        for truth, quoted in zip(
            truths[0], simulated["prior_predictive"][observed.name][0], strict=True
        ):
            model.rvs_to_values[observed].set_value(quoted.to_numpy())
            idata = sample(
                Target(model), sampler, draws=draws, cores=cores, seed=rng, predictive=False
            )
            names, posterior = columns(idata["posterior"])
            flat = pd.DataFrame(posterior.reshape(-1, len(names)), columns=names)
            spaced = flat.iloc[np.linspace(0, len(flat) - 1, _RANKED_DRAWS).astype(int)]
            true = pd.Series(truth, labels).reindex(names).dropna()
            rows.append(((spaced[true.index] < true).sum() + 0.5) / (_RANKED_DRAWS + 1))
            advance(len(rows))
    return SimulationCheck(pd.DataFrame(rows))

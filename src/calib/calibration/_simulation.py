"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman, 2018).

Parameters are drawn from the prior, quotes are simulated from them, and the posterior is sampled.
If model and sampler are right, the true values' ranks among the draws are uniform.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from calib.pricing import Floats
from calib.runtime import Finding, card, has_workers, map_on_workers, progress, require
from calib.sampling import Sampler, Target, as_sampler, columns, prior_groups, sample

from ._calibration import Calibration
from ._setup import Setup

_RANKED_DRAWS = 99
_DATASETS_A_JOB = 5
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
            {"coverage_90": coverage, "p_value": special.chdtrc(len(_DEGREES), statistic)}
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

    def _repr_html_(self) -> str:
        return card("Simulation-based calibration", self.finding(), self.table)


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
    `simulated_by`, which shows what a wrong prior or likelihood would cost. Inside
    `using_workers`, the fits go to the workers.
    """
    require(datasets >= 20, "A simulation check needs at least 20 data sets, not {}.", datasets)
    sampler, source = as_sampler(sampler), simulated_by or problem
    require(len(source.data) == len(problem.data), "Both problems need the same contracts.")
    rng = np.random.default_rng(seed)
    # A noise that learns has its likelihood, that of a summary of the quotes, only after a pilot.
    own, other = (p.setup if p.noise.learns else p.unsized for p in (problem, source))
    simulated = prior_groups(other.target, datasets, rng, predictive=True)
    labels, truths = columns(simulated["prior"])
    (observed,) = own.target.model.observed_RVs
    require(
        observed.name in simulated["prior_predictive"], "Both problems need the same kind of noise."
    )
    quoted = simulated["prior_predictive"][observed.name][0].to_numpy()
    # Each data set has its own generator, so the ranks do not depend on who fits which.
    truth = (pd.Series(row, labels) for row in truths[0])
    cases = list(zip(truth, quoted, rng.spawn(len(quoted)), strict=True))
    jobs = [cases[i : i + _DATASETS_A_JOB] for i in range(0, len(cases), _DATASETS_A_JOB)]
    # The copy leaves the compiled model behind, which cannot be sent to a worker.
    rank = partial(_ranks, replace(own), sampler, draws, 1 if has_workers() else cores)
    rows: dict[int, pd.Series] = {}
    with (
        progress("Fitting simulated data", datasets) as advance,
        map_on_workers(rank, jobs) as done,
    ):
        for position, found in done:
            rows |= dict(enumerate(found, position * _DATASETS_A_JOB))
            advance(len(rows))
    return SimulationCheck(pd.DataFrame([rows[i] for i in sorted(rows)]))


def _ranks(
    setup: Setup,
    sampler: Sampler,
    draws: int | None,
    cores: int | None,
    cases: list[tuple[pd.Series, Floats, np.random.Generator]],
) -> list[pd.Series]:
    """For each case of true values, quotes and generator, the values' ranks in the posterior."""
    model, rows = setup.build(), []
    (observed,) = model.observed_RVs
    for truth, quoted, rng in cases:
        model.rvs_to_values[observed].set_value(quoted)
        idata = sample(Target(model), sampler, draws=draws, cores=cores, seed=rng, predictive=False)
        names, posterior = columns(idata["posterior"])
        flat = pd.DataFrame(posterior.reshape(-1, len(names)), columns=names)
        spaced = flat.iloc[np.linspace(0, len(flat) - 1, _RANKED_DRAWS).astype(int)]
        true = truth.reindex(names).dropna()
        rows.append(((spaced[true.index] < true).sum() + 0.5) / (_RANKED_DRAWS + 1))
    return rows

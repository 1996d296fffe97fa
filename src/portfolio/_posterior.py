"""The market model's posterior: what it predicts, and how sure that leaves an allocation."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calib.pricing import Floats, Ints
from calib.runtime import Finding, InputError, progress, require, require_count

from . import _solver
from ._constraints import Constraints
from ._estimates import Estimates
from ._local_search import LocalSearch
from ._moments import shrunk
from ._objectives import CVaR, MeanVariance, Objective
from ._returns import Returns

if TYPE_CHECKING:
    import xarray as xr

_FEWEST_SCENARIOS = 2_000
_QUANTILES = {"q05": 0.05, "median": 0.5, "q95": 0.95}


@dataclass(frozen=True, eq=False)
class Intervals:
    """Posterior medians and 90% intervals, in the columns `q05`, `median` and `q95`.

    Attributes
    ----------
    figures
        The given portfolio's expected return and volatility, and its CVaR under that objective.
    weights
        For each asset, the weight that would be best if the parameters were known. `held` is the
        probability that it is not zero.
    """

    figures: pd.DataFrame
    weights: pd.DataFrame


class MarketPosterior:
    """Draws of the market model. `idata` is ordinary ArviZ data, with parameters per period.

    The model treats residuals as independent. Predictions put back their Ledoit-Wolf correlation
    and their observed tails, so that two stocks of one sector do not pass for a hedge.
    """

    def __init__(self, idata: "xr.DataTree", returns: Returns, seed: int = 0) -> None:
        self.idata, self.returns, self._seed = idata, returns, seed
        draws = idata["posterior"].to_dataset().stack(sample=("chain", "draw"))
        self._alpha, self._beta, self._sigma, self._market_mean, self._market_sd = (
            draws[name].transpose("sample", ...).to_numpy().reshape(draws.sizes["sample"], -1)
            for name in ("alpha", "beta", "sigma", "market_mean", "market_sd")
        )
        self._means = returns.periods_per_year * (self._alpha + self._beta * self._market_mean)
        self._shocks = _standard(returns.residuals)
        self._correlation, self._shrinkage = shrunk(self._shocks)

    def verdict(self) -> Finding:
        """Whether the chains can be trusted."""
        import arviz as az

        posterior = self.idata["posterior"].to_dataset()
        r_hat, ess = (
            np.concatenate([values.to_numpy().ravel() for values in check(posterior).values()])
            for check in (az.rhat, az.ess)
        )
        divergences = int(self.idata["sample_stats"]["diverging"].sum())
        detail = (
            f"The largest R-hat is {r_hat.max():.3f}, the fewest effective draws are "
            f"{ess.min():,.0f}, and {divergences} of {len(self._means):,} draws diverged."
        )
        if r_hat.max() < 1.05 and ess.min() > 100 and divergences <= 0.01 * len(self._means):
            return Finding("good", "The market model's sampler converged.", detail)
        return Finding("failed", "The market model's sampler did not converge.", detail)

    def _noise(self, days: Ints, rng: np.random.Generator) -> Floats:
        """Standardised residuals of `days`, mixed with unrelated ones to shrink correlations."""
        other_days = rng.integers(len(self._shocks), size=(len(days), self._shocks.shape[1]))
        unrelated = np.take_along_axis(self._shocks, other_days, axis=0)
        return (1 - self._shrinkage) ** 0.5 * self._shocks[days] + self._shrinkage**0.5 * unrelated

    @cached_property
    def _history(self) -> tuple[Floats, Floats]:
        """Standardised moves of the market and of the residuals, each real day equally often."""
        periods = len(self._shocks)
        days = np.tile(np.arange(periods), -(-_FEWEST_SCENARIOS // periods))
        noise = self._noise(days, np.random.default_rng(self._seed))
        return _standard(self.returns.market)[days, None], _standard(noise)

    def _estimates(self, draws: Ints, with_scenarios: bool) -> Estimates:
        """The predictive distribution under the mixture of `draws`."""
        periods, means, sigma = (
            self.returns.periods_per_year,
            self._means[draws],
            self._sigma[draws],
        )
        loadings, doubts = self._beta[draws] * self._market_sd[draws], means - means.mean(axis=0)
        covariance = periods * (loadings.T @ loadings + sigma.T @ sigma * self._correlation)
        scenarios = None
        if with_scenarios:
            market, noise = self._history
            each = np.random.default_rng(self._seed).integers(len(draws), size=len(market))
            scenarios = means[each] / periods + loadings[each] * market + sigma[each] * noise
        return Estimates(
            means.mean(axis=0),
            (covariance + doubts.T @ doubts) / len(draws),
            scenarios=scenarios,
            beta=self._beta[draws].mean(axis=0),
            market_variance=periods * float(np.mean(self._market_sd[draws] ** 2)),
            assets=self.returns.assets,
            notes=self.returns.notes,
        )

    def estimates(self) -> Estimates:
        """The posterior predictive: moments of a year's return, and scenarios of one period's.

        The covariance includes the doubt about the means.
        """
        return self._estimates(np.arange(len(self._means)), with_scenarios=True)

    def scenarios(self, market_paths: ArrayLike) -> Estimates:
        """The assets' returns over the whole length of each of a generator's market paths.

        `market_paths` holds log returns (paths, length), at the price table's frequency. Each path
        gets its own draw of the parameters and its own residuals.
        """
        paths = np.asarray(market_paths, dtype=float)
        if paths.ndim != 2 or len(paths) < 2 or not paths.size:
            raise InputError(f"Market paths need the shape (paths, length), not {paths.shape}.")
        message = "Market paths must hold log returns as decimals, but one value is {:g}."
        require(np.abs(paths) < 1, message, paths)
        rng = np.random.default_rng(self._seed)
        draws = rng.integers(len(self._means), size=len(paths))
        alpha, beta, sigma = self._alpha[draws], self._beta[draws], self._sigma[draws]
        growth = np.ones_like(alpha)
        for market in np.expm1(paths.T):
            noise = self._noise(rng.integers(len(self._shocks), size=len(paths)), rng)
            growth *= np.maximum(1 + alpha + beta * market[:, None] + sigma * noise, 0)
        estimates = Estimates.from_scenarios(growth - 1, self.returns.assets)
        estimates.beta = self._beta.mean(axis=0)
        estimates.market_variance = float(np.expm1(paths.sum(axis=1)).var(ddof=1))
        estimates.notes = self.returns.notes
        return estimates

    def intervals(
        self,
        weights: pd.Series,
        objective: Objective | None = None,
        constraints: Constraints | None = None,
        draws: int = 200,
    ) -> Intervals:
        """Intervals for the portfolio `weights`, and for the best weights, from `draws` solves.

        Under a draw for which a target volatility is out of reach, the least variance is best.
        """
        require_count("draws", draws, least=2)
        assets, objective = self.returns.assets, objective or MeanVariance()
        outside = weights.drop(assets, errors="ignore")
        require(outside == 0, "The model has no asset {!r}.", outside.index.astype(object))
        held = weights.reindex(assets, fill_value=0).to_numpy(float)
        residual = self._sigma * held
        variances = (self._market_sd[:, 0] * (self._beta @ held)) ** 2
        variances += np.einsum("da,da->d", residual @ self._correlation, residual)
        figures = {
            "expected_return": self._means @ held,
            "volatility": np.sqrt(self.returns.periods_per_year * np.maximum(variances, 0)),
        }
        limits, tailed = (constraints or Constraints()).on(assets), isinstance(objective, CVaR)
        best, risks = [], []
        chosen = np.unique(np.linspace(0, len(self._means) - 1, draws).astype(int))
        with progress("Solving under posterior draws", len(chosen)) as advance:
            for draw in chosen:
                problem = _solver.problem_of(self._estimates(draw[None], tailed), objective, limits)
                (program,) = _solver.programs_of(problem, objective, np.array([objective.level]))
                optimum = program.relaxed(held)
                best.append(
                    (optimum if limits.convex else LocalSearch(program, optimum).best).weights
                )
                risks.append(problem.risk(held))
                advance(len(best))
        if tailed:
            figures["cvar"] = np.array(risks)
        rows = [np.quantile(values, list(_QUANTILES.values())) for values in figures.values()]
        spread = np.quantile(best, list(_QUANTILES.values()), axis=0).T
        return Intervals(
            pd.DataFrame(rows, list(figures), list(_QUANTILES)),
            pd.DataFrame(spread, assets, list(_QUANTILES)).assign(
                held=np.mean(np.array(best) != 0, 0)
            ),
        )


def _standard(values: Floats) -> Floats:
    """Columns with mean 0 and deviation 1. One that only rounding moves becomes 0."""
    deviation = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(deviation > 1e-13, deviation, np.inf)

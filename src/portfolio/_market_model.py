"""The Bayesian market model in PyMC:  rᵢₜ = αᵢ + βᵢ mₜ + σᵢ εᵢₜ,  with α and β shrunk.

The likelihood is written in each regression's sufficient statistics, so its cost does not grow with
the history. α and β are drawn from their exact Gaussian conditionals, so the sampler meets a few
hyperparameters and otherwise nearly independent unit normals: no funnel, for any number of assets.
"""

from collections.abc import Hashable
from functools import cache
from typing import Any

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from calib.pricing import Floats
from calib.runtime import available_cores, progress, require_count

from ._posterior import MarketPosterior
from ._returns import Returns, returns_of
from ._trainers import Seed

_PER_ASSET = ("alpha", "beta", "sigma")
_SHARED = ("market_mean", "market_sd", "alpha_mean", "alpha_spread", "beta_mean", "beta_spread")
_SMALLEST_SIZE = 32
# The data is one vector, since nutpie takes seconds to compile each further variable: these rows
# of one value an asset, after the market's facts.
_ROWS = ("periods", "freedom", "deviation", "mean", "slope", "index_mean", "index_squares", "real")
_FACTS = 6


class MarketModel:
    """A market model of a price table. The parameters are those of `sample_estimates`.

    Parameters are per period. With s the typical asset's volatility and sₘ the market's, and
    with α and the means stated per year, the priors are

        αᵢ ~ N(alpha_mean, alpha_spread)    alpha_mean ~ N(0, 0.1 s)    alpha_spread ~ LN(0.1 s, 1)
        βᵢ ~ N(beta_mean, beta_spread)      beta_mean ~ N(1, 0.5)       beta_spread ~ LN(0.4, 0.7)
        market_mean ~ N(0.3 sₘ, 0.5 sₘ)     flat on the logarithms of σᵢ and market_sd

    where LN gives the median and the deviation of the logarithm.
    """

    def __init__(
        self,
        prices: pd.DataFrame,
        market: Hashable | None = None,
        periods_per_year: float | None = None,
    ) -> None:
        self.returns = returns_of(prices, market, periods_per_year)

    def to_pymc(self) -> pm.Model:
        """An ordinary PyMC model."""
        return _model(_statistics(self.returns, len(self.returns.assets)))

    def fit(self, draws: int = 1000, chains: int = 2, seed: Seed = 0) -> MarketPosterior:
        """Sample with nutpie. One compilation serves all tables with about as many assets."""
        require_count("draws", draws, least=10)
        require_count("chains", chains)
        assets, rng = self.returns.assets, np.random.default_rng(seed)
        size = max(_SMALLEST_SIZE, 2 ** int(np.ceil(np.log2(len(assets)))))
        with progress("Sampling the market model"):
            trace = nutpie.sample(
                _compiled(size).with_data(statistics=_statistics(self.returns, size)),
                draws=draws,
                tune=400,
                chains=chains,
                cores=min(chains, available_cores()),
                seed=int(rng.integers(2**32)),
                target_accept=0.85,
                save_warmup=False,
                progress_bar=False,
            )
        posterior = trace["posterior"].to_dataset()[[*_PER_ASSET, *_SHARED]]
        # After Ctrl-C, nutpie returns what it has as if it were done.
        if posterior.sizes["draw"] < draws or posterior["market_mean"].isnull().any():
            raise KeyboardInterrupt
        posterior = posterior.isel(asset=slice(len(assets))).assign_coords(asset=list(assets))
        statistics = trace["sample_stats"].to_dataset()[["diverging", "n_steps", "energy", "logp"]]
        groups = {"posterior": posterior.drop_attrs(), "sample_stats": statistics.drop_attrs()}
        return MarketPosterior(
            xr.DataTree.from_dict(groups), self.returns, int(rng.integers(2**32))
        )


def _degrees_of_freedom(residuals: Floats, periods: Floats, fitted: int) -> Floats:
    """What the residuals say about their variance, which is less when their tails are fat."""
    squares = np.maximum((residuals**2).sum(axis=0), 1e-100)
    kurtosis = periods * (residuals**4).sum(axis=0) / squares**2
    return (periods - fitted) * 2 / (np.maximum(kurtosis, 3) - 1)


def _statistics(returns: Returns, size: int) -> Floats:
    """The model's data, padded to `size` assets with ones that tell it nothing."""
    fit, market = returns.regression, returns.market
    typical = max(float(np.median(returns.filled.std(axis=0))), 0.1 * market.std())
    deviation = np.sqrt((fit.residuals**2).sum(axis=0) / (fit.periods - 2))
    per_asset = {
        "periods": fit.periods,
        "freedom": _degrees_of_freedom(fit.residuals, fit.periods, 2),
        "deviation": np.maximum(deviation, 1e-6 * typical),
        "mean": fit.mean,
        "slope": fit.slope,
        "index_mean": fit.market_mean,
        "index_squares": fit.market_squares,
    }
    padding = 0, size - len(fit.mean)
    freedom = _degrees_of_freedom(market - market.mean(), np.array(len(market)), 1)
    facts = len(market), freedom, market.mean(), market.std(ddof=1), typical
    rows = {name: np.pad(values, padding, mode="edge") for name, values in per_asset.items()}
    rows["real"] = np.pad(np.ones(len(fit.mean)), padding)
    return np.hstack([*facts, returns.periods_per_year**-0.5, *(rows[name] for name in _ROWS)])


@cache
def _compiled(size: int) -> Any:
    model = _model(np.ones(_FACTS + len(_ROWS) * size))
    return nutpie.compile_pymc_model(model, var_names=[*_PER_ASSET, *_SHARED])


def _scale(name: str, estimate: Any, freedom: Any, dims: str | None = None) -> Any:
    """A standard deviation with a flat prior on its logarithm, given its χ² estimate."""
    offset = pm.Flat(f"{name}_offset", dims=dims) / pt.sqrt(2 * freedom)
    pm.Potential(f"{name}_fit", -(freedom * (offset + pt.exp(-2 * offset) / 2)).sum())
    return pm.Deterministic(name, estimate * pt.exp(offset), dims=dims)


def _update(mean: Any, variance: Any, loading: Any, miss: Any, total: Any) -> tuple[Any, Any]:
    """Condition a normal on an observation that it enters with `loading`.

    The observation misses its prediction by `miss`, and its other sources of variance are `total`.
    """
    whole = total + loading**2 * variance
    return mean + loading * variance * miss / whole, variance * total / whole


def _log_density(miss: Any, variance: Any) -> Any:
    return -(miss**2 / variance + pt.log(variance)) / 2


def _model(statistics: Floats) -> pm.Model:
    size = (len(statistics) - _FACTS) // len(_ROWS)
    with pm.Model(coords={"asset": np.arange(size)}) as model:
        data = pm.Data("statistics", statistics, shape=statistics.shape)
        periods, freedom, mean, deviation, typical, per_year = (data[i] for i in range(_FACTS))
        starts = range(_FACTS, len(statistics), size)
        d = {name: data[start : start + size] for name, start in zip(_ROWS, starts, strict=True)}
        market_sd = _scale("market_sd", deviation, freedom)
        sharpe = pm.Normal("market_sharpe", 0.3, 0.5)
        market_mean = pm.Deterministic("market_mean", sharpe * per_year * deviation)
        pm.Potential("market_fit", _log_density(mean - market_mean, market_sd**2 / periods))

        unit = typical * per_year
        alpha_mean = pm.Deterministic("alpha_mean", unit * pm.Normal("alpha_level", 0, 0.1))
        alpha_spread = pm.Deterministic(
            "alpha_spread", unit * pm.LogNormal("alpha_width", np.log(0.1), 1)
        )
        beta_mean = pm.Normal("beta_mean", 1, 0.5)
        beta_spread = pm.LogNormal("beta_spread", np.log(0.4), 0.7)
        sigma = _scale("sigma", d["deviation"], d["freedom"], "asset")

        # The least-squares slope is N(β, σ²/Sxx) and, independently, the mean is N(α + β m̄, σ²/T).
        slope_noise, mean_noise = sigma**2 / d["index_squares"], sigma**2 / d["periods"]
        slope_miss, index = d["slope"] - beta_mean, d["index_mean"]
        centre, variance = _update(beta_mean, beta_spread**2, 1, slope_miss, slope_noise)
        mean_miss, others = d["mean"] - alpha_mean - centre * index, alpha_spread**2 + mean_noise
        evidence = _log_density(slope_miss, beta_spread**2 + slope_noise)
        evidence += _log_density(mean_miss, others + index**2 * variance)
        pm.Potential("regressions", (d["real"] * evidence).sum())

        def drawn(name: str, centre: Any, variance: Any) -> Any:
            offset = pm.Normal(f"{name}_offset", dims="asset")
            return pm.Deterministic(name, centre + pt.sqrt(variance) * offset, dims="asset")

        beta = drawn("beta", *_update(centre, variance, index, mean_miss, others))
        alpha_miss = d["mean"] - beta * index - alpha_mean
        drawn("alpha", *_update(alpha_mean, alpha_spread**2, 1, alpha_miss, mean_noise))
    return model

"""The Bayesian market model in PyMC:  rᵢₜ = αᵢ + βᵢ mₜ + σᵢ εᵢₜ,  with α and β shrunk.

The likelihood is written in each regression's sufficient statistics, so its cost does not grow with
the history. α and β are drawn from their exact Gaussian conditionals, so the sampler meets a few
hyperparameters and each σ as nearly a unit normal: no funnel, for any number of assets.
"""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from nutpie.compiled_pyfunc import from_pyfunc
from pytensor.graph import graph_replace

from calib.pricing import Floats
from calib.runtime import progress, require_count
from calib.sampling import jitted

from ._posterior import MarketPosterior
from ._returns import Returns, returns_of
from ._trainers import Seed

type Data = tuple[Floats, Floats]

_SHARED = ("market_mean", "market_sd", "alpha_mean", "alpha_spread", "beta_mean", "beta_spread")
_PARAMETERS = ("alpha", "beta", "sigma", *_SHARED)
_SAMPLED = (
    "market_sd_offset",
    "market_sharpe",
    "alpha_level",
    "alpha_width",
    "beta_mean",
    "beta_spread",
)
# No likelihood term holds these, so their posterior is their prior: independent unit normals.
_DRAWN = ("alpha_offset", "beta_offset")
_STATISTICS = ("diverging", "n_steps", "energy", "logp")
_DIMS = ("chain", "draw", "asset")
_ROWS = ("periods", "freedom", "deviation", "mean", "slope", "index_mean", "index_squares")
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
        return _model(_statistics(self.returns))

    def fit(self, draws: int = 1000, chains: int = 2, seed: Seed = 0) -> MarketPosterior:
        """Sample with nutpie. One compilation, which is kept on disk, serves every table."""
        require_count("draws", draws, least=10)
        require_count("chains", chains)
        assets, rng = self.returns.assets, np.random.default_rng(seed)
        data = _statistics(self.returns)
        with progress("Sampling the market model"):
            points, statistics = _sample(data, draws, chains, rng)
            parameters = _parameters(points, data, rng)
        groups = {
            "posterior": _dataset(parameters, chains, draws, asset=list(assets)),
            "sample_stats": _dataset(statistics, chains, draws),
        }
        return MarketPosterior(
            xr.DataTree.from_dict(groups), self.returns, int(rng.integers(2**32))
        )


def _dataset(arrays: dict[str, Floats], chains: int, draws: int, **labels: Any) -> xr.Dataset:
    variables = {name: (_DIMS[: values.ndim], values) for name, values in arrays.items()}
    return xr.Dataset(variables, {"chain": np.arange(chains), "draw": np.arange(draws), **labels})


def _sample(
    data: Data, draws: int, chains: int, rng: np.random.Generator
) -> tuple[Floats, dict[str, Floats]]:
    """NUTS's points (chains, draws, size) in the layout of `_compiled`, and its statistics."""
    density, size = _compiled()[0], len(_SAMPLED) + data[1].shape[1]

    def logp_and_gradient(point: Floats) -> tuple[float, Floats]:
        logp, gradient = density(point, *data)
        return float(logp), gradient

    # nutpie's own route from PyMC compiles anew in every process, for longer than all the rest.
    target = from_pyfunc(
        size,
        lambda: logp_and_gradient,
        lambda *seeds: lambda point: {"point": point.copy()},
        [np.dtype(float)],
        [(size,)],
        ["point"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-1, 1, size),
    )
    trace = nutpie.sample(
        target,
        draws=draws,
        tune=200,
        chains=chains,
        # The density holds the GIL, so a second thread would only wait.
        cores=1,
        seed=int(rng.integers(2**32)),
        target_accept=0.85,
        save_warmup=False,
        progress_bar=False,
    )
    points = trace["posterior"]["point"].to_numpy()
    # After Ctrl-C, nutpie returns what it has as if it were done.
    if points.shape[:2] != (chains, draws) or np.isnan(points).any():
        raise KeyboardInterrupt
    return points, {name: trace["sample_stats"][name].to_numpy() for name in _STATISTICS}


def _parameters(points: Floats, data: Data, rng: np.random.Generator) -> dict[str, Floats]:
    """The parameters at each point, with α and β drawn given the others."""
    complete, shape = _compiled()[1], (len(_DRAWN), data[1].shape[1])
    draws = (complete(point, rng.standard_normal(shape), *data) for point in np.concatenate(points))
    return {
        name: np.reshape(values, (*points.shape[:2], *values[0].shape))
        for name, values in zip(_PARAMETERS, zip(*draws, strict=True), strict=True)
    }


@cache
def _compiled() -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The log density with its gradient, and the parameters, for any number of assets.

    A point holds the values of `_SAMPLED`, and then of each asset's `sigma_offset`.
    """
    model = _model((np.ones(_FACTS), np.ones((len(_ROWS), 2))))
    point, offsets = pt.dvector("point"), pt.dmatrix("offsets")
    data = [pt.dvector("facts"), pt.dmatrix("rows")]
    given = {name: point[i] for i, name in enumerate(_SAMPLED)}
    given["sigma_offset"] = point[len(_SAMPLED) :]
    logp = model.logp([*(model[name] for name in given), *model.potentials])
    given |= {name: offsets[i] for i, name in enumerate(_DRAWN)}
    inputs = {model.rvs_to_values[model[name]]: value for name, value in given.items()}
    inputs |= {model[each.name]: each for each in data}
    inputs[model.dim_lengths["asset"]] = data[1].shape[1]
    parameters = model.replace_rvs_by_values([model[name] for name in _PARAMETERS])
    logp, *parameters = graph_replace([logp, *parameters], inputs)
    return (
        jitted([point, *data], [logp, pt.grad(logp, point)]),
        jitted([point, offsets, *data], parameters),
    )


def _degrees_of_freedom(residuals: Floats, periods: Floats, fitted: int) -> Floats:
    """What the residuals say about their variance, which is less when their tails are fat."""
    squares = np.maximum((residuals**2).sum(axis=0), 1e-100)
    kurtosis = periods * (residuals**4).sum(axis=0) / squares**2
    return (periods - fitted) * 2 / (np.maximum(kurtosis, 3) - 1)


def _statistics(returns: Returns) -> Data:
    """The model's data: the market's facts, and rows of one value an asset."""
    fit, market = returns.regression, returns.market
    typical = max(float(np.median(returns.filled.std(axis=0))), 0.1 * market.std())
    deviation = np.sqrt((fit.residuals**2).sum(axis=0) / (fit.periods - 2))
    rows = {
        "periods": fit.periods,
        "freedom": _degrees_of_freedom(fit.residuals, fit.periods, 2),
        "deviation": np.maximum(deviation, 1e-6 * typical),
        "mean": fit.mean,
        "slope": fit.slope,
        "index_mean": fit.market_mean,
        "index_squares": fit.market_squares,
    }
    freedom = _degrees_of_freedom(market - market.mean(), np.array(len(market)), 1)
    facts = len(market), freedom, market.mean(), market.std(ddof=1), typical
    per_year = returns.periods_per_year**-0.5
    return np.array([*facts, per_year]), np.array([rows[name] for name in _ROWS])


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


def _model(data: Data) -> pm.Model:
    with pm.Model(coords={"asset": np.arange(data[1].shape[1])}) as model:
        facts, rows = pm.Data("facts", data[0]), pm.Data("rows", data[1])
        periods, freedom, mean, deviation, typical, per_year = (facts[i] for i in range(_FACTS))
        d = {name: rows[i] for i, name in enumerate(_ROWS)}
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
        pm.Potential("regressions", evidence.sum())

        def drawn(name: str, centre: Any, variance: Any) -> Any:
            offset = pm.Normal(f"{name}_offset", dims="asset")
            return pm.Deterministic(name, centre + pt.sqrt(variance) * offset, dims="asset")

        beta = drawn("beta", *_update(centre, variance, index, mean_miss, others))
        alpha_miss = d["mean"] - beta * index - alpha_mean
        drawn("alpha", *_update(alpha_mean, alpha_spread**2, 1, alpha_miss, mean_noise))
    return model

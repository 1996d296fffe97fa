"""Fits whose posterior draws are made up, so that nothing is compiled or sampled."""

import numpy as np
import xarray as xr

import calib
from calib import pricing
from case_studies.studies._simulated_chain import as_quotes, simulated_chain

HESTON = {"v0": 0.03, "kappa": 2.0, "theta": 0.04, "xi": 0.5, "rho": -0.7}
JUMPS = {"jump_rate": 0.8, "jump_mean": -0.08, "jump_sd": 0.08}
CENTRES = {
    "black-scholes": {"volatility": 0.2},
    "term-structure": {"weights": [0.25, 0.18]},
    "merton": {"volatility": 0.14, **JUMPS},
    "variance-gamma": {"volatility": 0.18, "nu": 0.05, "drift": -0.3},
    "heston": HESTON,
    "bates": HESTON | JUMPS,
    "local-vol": None,
}


def index_quotes():
    rng = np.random.default_rng(0)
    return as_quotes(
        simulated_chain(list(HESTON.values()), rng, pricing.HESTON, 0, strikes=7, days=(43, 169))
    )


def stand_in_fit(model, quotes=None, centre=None, spread=0.03, carry=None):
    """Independent log-normal draws around `centre`, under a price noise of 0.01% of the spot."""
    quotes = quotes or index_quotes()
    noise = calib.Gaussian(1e-4 * quotes.market.spot, "price")
    problem, rng = calib.Calibration(model, quotes, noise, carry), np.random.default_rng(1)
    centre = centre or CENTRES[model] or {"local_vol": problem.unsized.around}
    posterior = {
        name: (
            ["chain", "draw", *[f"{name}_entry"] * np.ndim(value)],
            value * np.exp(spread * rng.standard_normal((4, 250, *np.shape(value)))),
        )
        for name, value in centre.items()
    }
    groups = {
        "posterior": xr.Dataset(posterior, {"chain": range(4), "draw": range(250)}),
        "constant_data": xr.Dataset({"sigma": noise.sigma}),
        "sample_stats": xr.Dataset(),
    }
    idata = xr.DataTree.from_dict(groups)
    idata.attrs = {"resolution": 1.0, "seed": 1}
    return calib.Fit(problem, idata)

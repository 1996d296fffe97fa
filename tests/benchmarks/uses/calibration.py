from functools import partial

import numpy as np

import calib
from tests.benchmarks.uses import use

HESTON = [0.03, 1.7, 0.05, 0.6, -0.65]
SMALL, LARGE = "175 quotes", "7,000 quotes"


def index_quotes(large, strikes=1000):
    """A Heston smile with a smooth error, so that no model fits it exactly."""
    from case_studies.studies._simulated_chain import as_quotes, simulated_chain

    rng = np.random.default_rng(7)
    return as_quotes(simulated_chain(HESTON, rng, strikes=strikes if large else 25))


def heston(large):
    return calib.Calibration("heston", index_quotes(large))


def heston_fit(large, **options):
    return heston(large).fit(seed=0, **options)


def fitting(model, strikes):
    def prepare(large, folder):
        quotes = index_quotes(large, strikes)
        return lambda: calib.Calibration(model, quotes).fit(seed=0)

    name = "calib.Calibration.fit"
    return use(name, f"`{model}`, {SMALL}", f"{7 * strikes:,} quotes")(prepare)


fit_black_scholes = fitting("black-scholes", 1000)
fit_term_structure = fitting("term-structure", 300)
fit_local_vol = fitting("local-vol", 100)
fit_heston = fitting("heston", 1000)
fit_merton = fitting("merton", 1000)
fit_variance_gamma = fitting("variance-gamma", 1000)
fit_bates = fitting("bates", 100)


@use("calib.Calibration", SMALL, LARGE)
def declare(large, folder):
    quotes = index_quotes(large)
    return lambda: calib.Calibration("heston", quotes)


@use("calib.Calibration.to_pymc", SMALL, LARGE)
def to_pymc(large, folder):
    problem = heston(large)
    return lambda: problem.with_quotes(problem.quotes).to_pymc()


@use("calib.Calibration.prior_predictive", SMALL, LARGE)
def prior_predictive(large, folder):
    return partial(heston(large).prior_predictive, seed=0)


@use("calib.Fit.price", "10 contracts, with Greeks", "5,000 contracts")
def price(large, folder):
    strikes = np.linspace(4000, 6000, 5000 if large else 10)
    contracts = calib.Contracts(
        "put", strikes, np.resize([0.2, 0.6, 1.3], len(strikes)), "european"
    )
    return partial(heston_fit(False).price, contracts, greeks=True)


@use("calib.Fit.findings", f"With `summary` and `fitted`, {SMALL}", LARGE)
def findings(large, folder):
    fit = heston_fit(large)
    return lambda: calib.Fit(fit.problem, fit.idata).findings


@use("calib.Fit.repriced", "5 quotes", "120 quotes")
def repriced(large, folder):
    return partial(heston_fit(False).repriced, 120 if large else 5)


@use("calib.Fit.save", SMALL, LARGE)
def save(large, folder):
    return partial(heston_fit(large).save, folder / "fit.nc")


@use("calib.load", SMALL, LARGE)
def load(large, folder):
    heston_fit(large).save(folder / "fit.nc")
    return partial(calib.load, folder / "fit.nc")


@use("calib.hold_out", f"7 expiries, {SMALL}", "2,100 quotes")
def hold_out(large, folder):
    fit = calib.Calibration("heston", index_quotes(large, 300)).fit(seed=0, predictive=False)
    return partial(calib.hold_out, fit)


@use("calib.compare", f"`auto` and `laplace`, {SMALL}", LARGE)
def compare(large, folder):
    return partial(calib.compare, heston(large), ["auto", "laplace"])


def regression(size):
    import pymc as pm

    rng = np.random.default_rng(0)
    design = rng.standard_normal((10 * size, size))
    observed = design @ rng.standard_normal(size) + rng.standard_normal(len(design))
    with pm.Model() as model:
        mean = pm.Data("design", design) @ pm.Normal("slopes", shape=size)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=pm.Data("seen", observed))
    return model


@use("calib.sample", "A regression on 3 slopes", "100 slopes")
def sample(large, folder):
    return partial(calib.sample, regression(100 if large else 3), seed=0)


def draws(large):
    import xarray as xr

    values = np.random.default_rng(0).standard_normal((4, 1000, 500 if large else 5))
    posterior = xr.Dataset({"x": (("chain", "draw", "entry"), values)})
    return xr.DataTree.from_dict({"posterior": posterior})


@use("calib.summarise", "4,000 draws of 5 parameters", "500 parameters")
def summarise(large, folder):
    return partial(calib.summarise, draws(large))


@use("calib.diagnose", "4,000 draws of 5 parameters", "500 parameters")
def diagnose(large, folder):
    return partial(calib.diagnose, draws(large))


@use("calib.simulation_check", "20 data sets of 5 lookbacks", "60 data sets")
def simulation_check(large, folder):
    from tests.problems import lookback_problem

    return partial(calib.simulation_check, lookback_problem(0.6), 60 if large else 20, draws=100)

"""The commands that fit, their reports, and the surrogates."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.benchmarks.uses import use
from tests.benchmarks.uses.batches import FACTS, heston_chains

SIZES = "Heston on 175 quotes", "4,000 quotes"


def chain(large, folder):
    sizes = {"strikes": 200, "days": np.geomspace(9, 900, 20).round().astype(int)} if large else {}
    return heston_chains(folder, 1, **sizes)[0]


def problem(large, folder):
    import calib

    quotes = calib.read_quotes(chain(large, folder), rate=0.04, dividend_yield=0.015)
    return calib.Calibration("heston", quotes)


@use("calib --help", "–")
def help_command(large, folder):
    return ["--help"]


@use("calib fit", *SIZES)
def fit_command(large, folder):
    return ["fit", chain(large, folder), "--model", "heston", *FACTS, "--out", "out"]


@use("calib fit --model local-vol", "102 American quotes", "606 quotes")
def local_vol_command(large, folder):
    from tests.problems import chain_table

    chain_table(strikes=101 if large else 17).to_csv(folder / "stock.csv")
    return ["fit", "stock.csv", "--model", "local-vol", "--rate", 0.04, "--out", "out"]


@use("calib fit --surrogate", *SIZES)
def surrogate_command(large, folder):
    return [*fit_command.prepare(large, folder), "--surrogate"]


@use("calib compare", "auto and NUTS, " + SIZES[0], SIZES[1])
def compare_command(large, folder):
    return ["compare", *fit_command.prepare(large, folder)[1:]]


@use("calib price --posterior", "3 contracts under Heston", "5,000 contracts")
def posterior_price_command(large, folder):
    if not large:
        words = map(str, fit_command.prepare(False, folder)[:-1])
        command = [Path(sys.executable).with_name("calib"), *words, folder / "fit"]
        subprocess.run(command, check=True, capture_output=True)
    rng, count = np.random.default_rng(0), 5000 if large else 3
    terms = zip(rng.uniform(4000, 6000, count), rng.integers(1, 24, count) / 12, strict=True)
    rows = "".join(f"put,european,{strike:.0f},{years:.4f}\n" for strike, years in terms)
    (folder / "contracts.csv").write_text(f"type,exercise,strike,maturity\n{rows}")
    return ["price", "contracts.csv", "--posterior", "fit"]


@use("calib study lookback --quick", "its own data")
def lookback_study(large, folder):
    return ["study", "lookback", "--quick", "--out", "out"]


@use("calib study chain --quick", "its own data")
def chain_study(large, folder):
    return ["study", "chain", "--quick", "--out", "out"]


@use("calib.fit_report", *SIZES)
def fit_report(large, folder):
    import calib

    fit = problem(large, folder).fit(seed=0)
    return lambda: calib.fit_report(fit).html()


@use("calib.comparison_report", "3 samplers, 500 draws a chain", "5,000 draws a chain")
def comparison_report(large, folder):
    import calib
    from tests.problems import lookback_problem

    samplers, draws = ["auto", "laplace", "mh-whitened"], 5000 if large else 500
    comparison = calib.compare(lookback_problem(), samplers, draws=draws, seed=0)
    return lambda: calib.comparison_report(comparison).html()


@use("calib.simulation_report", "20 data sets")
def simulation_report(large, folder):
    import calib
    from tests.problems import lookback_problem

    check = calib.simulation_check(lookback_problem(), datasets=20, seed=0)
    return lambda: calib.simulation_report(check).html()


def training(recipe, large, folder):
    declared = problem(large, folder)
    operator = declared.operator
    return lambda: recipe.train(operator, declared.prior_design, seed=0)


@use("surrogates.ReducedBasis.train", *SIZES)
def reduced_basis(large, folder):
    import surrogates

    return training(surrogates.ReducedBasis(), large, folder)


@use("surrogates.PaperNetwork.train", SIZES[0] + ", 1,000 steps", SIZES[1])
def paper_network(large, folder):
    import surrogates

    return training(surrogates.PaperNetwork(solves=4000, steps=1000), large, folder)


@use("surrogates.load", "With `Surrogate.save`, 175 prices", "4,000 prices")
def load(large, folder):
    import surrogates

    trained = training(surrogates.ReducedBasis(solves=128, steps=0), large, folder)()
    return lambda: (trained.save(folder / "saved"), surrogates.load(folder / "saved"))

from pathlib import Path

import numpy as np

from tests.benchmarks.uses import use

STORED = Path(__file__).parents[2] / "test_generative/format_1.safetensors"
PATHS = "200 paths of 252 steps", "2,000 paths of 2,520 steps"
RETURNS = "500 returns", "25,000 returns"
CHECKS = "100 paths of 252 days, 4 quotes", "1,000 paths of 2,520 days, 120 quotes"


def returns(days, seed=7):
    """Stochastic volatility, written without SciPy so that a first call pays for its imports."""
    shocks, others = np.random.default_rng(seed).standard_normal((2, days))
    level = np.convolve(-0.5 * shocks + 0.85 * others, np.r_[0, 0.09 * 0.97 ** np.arange(200)])
    return 0.0002 + 0.009 * np.exp(level[:days]) * shocks


def shape(large):
    return (2000, 2520) if large else (200, 252)


def paths(large):
    count, days = shape(large)
    return returns(count * days, seed=8).reshape(count, days)


def price_file(folder, moves):
    days = np.busday_offset("2025-01-02", np.arange(-len(moves), 0))
    rows = (
        f"{day},{close:.6g}\n"
        for day, close in zip(days, 100 * np.exp(moves.cumsum()), strict=True)
    )
    path = folder / f"prices-{len(moves)}.csv"
    path.write_text("Date,Close\n" + "".join(rows))
    return path


def fit_and_history(days):
    """A Heston posterior, and returns that it does not reject."""
    import generative
    from tests.stand_in_fits import stand_in_fit

    fit = stand_in_fit("heston")
    return fit, generative.PosteriorPaths(fit, 0.07).sample(1, days + 1, seed=7)[0]


@use("generative.read_returns", *RETURNS)
def read_returns(large, folder):
    import generative

    path = price_file(folder, returns(25_001 if large else 501))
    return lambda: generative.read_returns(path)


@use("generative.train", "500 returns, 10 rounds", "25,000 returns, 50 rounds of the 1,000")
def train(large, folder):
    import generative

    series = returns(25_000 if large else 500)
    return lambda: generative.train(series, generative.Causal(50 if large else 10))


@use("generative.train (garch)", *RETURNS)
def train_garch(large, folder):
    import generative

    series = returns(25_000 if large else 500)
    return lambda: generative.train(series, "garch")


@use("generative.load", "the default generator")
def load(large, folder):
    import generative

    return lambda: generative.load(STORED)


@use("generative.Generator.sample", *PATHS)
def sample(large, folder):
    import generative

    generator = generative.load(STORED)
    return lambda: generator.sample(*shape(large), seed=0)


@use("generative.Generator.sample (bootstrap)", *PATHS)
def sample_bootstrap(large, folder):
    import generative

    generator = generative.train(returns(5000), "bootstrap")
    return lambda: generator.sample(*shape(large), seed=0)


@use("generative.write_paths", *PATHS)
def write_paths(large, folder):
    import generative

    blocks = np.array_split(paths(large), 8)
    return lambda: generative.write_paths(blocks, folder / "paths.csv")


@use("generative.stylized_facts", *PATHS)
def stylized_facts(large, folder):
    import generative

    generated = paths(large)
    return lambda: generative.stylized_facts(generated)


@use("generative.score", *PATHS)
def score(large, folder):
    import generative

    generated, real = paths(large), returns(25_000 if large else 1000)
    return lambda: generative.score(generated, real)


@use("generative.add_facts", PATHS[0])
def add_facts(large, folder):
    import generative
    from calib.reporting import Page

    scored = generative.score(paths(large), returns(5000))
    return lambda: generative.add_facts(Page("Paths"), scored, "simulated")


@use("generative.PosteriorPaths.sample", "200 Heston paths of 252 days", "5,000 of 2,520")
def posterior_paths(large, folder):
    import generative
    from tests.stand_in_fits import stand_in_fit

    fit, size = stand_in_fit("heston"), (5000, 2520) if large else shape(False)
    return lambda: generative.PosteriorPaths(fit).sample(*size, seed=0)


@use("generative.check", *CHECKS)
def check(large, folder):
    import generative

    fit, moves = fit_and_history(2520 if large else 252)
    size = {} if large else {"paths": 100, "reprice": 4}
    return lambda: generative.check(fit, np.exp(moves.cumsum()), **size).findings


@use("calib check", *CHECKS)
def check_command(large, folder):
    fit, moves = fit_and_history(2520 if large else 252)
    fit.save(folder / "posterior.nc")
    size = [] if large else ["--paths", 100, "--reprice", 4]
    return ["check", "posterior.nc", "--prices", price_file(folder, moves), *size, "--out", "out"]


@use("calib generate", "500 returns, garch", "5,000 returns, 50 rounds, 5,000 paths of 2,520")
def generate_command(large, folder):
    size = ["--rounds", 50, "--paths", 5000, "--length", 2520] if large else ["--method", "garch"]
    return ["generate", price_file(folder, returns(5001 if large else 501)), *size, "--out", "out"]


@use("calib study gan --quick", "the bundled series")
def study_command(large, folder):
    return ["study", "gan", "--quick"]

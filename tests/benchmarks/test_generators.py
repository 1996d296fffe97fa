"""Training, sampling and scoring generators, on the S&P 500 that installs with `arch`."""

import time

import numpy as np
import pytest

import generative
from tests.benchmarks.timing import seconds, show

pytestmark = pytest.mark.bench


@pytest.fixture(scope="module")
def returns():
    from arch.data import sp500

    return np.diff(np.log(sp500.load()["Adj Close"].to_numpy()))


def test_scoring_costs_less_than_training(pinned, returns):
    start = time.perf_counter()
    generator = generative.train(returns)
    training = time.perf_counter() - start
    paths = generator.sample(1000, 2520, seed=0)
    scoring = seconds(lambda: generative.score(paths, returns), repeat=1)
    sampling = seconds(lambda: generator.sample(1000, 2520, seed=0), repeat=2)
    show("Default generator: seconds to train, one core", training, "< 600")
    show("Default generator: seconds to sample 1,000 x 2,520", sampling)
    show("Training over scoring 1,000 x 2,520", training / scoring, "> 1", f"{scoring:.1f} s")


def test_garch_paths_against_arch(pinned, returns):
    from arch import arch_model

    model = arch_model(100 * returns, p=1, o=1, q=1, dist="t")
    parameters, generator = model.fit(disp="off").params, generative.train(returns, "garch")
    theirs = seconds(lambda: model.simulate(parameters, 2520), repeat=2)
    ours = seconds(lambda: generator.sample(200, 2520, seed=0), repeat=2) / 200
    show("GJR-GARCH paths of 2,520 days, against arch's simulate", theirs / ours, "> 2")

"""The PDAS operators against NumPy and QuantLib. Only accuracy is asserted, never time."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import QuantLib as ql

import calib
from case_studies.studies._lookback_examples import EXAMPLE_2
from tests import peers
from tests.benchmarks.timing import seconds, show
from tests.problems import SMILE, SMILE_WEIGHTS, chain_table

pytestmark = [pytest.mark.bench, pytest.mark.usefixtures("pinned")]

TOLERANCE = 1e-3
DAYS = [14, 30, 61, 91, 122, 182, 273, 365, 548, 730]
MARKET = calib.Market(100, 0.05, 0.02)


def puts(strikes=20):
    strike, days = np.meshgrid(np.linspace(75, 125, strikes), DAYS)
    return calib.Contracts("put", strike.ravel(), days.ravel() / 365, "american")


def test_lookback_on_the_papers_grid():
    put, weights = EXAMPLE_2.operator, np.array(EXAMPLE_2.truth)
    sigma = EXAMPLE_2.basis.averages(put.times) @ weights
    assert put.matrix(weights) == pytest.approx(peers.paper_lookback(sigma), abs=1e-11)
    rows = np.exp(np.random.default_rng(0).normal(-1.8, 0.1**0.5, (64, 3)))
    numpy, single = seconds(lambda: peers.paper_lookback(sigma)), seconds(lambda: put(weights))
    batch = seconds(lambda: put.batch(rows)) / len(rows)
    cotangent = np.ones(put.n_outputs)
    both = seconds(lambda: put.adjoint(weights, cotangent))
    show("lookback solve, against NumPy", numpy / single, ">= 150", f"{single * 1e6:.0f} µs")
    show("in a batch from the prior", numpy / batch, ">= 500", f"{batch * 1e6:.1f} µs")
    show("value with gradient, over the value", both / single, "<= 3")


def cheapest(candidates, expected):
    """The time and error of the first candidate pricer that meets the tolerance."""
    for pricer in candidates:
        if (error := np.abs(pricer() - expected).max()) <= TOLERANCE:
            return seconds(pricer, repeat=2), error
    pytest.fail("no grid met the tolerance")


def ours(contracts, surface, weights):
    for resolution in 0.5, 0.7, 1.0, 1.4, 2.0:
        yield partial(
            calib.ListedOptions(contracts, MARKET, surface, around=weights, resolution=resolution),
            weights,
        )


def theirs(contracts, process, local):
    for steps, nodes in (
        (200, 200),
        (400, 200),
        (400, 400),
        (800, 400),
        (1600, 400),
        (1600, 800),
        (3200, 800),
        (6400, 800),
    ):
        engine = peers.finite_differences(process, steps, nodes, local)
        yield partial(peers.quantlib_prices, peers.quantlib_options(contracts, engine))


# QuantLib's finite differences take minutes on all 200, so they get every 13th contract. That can
# only let them off with a coarser grid.
SAMPLE = slice(4, None, 13)


def test_chain_under_constant_volatility():
    contracts, process = puts(), peers.quantlib_process(100, 0.05, 0.02, 0.25)
    precise, fast = (
        peers.quantlib_options(contracts, ql.QdFpAmericanEngine(process, scheme))
        for scheme in (
            ql.QdFpAmericanEngine.highPrecisionScheme(),
            ql.QdFpAmericanEngine.fastScheme(),
        )
    )
    expected = peers.quantlib_prices(precise)
    own, error = cheapest(ours(contracts, calib.Surface(), [0.25]), expected)
    qdfp = seconds(lambda: peers.quantlib_prices(fast))
    grid, _ = cheapest(theirs(contracts[SAMPLE], process, False), expected[SAMPLE])
    grid *= len(contracts) / len(expected[SAMPLE])
    show(
        "200 American puts, against finite differences",
        grid / own,
        ">= 200",
        f"{own * 1e3:.2f} ms, error {error:.1e}",
    )
    show("against QdFp's fast scheme", qdfp / own, ">= 2")


@pytest.mark.parametrize("own_markets", [False, True])
def test_one_off_prices(own_markets):
    """Nothing is prepared on our side. QuantLib's instruments and engines are built beforehand."""
    contracts, engine = puts(), ql.QdFpAmericanEngine
    markets = np.tile([100, 0.05, 0.02, 0.25], (len(contracts), 1))
    pricer = partial(calib.price, contracts, MARKET, 0.25)
    if own_markets:
        limits = [80, 0, 0, 0.1], [120, 0.08, 0.05, 0.7]
        markets = np.random.default_rng(0).uniform(*limits, markets.shape)
        pricer = partial(calib.pricing.black_scholes_price, contracts, *markets.T)

    def quantlib(scheme):
        engines = (engine(peers.quantlib_process(*market), scheme) for market in markets)
        options = [peers.quantlib_options(contracts[i], e)[0] for i, e in enumerate(engines)]
        return partial(peers.quantlib_prices, options)

    precise = quantlib(engine.highPrecisionScheme())
    expected, own = precise(), seconds(pricer, repeat=3)
    error = np.abs(pricer() - expected).max()
    assert error < TOLERANCE
    name = "200 puts, each with its own market" if own_markets else "calib.price of the chain"
    show(f"{name}, ms", own * 1e3, "", f"error {error:.1e}")
    for name, peer in {
        "fast": quantlib(engine.fastScheme()),
        "accurate": quantlib(engine.accurateScheme()),
        "high-precision": precise,
    }.items():
        detail = f"its error {np.abs(peer() - expected).max():.1e}"
        show(f"against QdFp's {name} scheme", seconds(peer, repeat=3) / own, ">= 2", detail)


def test_chain_under_local_volatility():
    contracts = puts()
    expected = calib.ListedOptions(contracts, MARKET, SMILE, around=SMILE_WEIGHTS, resolution=5)(
        SMILE_WEIGHTS
    )
    own, error = cheapest(ours(contracts, SMILE, SMILE_WEIGHTS), expected)

    def local(spots, time):
        return SMILE.design(time, np.log(spots / MARKET.forward(time))) @ SMILE_WEIGHTS

    # QuantLib is judged against its own limit, since its tabulated surface differs a little.
    process, few = peers.quantlib_process(100, 0.05, 0.02, 0.4, local), contracts[SAMPLE]
    coarse, fine = (
        peers.quantlib_prices(
            peers.quantlib_options(few, peers.finite_differences(process, n, 800, True))
        )
        for n in (1000, 2000)
    )
    assert 2 * fine - coarse == pytest.approx(expected[SAMPLE], abs=5e-3)
    grid, _ = cheapest(theirs(few, process, True), 2 * fine - coarse)
    ratio = grid * len(contracts) / len(few) / own
    show(
        "the same under local volatility, against finite differences",
        ratio,
        ">= 200",
        f"{own * 1e3:.2f} ms, error {error:.1e}",
    )


def test_scaling():
    def slope(sizes, operators, weights):
        times = [seconds(partial(operator, weights), repeat=2) for operator in operators]
        return np.polyfit(np.log(sizes), np.log(times), 1)[0]

    nodes = [200, 800, 3200, 12800]
    grids = (calib.LookbackGrid(width=1.6, steps=200, nodes=n) for n in nodes)
    lookbacks = [
        calib.AmericanLookbackPut(grid, calib.Surface(), 0.03, around=[0.3]) for grid in grids
    ]
    show("exponent of time in grid nodes", slope(nodes, lookbacks, [0.3]), "~ 1")
    strikes = [20, 200, 2000]
    chains = [calib.ListedOptions(puts(n), MARKET, SMILE, around=SMILE_WEIGHTS) for n in strikes]
    show(
        "exponent of time in contracts, 200 to 20,000",
        slope(strikes, chains, SMILE_WEIGHTS),
        "<= 1",
    )


def test_memory_of_a_fit_to_20000_quotes(tmp_path):
    chain_table(strikes=7200).to_csv(tmp_path / "chain.csv", index=False)
    program = (
        "import atexit, resource; from case_studies.cli import main;"
        "atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)); main()"
    )
    arguments = ["fit", "chain.csv", "--model", "local-vol", "--rate", "0.04", "--out", "fit"]
    result = subprocess.run(
        [sys.executable, "-c", program, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    count = len((tmp_path / "fit/fitted.csv").read_text().splitlines()) - 1
    assert count >= 20_000
    show(
        f"peak GB of calib fit on {count:,} American quotes",
        int(result.stdout.split()[-1]) / 1e6,
        "< 2",
    )

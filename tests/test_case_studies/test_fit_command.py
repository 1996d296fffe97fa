"""`calib fit`, `compare`, `price` and `study`, as users run them."""

import io
import json
import re
import sys

import arviz as az
import numpy as np
import pandas as pd
import pytest

import calib
from case_studies.cli import main
from case_studies.studies._simulated_chain import simulated_chain
from tests import problems

MARKET = ["--rate", "0.03", "--dividend-yield", "0.01"]


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `calib` in this process and in an empty folder, and gives its status and output."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["calib", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def lookbacks(tmp_path):
    problems.lookback_table(count=12).to_csv(tmp_path / "lookbacks.csv", index=False)
    return "lookbacks.csv"


def test_fit_then_price_a_users_lookback_quotes(command, lookbacks, tmp_path):
    status, out, _ = command("fit", lookbacks, "--model", "term-structure", *MARKET, "--out", "fit")
    assert (status, out.strip()) == (0, "fit/report.html")
    summary = json.loads((tmp_path / "fit/summary.json").read_text())
    found = [summary["parameters"][f"weights[{i}]"]["mean"] for i in (0, 1)]
    assert summary["passed"] and found == pytest.approx(problems.LOOKBACK_TRUTH, abs=3e-3)
    assert {"price", "price_q05", "price_q95"} <= set(pd.read_csv(tmp_path / "fit/fitted.csv"))

    (tmp_path / "new.csv").write_text("type,running_max,maturity,desk\nlookback_put,100,0.5,=1+1\n")
    status, out, _ = command("price", "new.csv", "--posterior", "fit")
    row = pd.read_csv(io.StringIO(out)).iloc[0]
    assert status == 0 and row["desk"] == "'=1+1"
    assert row["price_q05"] < problems.lookback_table(0)["price"][0] < row["price_q95"]

    before = (tmp_path / "fit/posterior.nc").read_bytes()
    again = ["fit", lookbacks, "--model", "black-scholes", *MARKET, "--out", "fit"]
    status, _, error = command(*again)
    assert status == 2 and "--overwrite" in error
    assert (tmp_path / "fit/posterior.nc").read_bytes() == before
    assert command(*again, "--overwrite")[0] == 0
    assert calib.load(tmp_path / "fit").problem.model.name == "black-scholes"


STUDY = """
[data]
file = "lookbacks.csv"
rate = 0.03
dividend_yield = 0.01

[model]
name = "term-structure"
basis = { name = "piecewise", breaks = [0.5] }
weights = { distribution = "LogNormal", mu = -1.4, sigma = 0.3 }

[noise]
name = "gaussian"
sigma = 0.05

[sampling]
seed = 4
"""


def test_study_file_says_the_same_as_python(command, lookbacks, tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    assert command("fit", "study.toml")[0] == 0
    expected = problems.lookback_problem(count=12).fit(seed=4).idata.posterior["weights"]
    assert calib.load(tmp_path / "out/study").idata.posterior["weights"].data == pytest.approx(
        expected.data
    )


def test_surrogate_is_trained_saved_and_used_again(command, lookbacks, tmp_path):
    (tmp_path / "study.toml").write_text(
        STUDY + "[surrogate]\nsolves = 256\nwidth = 12\nsteps = 50\n"
    )
    assert command("fit", "study.toml", "--surrogate", "--out", "first")[0] == 0
    report = (tmp_path / "first/report.html").read_text()
    assert "Surrogate, corrected" in report and "test RMSE" in report
    words = [
        "compare",
        "study.toml",
        "--samplers",
        "auto,delayed-acceptance",
        "--surrogate",
        "first",
    ]
    status, _, error = command(*words, "--out", "second")
    assert status == 0, error
    table = pd.read_csv(tmp_path / "second/comparison.csv")
    assert list(table)[:5] == ["sampler", "ess_bulk", "r_hat", "solves", "seconds"]
    assert set(table["sampler"]) == {"auto", "auto+surrogate", "delayed-acceptance"}
    assert table["converged"].all() and (table["distance"] < 0.15).all()
    status, _, error = command("fit", "study.toml", "--surrogate", "first", "--rate", "0.05")
    assert status == 2 and "another rate" in error


@pytest.mark.verify
def test_a_cluster_solves_the_training_set_to_the_same_draws(command, lookbacks, tmp_path):
    from tests.clusters import dask_cluster

    (tmp_path / "study.toml").write_text(STUDY + "[surrogate]\nwidth = 12\nsteps = 50\n")
    assert command("fit", "study.toml", "--out", "here")[0] == 0
    with dask_cluster() as cluster:
        words = "--scheduler", cluster.scheduler_address, "--out", "there"
        assert command("fit", "study.toml", *words)[0] == 0
        assert cluster.scheduler.n_tasks == 2048 / 512
    here, there = ((tmp_path / name / "draws.csv").read_bytes() for name in ("here", "there"))
    assert here == there


def test_unconverged_fit_exits_with_3_and_says_so_first(command, lookbacks, tmp_path):
    words = ["fit", lookbacks, "--model", "term-structure", *MARKET, "--sampler", "nuts"]
    assert command(*words, "--draws", "20")[0] == 3
    report = (tmp_path / "out/lookbacks/report.html").read_text()
    assert re.search(r'class="finding (\w+)"><strong>(.*?)<', report).groups() == (
        "failed",
        "Not converged.",
    )


def test_users_text_stays_text_and_the_report_asks_nothing_of_the_network(command, tmp_path):
    table = problems.chain_table(strikes=5).assign(underlying="<script>$x^$")
    table.to_csv(tmp_path / "chain.csv", index=False)
    assert command("fit", "chain.csv", "--model", "black-scholes", "--rate", "0.04")[0] == 0
    report = (tmp_path / "out/chain/report.html").read_text()
    assert "<script" not in report.lower() and "&lt;script&gt;" in report.lower()
    assert not re.search(r"""(src|href)=["'](?!data:)""", report)
    assert "Exercise boundary" in report and "in the money" in report


LOOKBACK = "type,spot,running_max,maturity,price\n"
CONTRACT = "type,exercise,spot,strike,maturity,rate"


@pytest.mark.parametrize(
    ("words", "name", "text", "cause"),
    [
        ("fit", "q.csv", LOOKBACK + "lookback_put,100,100,-1,9", "row 2.*maturity"),
        ("fit", "q.csv", LOOKBACK + "lookback_put,110,100,1,9", "row 2.*above the running max"),
        ("fit", "q.csv", LOOKBACK, "no rows|empty"),
        ("fit", "s.toml", STUDY.replace("weights =", "wieghts ="), "Did you mean 'weights'"),
        ("fit", "s.toml", STUDY.replace("[noise]", "[nois]"), "Did you mean 'noise'"),
        ("fit", "s.toml", STUDY.replace("sigma = 0.05", 'sigma = "a"'), "sigma of Gaussian"),
        ("fit", "s.toml", re.sub("weights = .*", "weights = [0.2, -0.1]", STUDY), "goes negative"),
        ("fit", "s.toml", "[data", "not TOML"),
        ("price", "c.csv", f"{CONTRACT},volatility\nput,american,1,1,-1,0,0.2", "row 2.*maturity"),
        (
            "price",
            "c.csv",
            f"{CONTRACT},volatilty\nput,american,1,1,1,0,0.2",
            "no parameter 'volatilty'",
        ),
        ("price", "c.csv", f"{CONTRACT},volatility\nput,american,1,1,1,0,0.3*t", "row 2.*0.3"),
        ("price", "c.csv", f"{CONTRACT},volatility\nput,american,1,1,1,5,0.2", "row 2.*decimals"),
        (
            "price",
            "c.csv",
            f"{CONTRACT},model\nput,american,1,1,1,0,blak-scholes",
            "row 2.*Did you mean",
        ),
        (
            "price",
            "c.csv",
            f"{CONTRACT},model,basis,w0,w1\nput,american,1,1,1,0,term-structure,polynomial,0.1,-1",
            "row 2.*goes negative",
        ),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(
    command, lookbacks, tmp_path, words, name, text, cause
):
    (tmp_path / name).write_text(text + "\n")
    options = ["--model", "term-structure", *MARKET] if words == "fit" else []
    status, out, error = command(words, name, *options)
    assert (status, out) == (2, "") and len(error.splitlines()) == 1 and re.search(cause, error), (
        error
    )
    assert {path.name for path in tmp_path.iterdir()} == {name, lookbacks}


def test_price_takes_mixed_rows_and_facts_from_options(command, tmp_path):
    (tmp_path / "c.csv").write_text(
        "Type;Strike;Running max;Expiry;Model;Volatility;basis;w0;w1;t1\n"
        "Put;100;;2026-01-02;term-structure;;piecewise;0,4;0,1;0,49863\n"
        "lookback_put;;110;2025-07-03;;0,2;;;;\n"
        "Call;100;;2026-01-02;;0,25;;;;\n"
    )
    facts = ["--spot", 100, "--rate", 0.05, "--exercise", "american", "--date", "2025-01-02"]
    status, out, error = command("price", "c.csv", *facts)
    assert status == 0, error
    assert pd.read_csv(io.StringIO(out))["price"].tolist() == pytest.approx(
        [10.2741, 13.436, 12.336], abs=4e-3
    )


@pytest.mark.parametrize("name", ["american", "lookback_european", "heston", "bates"])
def test_price_reproduces_the_reference_tables(command, real_data, name):
    status, out, _ = command("price", real_data / f"reference/{name}.csv")
    table = pd.read_csv(io.StringIO(out))
    limit = np.maximum(1e-5 * table["spot"], 1e-4 * table["given_price"])
    assert status == 0 and ((table["price"] - table["given_price"]).abs() <= limit).all()


@pytest.mark.parametrize(
    ("chain", "options", "least"),
    [
        ("cboe_nvda_2025-01-06", "--rate 0.043", 250),
        pytest.param(
            "cboe_spy_2023-09-14",
            "--rate 0.053 --expiries monthly --dividends {}/spy_dividends.csv",
            1000,
            marks=pytest.mark.verify,
        ),
    ],
)
def test_local_vol_on_a_real_chain(command, real_data, tmp_path, chain, options, least):
    folder = real_data / "data/chains"
    options = [word.format(folder) for word in options.split()]
    status, _, error = command(
        "fit", folder / f"{chain}.csv", "--model", "local-vol", *options, "--out", "o"
    )
    assert status == 0, error
    posterior = az.from_netcdf(tmp_path / "o/posterior.nc").posterior
    assert az.rhat(posterior).to_dataset().map(np.max).to_dataarray().max() <= 1.01
    assert az.ess(posterior).to_dataset().map(np.min).to_dataarray().min() >= 400
    fitted = pd.read_csv(tmp_path / "o/fitted.csv")
    outside = fitted[(fitted["strike"] >= fitted["forward"]) == (fitted["type"] == "call")]
    assert len(outside) >= least
    assert outside["model_price"].between(outside["bid"], outside["ask"]).mean() >= 0.8
    assert "nvda" not in chain or float(posterior["spot"].mean()) == pytest.approx(149.56, abs=0.15)


@pytest.mark.verify
def test_lookback_study(command, tmp_path):
    assert command("study", "lookback", "--quick")[0] == 0
    table = pd.read_csv(tmp_path / "out/lookback/comparison.csv").set_index("sampler")
    assert table.loc["auto", "converged"] and table.loc["mh", "status"].startswith("not converged")
    assert (
        "gives a closer posterior. We agree." in (tmp_path / "out/lookback/report.html").read_text()
    )


def test_heston_with_a_hold_out(command, tmp_path):
    simulated_chain([0.025, 2, 0.045, 0.7, -0.7], np.random.default_rng(0)).to_csv(
        tmp_path / "spx.csv"
    )
    words = ["--rate", "0.04", "--dividend-yield", "0.015", "--hold-out", "wings"]
    status, _, error = command("fit", "spx.csv", "--model", "heston", *words)
    assert status == 0 and "Held-out wings" in error, error
    held, draws = (pd.read_csv(tmp_path / f"out/spx/{name}.csv") for name in ("held_out", "draws"))
    assert (held["type"] == "put").mean() > 0.8 and held["covered"].mean() > 0.6
    assert list(draws) == ["v0", "kappa", "theta", "xi", "rho"] and len(draws) == 2000


@pytest.mark.verify
def test_chain_study(command, tmp_path):
    assert command("study", "chain", "--quick")[0] == 0
    table = pd.read_csv(tmp_path / "out/chain/validation.csv", index_col="model")
    assert (
        table.loc["heston", "RMSE, vol points"]
        < 0.3 * table.loc["black-scholes", "RMSE, vol points"]
    )
    assert table.loc["term-structure, independent noise", "neighbours' correlation"] > 0.9
    assert "On this chain we do not agree." in (tmp_path / "out/chain/report.html").read_text()
    assert (
        table.loc["heston", "interval score"]
        < table.loc["heston, independent noise", "interval score"]
    )

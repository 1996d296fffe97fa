"""`calib check`, and the contracts that `calib price` simulates."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import generative
from tests.stand_in_fits import stand_in_fit
from tests.test_case_studies.test_fit_command import command  # noqa: F401

# ruff: noqa: F811

QUICK = ["--paths", "99", "--reprice", "4"]


@pytest.fixture
def folder(tmp_path):
    """Two saved fits, and a history of the first one's model."""
    for name in ("black-scholes", "heston"):
        (tmp_path / name).mkdir()
        (fit := stand_in_fit(name)).save(tmp_path / name / "posterior.nc")
    close = generative.PosteriorPaths(fit, 0.08).paths(1, 1000, seed=2).prices[0]
    dates = pd.bdate_range(end="2024-12-31", periods=len(close))
    pd.DataFrame({"Date": dates, "Close": close}).to_csv(tmp_path / "prices.csv", index=False)
    return tmp_path


def test_check_passes_the_right_model_and_fails_the_wrong_one(command, folder):
    status, out, _ = command("check", "heston", "--prices", "prices.csv", *QUICK)
    result = folder / "out/heston-check"
    summary = json.loads((result / "summary.json").read_text())
    assert status == 0 and out.strip() == "out/heston-check/report.html"
    assert summary["passed"] and summary["operator_agrees"] and summary["generator"] == "garch"
    table = pd.read_csv(result / "statistics.csv", index_col="statistic")
    assert table["p_value"]["clustering"] == pytest.approx(
        summary["statistics"]["clustering"]["p_value"]
    )
    assert len(pd.read_csv(result / "repriced.csv")) == 4

    returns = np.diff(np.log(pd.read_csv(folder / "prices.csv")["Close"]))
    generative.train(returns, "bootstrap").save(folder / "saved.safetensors")
    words = ["--prices", "prices.csv", "--generator", "saved.safetensors", "--out", result]
    status, _, err = command(
        "check", "black-scholes", *words, "--paths", "99", "--reprice", "0", "--overwrite"
    )
    assert status == 3 and "Constant volatility cannot produce this clustering" in err
    assert "bootstrap generator" in (result / "report.html").read_text()
    assert not (result / "repriced.csv").exists()


@pytest.mark.parametrize(
    ("change", "words", "cause"),
    [
        (lambda t: t[:40], [], "prices.csv: The series is too short"),
        (lambda t: t.assign(Close=t["Close"].mask(t.index == 7, 0)), [], "row 9.*not 0"),
        (lambda t: t.assign(Close=t["Close"].mask(t.index == 7, -3)), [], "row 9.*positive"),
        (lambda t: t.rename(columns={"Close": "A"}).assign(B=1), [], "A, B.*--asset"),
        (lambda t: t, ["--generator", "garsh"], "Did you mean 'garch'"),
        (lambda t: t, ["--level", "5"], "such as 0.05"),
        (lambda t: t, ["--out", "heston", "--overwrite"], "holds a fit"),
    ],
)
def test_check_refuses_bad_input(command, folder, change, words, cause):
    change(pd.read_csv(folder / "prices.csv")).to_csv(folder / "prices.csv", index=False)
    status, _, err = command("check", "heston", "--prices", "prices.csv", *words)
    assert status == 2 and pd.Series([err]).str.contains(cause).all(), err
    assert not (folder / "out").exists()


def test_price_gives_a_standard_error_where_it_simulates(command, folder):
    (folder / "new.csv").write_text(
        "type,exercise,strike,running_max,maturity\n"
        "lookback_put,american,,5000,0.1\nput,european,5100,,0.1\nput,american,5100,,0.1\n"
    )
    words = ["price", "new.csv", "--posterior", "heston", "--paths", "4000", "--no-greeks"]
    status, out, _ = command(*words)
    table = pd.read_csv(io.StringIO(out))
    assert status == 0 and list(table["standard_error"] > 0) == [True, False, True]
    assert table["price"][0] > table["price"][2] > table["price"][1]
    assert np.all((table["price_q05"] < table["price"]) & (table["price"] < table["price_q95"]))


@pytest.mark.verify
def test_a_real_fit_of_constant_volatility_is_rejected(command, real_data):
    chain, prices = (
        real_data / "data" / name
        for name in ("chains/long_spx_2019-06-07.csv", "prices/sp500_yahoo_daily_1927.csv")
    )
    command("fit", chain, "--model", "black-scholes", "--expiries", "monthly", "--out", "fit")
    status, _, err = command("check", "fit", "--prices", prices)
    assert status == 3 and "Constant volatility cannot produce this clustering" in err
    assert "Monte Carlo agrees with the operator" in err

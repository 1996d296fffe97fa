"""`calib generate` and `calib study gan`."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import generative
from case_studies.cli import main
from case_studies.studies import _gan, _gan_findings, _gan_series
from generative import jumps, read_returns
from tests.test_generative.processes import market

CALIB = Path(sys.executable).with_name("calib")
STORED = Path(__file__).parents[1] / "test_generative/format_1.safetensors"


@pytest.fixture
def prices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dates = pd.bdate_range("2020-01-01", periods=600, name="Date")
    table = pd.DataFrame({"Close": 100 * np.exp(market(600).cumsum())}, dates)
    table.to_csv("prices.csv")
    return table


@pytest.fixture
def generate(prices, monkeypatch, capsys):
    def run(options=""):
        words = f"calib generate prices.csv --out result {options}".split()
        monkeypatch.setattr(sys, "argv", words)
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, capsys.readouterr().err

    return run


def test_paths_a_report_and_a_generator_that_gives_them_again(generate, prices):
    options = "--paths 7 --length 30 --seed 3 --continue --until 2021-09-30 --rounds 2 --window 80"
    assert generate(options)[0] == 0
    history = np.log(prices["Close"]).diff().iloc[1:]
    again = generative.load("result/generator.safetensors").sample(7, 30, 3, history)
    assert pd.read_csv("result/paths.csv").to_numpy() == pytest.approx(again.T, abs=1e-7)
    summary = json.loads(Path("result/summary.json").read_text())
    assert summary["training"]["returns"] == len(history[:"2021-09-30"])
    assert list(summary["scores"]["later"]) == ["causal", "garch", "bootstrap"]
    assert sorted(each.name for each in Path().iterdir()) == ["prices.csv", "result"]


def test_a_generator_that_copies_is_flagged_first_and_exits_with_3(generate):
    assert generate("--method bootstrap --window 100")[0] == 3
    report = Path("result/report.html").read_text()
    assert report.split('<div class="finding ')[1].startswith("failed")
    assert "copies the real series" in report and Path("result/paths.csv").exists()


def test_a_split_in_the_training_period_gets_a_caution(prices):
    prices.iloc[300:] *= 0.5 * prices.iat[299, 0] / prices.iat[300, 0]
    returns = read_returns(prices["Close"]).series
    assert "-50% in one step, on 2021-02-24" in jumps(returns)[0].headline
    assert jumps(returns.iloc[300:]) == []


@pytest.mark.parametrize(
    "change, options, message",
    [
        (lambda table: table.iloc[:100], "", "prices.csv: The series is too short: it has 99"),
        (lambda table: table.iloc[:1], "", "too short: it has 0"),
        (lambda table: table * 0 + 5, "", "prices.csv: The series is constant"),
        (lambda table: table.replace(table.iat[9, 0], -1.0), "", "must be positive, not -1"),
        (lambda table: table.replace(table.iat[9, 0], 0.0), "", "must be positive, not 0"),
        (lambda table: table.set_axis(["A"], axis=1).assign(B=2.0), "", "Choose one with --asset"),
        (lambda table: table, "--asset other", "has no asset 'other'"),
        (lambda table: table, "--method grach", "Did you mean 'garch'"),
        (lambda table: table, "--method garch --rounds 5", "no parameter 'rounds'"),
        (lambda table: table, "--method SGAN --continue", "cannot --continue"),
        (lambda table: table, "--method sgan --length 2520", "too short for windows of 2,520"),
        (lambda table: table, "--paths 1000000 --length 1000000", "need about 17,000.0 GB"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(generate, prices, change, options, message):
    change(prices).to_csv("prices.csv")
    status, errors = generate(options)
    assert status == 2 and message in errors
    assert [each.name for each in Path().iterdir()] == ["prices.csv"]


@pytest.mark.verify
def test_a_killed_command_resumes(prices, run_calib):
    words = ["generate", "prices.csv", "--rounds", "150", "--window", "60", "--out"]
    with subprocess.Popen([CALIB, *words, "killed"]) as process:
        while not any(Path().glob(".killed.checkpoints/*.checkpoint")):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    assert not Path("killed").exists()
    assert "resumed at 33%" in run_calib(*words, "killed").stderr
    assert run_calib(*words, "unbroken").returncode == 0
    assert Path("killed/paths.csv").read_bytes() == Path("unbroken/paths.csv").read_bytes()


@pytest.mark.verify
def test_100_000_paths_of_ten_years_stream_in_under_2_gb(prices):
    code = (
        "import atexit, resource; from case_studies.cli import main;"
        "atexit.register(lambda: print(*resource.getrusage(resource.RUSAGE_SELF)[:3])); main()"
    )
    words = ["generate", "prices.csv", "--paths", "100000", "--length", "2520", "--out", "big"]
    output = subprocess.check_output([sys.executable, "-c", code, *words, "--generator", STORED])
    user, system, kilobytes = map(float, output.split()[-3:])
    with Path("big/paths.csv").open("rb") as file:
        commas = [line.count(b",") for line in file]
    Path("big/paths.csv").unlink()
    print(f"\n{kilobytes / 1e6:.2f} GB at most, in {user + system:.0f} s")
    assert commas == [99_999] * 2521 and kilobytes < 2e6


def test_the_study_takes_the_papers_periods(real_data):
    folder = real_data / "data/prices"
    (shanghai,), _ = _gan_series.study_series(folder / "shanghai_netease_gbk_1990_2022.csv")
    (_, monthly), _ = _gan_series.study_series(folder / "sp500_yahoo_daily_1927.csv")
    assert (len(shanghai.early), shanghai.window) == (3807, 2520)
    assert (len(monthly.early), monthly.window) == (1112, 252)


@pytest.mark.parametrize("gap, verdict", [(0.01, "We agree"), (0.09, "does not show it")])
def test_the_hurst_verdict_follows_the_runs(gap, verdict):
    gaps = {loss: gap if loss.startswith("r") else 0.05 for loss in generative.LOSSES}
    runs = pd.DataFrame([*gaps.items()] * 2, columns=["method", "hurst"])
    assert verdict in _gan_findings.hurst_finding("A series", runs).headline


@pytest.mark.verify
def test_the_study_sets_every_method_side_by_side():
    series, _ = _gan_series.study_series(None)
    assert [each.window for each in series] == [2514, 252]
    outcome = _gan.compare(series, _gan.Size(1, 2, 4, 252, 2), seed=0)
    runs = pd.DataFrame(outcome.summary["runs"])
    monthly = runs[runs["series"].str.contains("monthly")]
    assert sorted(monthly["method"]) == sorted(2 * generative.METHODS)
    assert runs["distance"].gt(0).all() and "Hurst exponent" in outcome.page.html()
    assert "the paper finds relativistic losses better" in outcome.page.findings[0].headline

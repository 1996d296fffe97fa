"""One study file through the whole product, and what its reader refuses."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import calib
import surrogates
from case_studies._run import run_study
from case_studies._study_file import read_study

EXAMPLES = Path(__file__).parents[2] / "examples"
WHOLE = (EXAMPLES / "whole_study.toml").read_text()


@pytest.fixture
def study(tmp_path):
    """Writes a study file beside the examples' data."""
    shutil.copytree(EXAMPLES, tmp_path / "examples")

    def write(text, encoding="utf-8"):
        (tmp_path / "examples/s.toml").write_bytes(text.encode(encoding))
        return tmp_path / "examples/s.toml"

    return write


@pytest.mark.verify
def test_the_example_goes_through_the_whole_product(study, run_calib, tmp_path):
    ended = run_calib("fit", study(WHOLE), "--out", "out", cwd=tmp_path)
    assert ended.returncode == 0, ended.stderr
    out = tmp_path / "out"
    report, summary = (
        (out / "report.html").read_text(),
        json.loads((out / "summary.json").read_text()),
    )
    for heading in "Held-out wings", "Surrogate", "Samplers compared", "The history against":
        assert f"<h2>{heading}" in report
    assert summary["surrogate"]["corrected"] and not summary["check"]["rejected"]
    table = pd.read_csv(out / "comparison.csv", index_col="sampler")
    assert (table.loc[["auto", "nuts", "auto+surrogate", "nuts+surrogate"], "distance"] < 0.2).all()
    assert "generator_median" in pd.read_csv(out / "statistics.csv") and surrogates.load(out)

    plain = ["fit", "examples/simulated_index.csv", "--model", "heston", "--overwrite"]
    assert run_calib(*plain, "--out", "out", cwd=tmp_path).returncode == 0
    assert {path.name for path in out.glob("*.csv")} == {"draws.csv", "fitted.csv", "left_out.csv"}


def test_checks_join_the_fits_verdict_with_failures_first(study):
    path = study(
        '[data]\nfile = "simulated_index.csv"\n[model]\nname = "heston"\n'
        '[checks]\nsamplers = "laplace"\nprices = "wild.csv"\npaths = 100\ngenerator = "none"\n'
    )
    # Four times the volatility that the options imply.
    closes = 5000 * np.exp(np.random.default_rng(0).normal(0, 0.05, 300).cumsum())
    days = pd.bdate_range(end="2024-12-31", periods=300)
    pd.DataFrame({"date": days, "close": closes}).to_csv(path.with_name("wild.csv"), index=False)
    run = run_study(read_study(path, {}, {}))
    assert run.findings[0].headline == "The history rejects the model."
    assert {"comparison.csv", "statistics.csv"} <= run.files.keys()


def test_a_compared_sampler_takes_the_files_settings(study):
    text = WHOLE + '[[sampler]]\nname = "auto"\n[[sampler]]\nname = "nuts"\ntarget_accept = 0.95\n'
    for saved in text, "\ufeff" + text.replace("\n", "\r\n"):
        assert read_study(study(saved), {}, {}).checks.samplers[1].target_accept == 0.95


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("prices =", "price =", "Did you mean 'prices'"),
        ('"nuts"', '"nust"', "Did you mean 'nuts'"),
        ('"garch"', '"grach"', "Did you mean 'garch'"),
        ('"garch"', '"gone.safetensors"', "no file .*examples/gone"),
        ("simulated_index_prices", "gone", "examples/gone.csv.*cannot be opened"),
        ("prices =", "asset =", "no prices"),
        ('generator = "garch"', "paths = 3", "paths must be from 40"),
        ('generator = "garch"', 'asset = "SPX"', "no asset 'SPX'"),
        ('"simulated_index.csv"', '["a.csv", "b.csv"]', "use calib batch"),
        ("[data]", '[data]\ntrim = "no"', "true or false"),
        ("[data]", "#" * 1_000_001, "over the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_in_the_file_is_named_before_anything_is_fitted(study, old, new, cause):
    before = calib.solve_counts()
    with pytest.raises(calib.InputError, match=cause):
        run_study(read_study(study(WHOLE.replace(old, new)), {}, {}))
    assert calib.solve_counts() == before

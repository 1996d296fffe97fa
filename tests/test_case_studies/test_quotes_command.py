import io
import subprocess
import sys

import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from case_studies.cli._options import QUOTES, with_options
from tests.test_market.samples import SPOT, chain

COLUMNS = "date expiry type exercise strike bid ask spot forward discount implied_vol status"


@pytest.fixture
def path(tmp_path):
    frame = chain(days=(0, 31, 94)).rename(columns={"strike": "Basispreis"})
    frame.assign(ticker="=1+1").to_csv(tmp_path / "chain.csv", index=False)
    return tmp_path / "chain.csv"


def test_prints_every_quote_and_reads_its_own_output(run_calib, path):
    done = run_calib("quotes", path, "--column", "strike=Basispreis", "--spot", 1.02 * SPOT)
    table = pd.read_csv(io.StringIO(done.stdout))
    assert done.returncode == 0
    assert list(table)[:12] == COLUMNS.split()
    assert (len(table), table["date"][0], table["status"][0]) == (102, "2026-02-17", "expired")
    assert set(table["underlying"]) == {"'=1+1"}
    assert "stale" in done.stderr

    path.write_text(done.stdout)
    again = pd.read_csv(io.StringIO(run_calib("quotes", path).stdout))
    pd.testing.assert_frame_equal(again, table, rtol=1e-7)


def test_bad_input_gets_one_message(run_calib, path):
    done = run_calib("quotes", path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "chain.csv" in done.stderr
    assert "--column strike=" in done.stderr


def test_shared_options_arrive_as_the_keywords_of_the_reader():
    from calib.market import QuoteOptions

    app, received = typer.Typer(), []

    @app.command()
    @with_options(data=QUOTES)
    def command(data: dict, seed: int = 0):
        received.append((seed, data))

    arguments = "--seed 3 --rate 0 --dividend-yield curve.csv --no-coin --column bid=Geld"
    CliRunner().invoke(app, arguments.split(), catch_exceptions=False)
    data = {"rate": 0.0, "dividend_yield": "curve.csv", "coin": False, "columns": {"bid": "Geld"}}
    assert received == [(3, data)]
    assert set(QUOTES) == set(vars(QuoteOptions()))


def test_declaring_the_command_loads_no_arrays():
    code = "import sys, case_studies.cli._quotes; print({'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

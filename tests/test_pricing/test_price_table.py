"""Tables in which each row has its own market and parameters, as `calib price` takes them."""

import subprocess
import sys

import pandas as pd
import pytest

import calib
from calib import Contracts, LookbackContracts, Market
from case_studies._price_table import price_table

PUT = {"type": "put", "exercise": "american", "spot": 100, "strike": 100, "rate": 0.05}
DIVIDENDS = pd.DataFrame({"ex_date": ["2025-03-03"], "amount": [2.0]})


def priced(rows, date_order=None, **facts):
    table = calib.read_contracts(pd.DataFrame(rows), date_order=date_order)
    return price_table(table, None, facts, date_order)


@pytest.mark.parametrize("columns", [{"w1": None, "w2": 0.1}, {"w2": 0.1}])
def test_a_weight_after_a_gap_is_refused(columns):
    row = PUT | {"maturity": 2, "model": "term-structure", "basis": "polynomial", "w0": 0.2}
    with pytest.raises(calib.InputError, match=r"row .*w2 but no w1"):
        priced([row | columns])


def test_dividends_count_from_the_rows_date_with_each_rows_spot_and_rate():
    row = PUT | {"date": "2025-01-02", "expiry": "2026-01-02", "volatility": 0.3}
    rows = [row, row | {"spot": 90, "rate": 0.01}]
    put, cash = Contracts("put", 100, 1, "american"), calib.Dividends([60 / 365], [2])
    markets = [Market(each["spot"], each["rate"], 0, cash) for each in rows]
    expected = [calib.ListedOptions(put, m, calib.Surface())([0.3])[0] for m in markets]
    assert priced(rows, dividends=DIVIDENDS) == pytest.approx(expected, abs=1e-3)
    assert priced(rows, dividends=DIVIDENDS, date="2025-02-20") == pytest.approx(expected, abs=1e-3)
    with pytest.raises(calib.InputError, match="one date"):
        priced([row, row | {"date": "2025-02-20"}], dividends=DIVIDENDS)
    with pytest.raises(calib.InputError, match=r"row .*more than the spot"):
        priced([row, row | {"spot": 1.5}], dividends=DIVIDENDS)


def test_options_fill_blanks_and_follow_the_date_order():
    row = PUT | {"date": "03/04/2025", "expiry": "03/04/2026", "volatility": 0.3}
    full, blank = priced(
        [row, row | {"date": None, "rate": None}], "dmy", date="03/04/2025", rate="5%"
    )
    assert full == blank


def test_an_expiry_without_a_time_is_at_the_close():
    row = PUT | {"exercise": "european", "volatility": 0.3}
    today = priced([row | {"expiry": "2025-01-17"}], date="2025-01-17 10:00")
    assert today == pytest.approx(priced([row | {"maturity": 0.25 / 365}]))


def test_lookbacks_of_both_styles_keep_their_rows():
    row = {"type": "lookback_put", "spot": 100, "running_max": 110, "maturity": 1, "rate": 0.05}
    terms = [("american", 0.2), ("european", 0.3), ("american", 0.4), ("european", 0.2)]
    found = priced([row | {"exercise": style, "volatility": sigma} for style, sigma in terms])
    for price, (style, sigma) in zip(found, terms, strict=True):
        alone = calib.price(LookbackContracts(100, 110, 1, style), Market(100, 0.05), sigma)
        assert price == pytest.approx(alone[0])


def test_european_rows_load_no_compiler(tmp_path):
    pd.DataFrame([PUT | {"exercise": "european", "maturity": 1, "volatility": 0.2}]).to_csv(
        tmp_path / "c.csv", index=False
    )
    program = (
        "import atexit, sys; from case_studies.cli import main;"
        "atexit.register(lambda: print('numba' in sys.modules)); main()"
    )
    command = [sys.executable, "-c", program, "price", tmp_path / "c.csv"]
    *_, row, loaded = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    assert float(row.split(",")[-1]) == pytest.approx(5.573526) and loaded == "False"

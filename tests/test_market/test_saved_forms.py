"""Every kind of table reads the same however it was saved, and nothing else ever escapes."""

import csv
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calib.market import read_contracts, read_panel, read_prices, read_quotes
from calib.runtime import InputError
from tests.test_market import samples

KINDS = {
    "chain": (
        samples.chain(days=(31, 94), strikes=range(1100, 1301, 50)),
        lambda source: read_quotes(source).table.drop(columns="row"),
    ),
    "panel": (
        samples.panel().head(36),
        lambda source: read_panel(source).table.drop(columns=["row", "contract"]),
    ),
    "prices": (
        samples.prices(),
        lambda source: read_prices(source).table.rename(columns=lambda _: "x"),
    ),
    "contracts": (
        samples.contracts(),
        lambda source: read_contracts(source).values.reset_index(drop=True),
    ),
}
DATES = [
    "%Y-%m-%d",
    "%Y%m%d",
    "%Y/%m/%d",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d/%m/%y",
    "%d-%b-%Y",
    "%d%b%y",
    "%B %d, %Y",
    "%a %b %d %Y",
    "%Y-%m-%d 00:00:00",
    "%Y-%m-%dT00:00:00Z",
    "%m/%d/%Y 12:00:00 AM",
]
FORMS = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "marks": st.sampled_from(
            [("", "."), (",", "."), ("", ","), (".", ","), ("\xa0", ","), ("'", ".")]
        ),
        "dates": st.sampled_from(DATES),
        "case": st.sampled_from([str, str.upper, str.title, " {} ".format]),
        "missing": st.sampled_from(["", "-", "N/A", "NaN", "#N/A"]),
        "title": st.sampled_from([(), ("Export, by desk 4", ""), ("Preise für März", "Page 1")]),
        "footer": st.sampled_from([(), ("", "Source: our broker")]),
        "gaps": st.booleans(),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "newline": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le"]),
    }
)
JUNK = [
    "",
    "-",
    "0",
    "-1",
    "1e308",
    "1e-300",
    "inf",
    "x",
    '"',
    "1,2",
    "=1+1",
    "99999",
    "5%",
    "call",
]
JUNK += ["2026-02-17", "1900-01-01", "13/13/13", "2026-02-17 25:61", "strike", "\0", "²", "\uff13"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("forms") / "table.csv"


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=40)
@given(form=FORMS)
def test_any_ordinary_text_file_gives_the_table(path, kind, form):
    frame, read = KINDS[kind]
    path.write_bytes(samples.saved(frame, **form))
    pd.testing.assert_frame_equal(read(path), read(frame), check_exact=True)


@pytest.mark.parametrize("kind", KINDS)
def test_workbooks_and_parquet_give_the_table(tmp_path, kind):
    frame, read = KINDS[kind]
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Exported on Friday"]}).to_excel(book, sheet_name="notes")
        frame.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
        book.sheets["data"]["A1"] = "A title"
    frame.to_parquet(tmp_path / "table.parquet")
    for name in ("book.xlsx", "table.parquet"):
        pd.testing.assert_frame_equal(read(tmp_path / name), read(frame))


CHINESE = {"date": "日期", "expiry": "到期日", "type": "期权类型", "strike": "行权价"}
CHINESE |= {"bid": "买价", "ask": "卖价", "close": "收盘价", "spot": "标的价格", "rate": "利率"}


@pytest.mark.parametrize("kind", KINDS)
def test_chinese_and_western_code_pages_give_the_table(path, kind):
    frame, read = KINDS[kind]
    chinese = frame.replace({"call": "认购", "put": "认沽"}).rename(columns=CHINESE)
    path.write_bytes(samples.saved(chinese, dates="%Y年%m月%d日", encoding="gbk"))
    pd.testing.assert_frame_equal(read(path), read(frame))
    path.write_bytes(samples.saved(frame, ";", title=["Preise für März in €"], encoding="cp1252"))
    pd.testing.assert_frame_equal(read(path), read(frame))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=100)
@given(data=st.data())
def test_damaged_cells_give_a_table_or_our_error(path, kind, data):
    frame, read = KINDS[kind]
    lines = samples.saved(frame).decode().splitlines()[: data.draw(st.integers(1, 25))]
    rows = [line.split(",") for line in lines]
    for _ in range(data.draw(st.integers(1, 4))):
        column = data.draw(st.integers(0, len(rows[0]) - 1))
        junk = data.draw(st.sampled_from(JUNK) | st.text(max_size=6))
        for row in data.draw(st.sampled_from([rows[1:], *([row] for row in rows)])):
            row[column] = junk
    path.write_bytes("\n".join(map(",".join, rows)).encode())
    try:
        assert 0 < len(read(path)) <= sum(line.count("\n") + 1 for line in map("".join, rows))
    except InputError as error:
        assert str(path) in str(error)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=40)
@given(start=st.sampled_from([b"", b"PK\3\4", b"PAR1", b"\xd0\xcf\x11\xe0"]), rest=st.binary())
def test_any_bytes_give_a_table_or_our_error(path, kind, start, rest):
    path.write_bytes(start + rest)
    with suppress(InputError):
        assert len(KINDS[kind][1](path)) > 0

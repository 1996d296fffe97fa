import io
import time
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from calib.market import _sources, read_contracts, read_table, write_csv
from calib.runtime import InputError


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("1,36,240.5", 136240.5),
        ("1.234,5", 1234.5),
        ("1 234,5", 1234.5),
        ("0,125", 0.125),
        ("$1,200.50", 1200.5),
        ("4.3%", 0.043),
        ("−0.5", -0.5),
        ("(2.5)", -2.5),
        ("3.69E+11", 3.69e11),
        ("\uff11\uff12.\uff15", 12.5),
    ],
)
def test_numbers(file, cell, value):
    table = read_table(file(f"type;spot\ncall;{cell}\nput;--\n".encode("utf-8-sig")))
    np.testing.assert_array_equal(table.numbers("spot"), [value, np.nan])


def test_an_ambiguous_number_is_settled_by_the_table_or_the_option(file):
    assert read_table(file("spot;rate\n1.250;0,04\n")).numbers("spot") == 1250
    assert read_table(file("spot;rate\n1,250;0,04\n")).numbers("spot") == 1.25
    assert read_table(file("spot;rate\n1,250;0.04\n")).numbers("spot") == 1250
    path = file("type;spot\ncall;1,250\n")
    with pytest.raises(InputError, match=r"row 2.*'1,250' could be 1250 or 1.25.*--decimal"):
        read_table(path).numbers("spot")
    assert read_table(path, decimal="comma").numbers("spot") == 1.25


def test_real_numbers_stay_as_they_are_beside_text_with_decimal_commas(tmp_path):
    frame = pd.DataFrame({"spot": [1.251], "strike": ["1.250"], "rate": ["0,04"]})
    frame.to_excel(tmp_path / "book.xlsx", index=False)
    for source in (frame, tmp_path / "book.xlsx"):
        assert read_contracts(source).values.iloc[0].tolist() == [1.251, 1250, 0.04]


@pytest.mark.parametrize("cell", ["46085", "1772582400", "1772582400000", "4th of March 2026"])
def test_dates_as_counts_and_words(file, cell):
    assert read_table(file(f"type;expiry\ncall;{cell}\n")).dates("expiry") == np.datetime64(
        "2026-03-04"
    )


def test_an_ambiguous_date_is_settled_by_the_table_or_the_option(file):
    path = file("type,expiry\ncall,03/04/2026\n")
    with pytest.raises(InputError, match=r"row 2.*3 April 2026 or 4 March 2026.*--date-order dmy"):
        read_contracts(path)
    assert read_contracts(path, date_order="mdy").values["expiry"][2] == pd.Timestamp("2026-03-04")
    settled = read_contracts(file("date,expiry\n25/02/2026,03/04/2026\n"))
    assert settled.values["expiry"][2] == pd.Timestamp("2026-04-03")
    with pytest.raises(InputError, match=r"row 3.*one order"):
        read_contracts(file("type,expiry\ncall,25/03/2026\nput,03/25/2026\n"))


def test_units_in_headers_and_cells(file):
    values = read_contracts(file("Rate (%),Volatility,T (days)\n,%,\n4.5,20,73\n")).values
    assert values.to_dict("records") == [{"rate": 0.045, "volatility": 0.2, "maturity": 0.2}]
    tenors = read_contracts(file("type,tenor\ncall,6M\nput,2y\nput,0.25\n")).values
    assert tenors["maturity"].tolist() == [0.5, 2, 0.25]


def test_contracts_keep_their_lines_headers_and_text(file):
    read = read_contracts(
        file(
            'My book\n\nTrade ID,Type,K,Kappa,Model,Comment\n007,C,100,1.50,Black Scholes,"a,\nb"\n'
            "\n008,Put,90,,heston,\nTotal,,190,,,\n"
        )
    )
    assert read.values.index.tolist() == read.text.index.tolist() == [4, 7]
    assert read.values.loc[4, ["type", "strike", "kappa", "model"]].tolist() == [
        *("call", 100, 1.5, "black-scholes")
    ]
    assert list(read.text) == ["Trade ID", "Type", "K", "Kappa", "Model", "Comment"]
    assert read.text.loc[4].tolist() == ["007", "C", "100", "1.50", "Black Scholes", "a,\nb"]
    assert read.table.notes == ["Rows of text or totals were not read as data: 8."]


def test_the_column_option_wins_over_synonyms(file):
    path = file("Basispreis,strike,Rückkehr\n100,1,2\n")
    values = read_contracts(path, columns={"strike": "basispreis", "kappa": "Rückkehr"}).values
    assert (values["strike"][2], values["kappa"][2]) == (100, 2)
    with pytest.raises(InputError, match="no column 'Basis'"):
        read_contracts(path, columns={"strike": "Basis"})


def test_joined_files_repeat_their_header(file):
    values = read_contracts(file("type,strike\ncall,1\ntype,strike\nput,2\n")).values
    assert values["strike"].to_dict() == {2: 1, 4: 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("type,strike\n", "empty"),
        ("1,2\n3,4\n", "no header"),
        ("type,strike\ncall,abc\n", "row 2.*'abc' is not a number"),
        ("type,strike\ncall,1\nput,inf\n", "row 3.*'inf' is not a number"),
        ("type,strike\ncall,1\ncal,2\n", "row 3.*'cal' is not 'call' or 'put'"),
        ("type,strike,spot\ncall,1,2\nput,1,200,2\n", "Row 3 has more cells"),
        ('type,strike\ncall,1\n"put,2\ncall,3\n', "Row 3 has a stray quotation mark"),
        ("strike,Strike\n1,2\n", "both give the strike"),
        ("type,maturity\ncall,180\n", "row 2.*Maturities are in years"),
    ],
)
def test_faults_are_named(file, text, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read_contracts(file(text))


def test_different_tables_in_one_workbook_need_a_choice(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"type": ["call"], "strike": [1]}).to_excel(book, sheet_name="a", index=False)
        pd.DataFrame({"type": ["put"], "spot": [2]}).to_excel(book, sheet_name="b", index=False)
    with pytest.raises(InputError, match="--sheet"):
        read_contracts(tmp_path / "book.xlsx")
    assert read_contracts(tmp_path / "book.xlsx", sheet="b").values["spot"].tolist() == [2]


def too_many_bytes(path):
    with path.open("wb") as stream:
        stream.truncate(_sources.MAX_BYTES + 1)


def too_many_rows(path):
    path.write_bytes(b"type,strike\n" + b"call,1\n" * _sources.MAX_ROWS)


def too_many_columns(path):
    path.write_bytes(b"type,strike\ncall,1" + b"," * _sources.MAX_COLUMNS)


def one_far_cell(path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = "strike", 1
    book.save(path)


def unpacks_to_too_much(path):
    openpyxl.Workbook().save(path)
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/worksheets/sheet2.xml", "w") as sheet,
    ):
        for _ in range(101):
            sheet.write(b" " * (_sources.MAX_BYTES // 100))


def one_long_text_many_times(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", "")
        archive.writestr("xl/sharedStrings.xml", f"<si><t>{'x' * 1_000_000}</t></si>")
        archive.writestr("xl/worksheets/sheet1.xml", "<sheetData>" + '<c t="s"><v>0</v></c>' * 999)


@pytest.mark.parametrize(
    "make",
    [
        too_many_bytes,
        too_many_rows,
        too_many_columns,
        one_far_cell,
        unpacks_to_too_much,
        one_long_text_many_times,
    ],
)
def test_input_past_the_limits_is_refused_quickly(tmp_path, make):
    make(tmp_path / "large.xlsx")
    start = time.process_time()
    with pytest.raises(InputError, match="over the limit"):
        read_table(tmp_path / "large.xlsx")
    assert time.process_time() - start < 2


def test_written_text_is_never_a_formula(file):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "<script>", "-0.5", "a\n=1"]
    frame = pd.DataFrame(
        {"=name": [text.replace("\n", "\r") for text in texts], "strike": -0.1 * np.arange(1, 9)}
    )
    stream = io.StringIO(newline="")
    write_csv(frame, stream)
    back = pd.read_csv(io.StringIO(stream.getvalue(), newline=""))
    assert list(back) == ["'=name", "strike"]
    assert back["'=name"].tolist() == ["'" + text for text in texts[:5]] + texts[5:]
    assert read_contracts(file(stream.getvalue())).values["strike"].tolist() == list(
        frame["strike"]
    )
    assert read_contracts(file(stream.getvalue())).values["name"].tolist()[:4] == texts[:4]

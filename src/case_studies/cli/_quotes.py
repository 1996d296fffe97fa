"""`calib quotes`: show how a quote file is read."""

import io
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from ._options import QUOTES, with_options

_COLUMNS = (
    "date expiry type exercise strike bid ask spot forward discount implied_vol status maturity mid"
)


@with_options(data=QUOTES)
def quotes(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV, TSV, Excel or Parquet.")],
    data: dict[str, Any],
) -> None:
    """Print every quote as CSV, with its forward, implied volatility and status.

    The status is ok, or why a fit would leave the quote out. What was assumed goes to standard
    error.
    """
    from calib.market import read_quotes, write_csv

    result = read_quotes(file, **data)
    table = result.table
    extra = [name for name in ("running_max", "underlying") if table[name].notna().any()]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    write_csv(table[_COLUMNS.split() + extra], sys.stdout)
    print(*result.notes, f"{result.summary()}.", sep="\n", file=sys.stderr)

"""`calib price`: add prices to a table of contracts."""

import io
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from ._options import FACTS, TABLE, with_options
from ._results import Seed


@with_options(facts=FACTS, reading=TABLE)
def price(
    contracts: Annotated[Path, typer.Argument(metavar="CONTRACTS", help="A table of contracts.")],
    facts: dict[str, Any],
    reading: dict[str, Any],
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For rows that name none.  [default: black-scholes]"),
    ] = None,
    posterior: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Price under this fit, with intervals.")
    ] = None,
    greeks: Annotated[bool, typer.Option(help="With --posterior, add the Greeks.")] = True,
    paths: Annotated[
        int,
        typer.Option(min=1000, max=100_000_000, help="With --posterior, paths for Monte Carlo."),
    ] = 65_536,
    seed: Seed = 0,
) -> None:
    """Print the table as CSV with `price` added.

    With --posterior, `price_q05` and `price_q95` say where a market mid is expected to lie.
    Implied volatilities, the bare model's price and its Greeks follow, each with an interval.
    American and lookback contracts that the fit's model has no solver for are priced by
    least-squares Monte Carlo, and get a `standard_error`.
    """
    import calib
    from calib.market import read_contracts, write_csv

    table = read_contracts(contracts, **reading)
    if posterior is None:
        from case_studies._price_table import price_table

        with calib.showing_progress(sys.stderr.isatty()):
            added: Any = {"price": price_table(table, model, facts, reading.get("date_order"))}
    else:
        for name in (facts.keys() - {"exercise"}) | ({"model"} if model else set()):
            option = name.replace("_", "-")
            raise calib.InputError(f"--{option} does not go with --posterior, which has its own.")
        fit = calib.load(posterior)
        if not fit.diagnostics.converged:
            print(fit.diagnostics.finding(), file=sys.stderr)
        with calib.showing_progress(sys.stderr.isatty()):
            priced = fit.price(table, greeks=greeks, paths=paths, seed=seed, **facts)
        added = {name: column.to_numpy() for name, column in priced.items()}

    # A column of the user's that has one of our names is kept, under another.
    text = table.text.rename(
        columns=lambda name: f"given_{name}" if name.strip().lower() in added else name
    )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    write_csv(text.assign(**added), sys.stdout)
    if posterior is not None and not fit.diagnostics.converged:
        raise typer.Exit(3)

"""The `calib` command. Commands import what they need when they run, so that start-up is quick."""

import sys

import typer

from calib.runtime import collect_rarely

from . import _allocate, _batch, _check, _fit, _forecast, _generate, _price, _quotes, _study

app = typer.Typer(
    help="Bayesian calibration of option models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(_fit.fit)
app.command()(_fit.compare)
app.command()(_price.price)
app.command()(_quotes.quotes)
app.command()(_check.check)
app.command()(_generate.generate)
app.command()(_forecast.forecast)
app.command()(_batch.batch)
app.command()(_study.study)
app.command()(_allocate.allocate)


def _with_default_surrogate(words: list[str]) -> list[str]:
    """Typer has no option whose value may be left out, so a bare --surrogate gets one here."""
    following = [*words[1:], "--"]
    return [
        "--surrogate=reduced-basis" if word == "--surrogate" and after.startswith("--") else word
        for word, after in zip(words, following, strict=False)
    ]


def main() -> None:
    """Run the command line. Exit status: 0 done, 2 bad input, 3 failed diagnostics."""
    collect_rarely()
    try:
        app(_with_default_surrogate(sys.argv[1:]))
    except (ValueError, OSError) as error:
        from calib.runtime import InputError

        if not isinstance(error, InputError | OSError):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)

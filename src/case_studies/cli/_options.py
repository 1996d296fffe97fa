"""Options that several commands share, declared once.

A command names one parameter for a group, and a decorator spreads the group over its signature::

    @with_options(data=QUOTES)
    def fit(input: Path, data: dict[str, Any]) -> None:
        quotes = read_quotes(input, **data)

`data` holds only what the user gave, under the names of the reader's keyword arguments.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

type Command = Callable[..., None]


def option(kind: Any, metavar: str | None, help: str, *flags: str) -> Any:
    """The annotation of an option in a group."""
    return Annotated[kind | None, typer.Option(*flags, metavar=metavar, help=help)]


TABLE = {
    "columns": option(
        list[str], "OURS=THEIRS", "What the file calls one of our columns. Repeatable.", "--column"
    ),
    "date_order": option(str, "dmy|mdy|ymd", "How to read a date such as 03/04/2026."),
    "decimal": option(str, "point|comma", "The decimal mark, for a number such as 1,234."),
    "sheet": option(str, "NAME", "The sheet of a workbook to read."),
}
FACTS = {
    "date": option(str, "DATE", "When the options were quoted, with or without a time."),
    "spot": option(float, "PRICE", "The underlying's price."),
    "rate": option(str, "RATE|FILE", "Continuous interest rate, such as 0.043, or a curve."),
    "dividend_yield": option(str, "RATE|FILE", "Continuous yield, or a curve."),
    "dividends": option(str, "FILE", "Cash dividends: a table of ex_date and amount."),
    "exercise": option(str, "american|european", "The options' exercise style."),
}
CHAIN = {
    "expiry": option(str, "DATE", "The expiry, for a file that does not name it."),
    "settlement": option(str, "open|close", "When options settle on their expiry day."),
    "underlying": option(str, "NAME", "The underlying to take, in a file of several."),
    "futures": option(bool, None, "The underlying is a futures contract.", "--futures"),
    "coin": option(bool, None, "Prices are in units of the underlying.", "--coin/--no-coin"),
    "strike_scale": option(float, "FACTOR", "What the file's strikes were multiplied by."),
}
FILTERS = {
    "expiries": option(str, "monthly|DATE,...", "Keep third Fridays, or these expiries."),
    "min_maturity": option(float, "YEARS", "Keep options with at least this long left."),
    "max_maturity": option(float, "YEARS", "Keep options with at most this long left."),
    "min_moneyness": option(float, "RATIO", "Keep strikes from this multiple of the forward."),
    "max_moneyness": option(float, "RATIO", "Keep strikes up to this multiple of the forward."),
    "max_deviations": option(
        float, "COUNT", "Keep strikes within this many standard deviations.  [default: 3.5]"
    ),
}
QUOTES = FACTS | FILTERS | CHAIN | TABLE


def _columns(pairs: list[str]) -> dict[str, str]:
    columns = {}
    for pair in pairs:
        ours, _, theirs = (part.strip() for part in pair.partition("="))
        if not (ours and theirs):
            message = f"{pair!r} is not OURS=THEIRS, such as strike=Basispreis."
            raise typer.BadParameter(message, param_hint="--column")
        columns[ours] = theirs
    return columns


def _plain(name: str, value: Any) -> Any:
    """A value as a study file would hold it."""
    if name == "columns":
        return _columns(value)
    if name in ("rate", "dividend_yield"):
        try:
            return float(value)
        except ValueError:
            return value
    return value


def with_options(**groups: Mapping[str, Any]) -> Callable[[Command], Command]:
    """Replace each named parameter of a command by a group of options, handed back as a dict."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            for parameter, group in groups.items():
                given = {name: arguments.pop(name, None) for name in group}
                arguments[parameter] = {
                    name: _plain(name, value)
                    for name, value in given.items()
                    if value not in (None, [], ())
                }
            command(**arguments)

        keyword = inspect.Parameter.KEYWORD_ONLY
        own = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [each.replace(kind=keyword) for each in own if each.name not in groups] + [
            inspect.Parameter(name, keyword, default=None, annotation=annotation)
            for group in groups.values()
            for name, annotation in group.items()
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate

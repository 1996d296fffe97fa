"""`calib allocate`: a portfolio from a table of prices."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ._options import TABLE, with_options
from ._results import Out, Overwrite, Seed, command_line, finish

if TYPE_CHECKING:
    import pandas as pd

    from calib.pricing import Floats
    from calib.runtime import Finding
    from portfolio import Backtest, Constraints, Objective, Proposal, Rule

_HIGHEST_VOLATILITY = 3.0
_COST = 0.001
_INPUTS = {
    "bayes": "the Bayesian market model",
    "ledoit-wolf": "sample means and the Ledoit-Wolf covariance",
    "sample": "sample means and covariance",
}
_OBJECTIVES = {
    "MeanVariance": "risk is the variance",
    "Capm": "risk is the variance from the market",
    "TargetVolatility": "the highest return",
    "CVaR": "risk is CVaR, the mean loss in the tail beyond the confidence",
}


def _optional(kind: Any, metavar: str, help: str, **limits: Any) -> Any:
    return Annotated[kind | None, typer.Option(metavar=metavar, help=help, **limits)]


_GOAL = {
    "objective": _optional(
        str, "NAME", "mean-variance (the default), capm, target-volatility or cvar."
    ),
    "risk_weight": _optional(
        float,
        "SHARE",
        "0 for return only, 1 for risk only; 1 - mu for capm.  [default: 0.75; cvar 0.9]",
    ),
    "target_volatility": _optional(float, "DECIMAL", "The highest annual volatility, like 0.15."),
    "confidence": _optional(float, "SHARE", "The level of CVaR.  [default: 0.95]"),
}
_LIMITS = {
    "budget": _optional(float, "SUM", "What the weights add up to.  [default: 1]"),
    "min_weight": _optional(float, "WEIGHT", "For every asset; negative to short.  [default: 0]"),
    "max_weight": _optional(float, "WEIGHT", "For every asset, like 0.1."),
    "holdings": _optional(int, "COUNT", "Hold exactly this many assets. Needs --min-position."),
    "min_holdings": _optional(int, "COUNT", "Hold at least this many. Needs --min-position."),
    "max_holdings": _optional(int, "COUNT", "Hold at most this many."),
    "min_position": _optional(float, "WEIGHT", "The smallest size of a position, like 0.01."),
}
_TRADING = {
    "window": _optional(int, "ROWS", "Estimate from this many returns.  [default: all]", min=4),
    "rebalance": _optional(int, "ROWS", "Rows between trades.  [default: a quarter]", min=1),
    "cost": _optional(float, "SHARE", f"Cost of a trade.  [default: {_COST}]", min=0, max=0.05),
}


@with_options(goal=_GOAL, limits=_LIMITS, trading=_TRADING, table=TABLE)
def allocate(
    prices: Annotated[Path, typer.Argument(help="Prices of several assets, wide or long.")],
    out: Out,
    goal: dict[str, Any],
    limits: dict[str, Any],
    trading: dict[str, Any],
    table: dict[str, Any],
    inputs: Annotated[
        Literal["bayes", "ledoit-wolf", "sample"], typer.Option(help="How to estimate.")
    ] = "bayes",
    market: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column that is the index, not an asset.")
    ] = None,
    paths: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Market paths from `calib generate`.")
    ] = None,
    periods_per_year: Annotated[
        float | None, typer.Option(metavar="ROWS", help="By default, what the dates imply.")
    ] = None,
    method: Annotated[
        Literal["finished", "swarm", "exact"], typer.Option(help="How to optimise.")
    ] = "finished",
    points: Annotated[int, typer.Option(min=2, max=500, help="Points on the frontier.")] = 50,
    backtest: Annotated[bool, typer.Option(help="Test the same rule on the past.")] = True,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Choose portfolio weights, with their frontier, their uncertainty and a backtest."""
    import portfolio
    from calib.market import read_prices
    from calib.runtime import Finding, InputError, check_destination, showing_progress

    check_destination(out, overwrite)
    trading = {"cost": _COST} | trading
    asked = _objective(**goal), _constraints(**limits)
    rule = portfolio.Rule(*asked, inputs, market, periods_per_year, method, seed)
    if paths and inputs != "bayes":
        raise InputError("--paths drives the Bayesian market model, so it needs --inputs bayes.")
    history = read_prices(prices, **table)
    assets = history.table.columns.drop(market, errors="ignore")
    if len(assets) < 2:
        raise InputError(
            f"{prices}: A portfolio needs two assets or more, and it has {len(assets)}."
        )
    market_paths = _read_paths(paths) if paths else None
    findings, tested, intervals, horizon = [], None, None, "a year"
    with showing_progress():
        recent = history.table.iloc[-1 - trading.get("window", len(history.table)) :]
        try:
            estimates, posterior = rule.estimate(recent)
        except InputError as error:
            raise InputError(f"{prices}: {error}") from None
        if posterior and market_paths is not None:
            estimates = posterior.scenarios(market_paths)
            horizon = f"the paths' {market_paths.shape[1]:,} periods"
        chosen = rule.allocate(estimates)
        trace = partial(portfolio.frontier, estimates, *asked, points, seed=seed)
        frontier = trace(method=method)
        swarm = frontier if method == "swarm" else trace(method="swarm")
        if posterior:
            findings.append(posterior.verdict())
        if paths:
            why = "The paths stand in for the posterior's market, and may know the whole history."
            findings.append(Finding("note", "There are no intervals and no backtest.", why))
        elif posterior:
            intervals = posterior.intervals(chosen.weights, *asked)
        if backtest and not paths:
            tested = _backtest(history.table, rule, trading, findings)
    findings += [Finding("note", "", note) for note in history.notes]
    proposal = portfolio.Proposal(estimates, chosen, frontier, swarm, intervals, tested, horizon)
    settings = {
        "Objective": _in_words(rule.objective),
        "Constraints": ", ".join(
            f"{name.replace('_', ' ')} {value:g}"
            for name, value in ({"budget": 1, "min_weight": 0} | limits).items()
        ),
        "Estimates": f"{_INPUTS[inputs]}, from {len(recent):,} rows of prices",
        "Market": market or "the mean of the assets",
    }
    if tested:
        settings["Trading cost"] = f"{100 * trading['cost']:g}% of each trade"
    settings["Command"] = command_line()
    page = proposal.report(prices.name, findings, settings)
    finish(out, overwrite, page, _summary(proposal, rule), _files(proposal, assets))


def _objective(objective: str | None = None, **levels: float) -> "Objective":
    import portfolio
    from calib.runtime import InputError, unknown_name

    takes = {
        "mean-variance": {"risk_weight"},
        "capm": {"risk_weight"},
        "target-volatility": {"target_volatility"},
        "cvar": {"risk_weight", "confidence"},
    }
    implied = (name for name, options in takes.items() if options >= set(levels))
    name = (objective or next(implied, "target-volatility")).lower()
    if name not in takes:
        raise unknown_name("There is no objective", name, takes)
    for option in sorted(levels.keys() - takes[name]):
        raise InputError(f"--{option.replace('_', '-')} does not apply to the objective {name}.")
    if name == "cvar":
        return portfolio.CVaR(**levels)
    if name != "target-volatility":
        plain = portfolio.MeanVariance(**levels)
        return portfolio.Capm(1 - plain.risk_weight) if name == "capm" else plain
    if not levels.get("target_volatility", _HIGHEST_VOLATILITY) < _HIGHEST_VOLATILITY:
        raise InputError("Give --target-volatility as an annual decimal, like 0.15 for 15%.")
    return portfolio.TargetVolatility(**levels)


def _in_words(objective: "Objective") -> str:
    levels = (f"{name.replace('_', ' ')} {value:g}" for name, value in vars(objective).items())
    return f"{_OBJECTIVES[type(objective).__name__]}; {', '.join(levels)}"


def _constraints(
    min_weight: float = 0.0, max_weight: float | None = None, **others: Any
) -> "Constraints":
    from calib.runtime import InputError
    from portfolio import Constraints

    whole = max(1.0, abs(others.get("budget", 1.0)))
    if max(-min_weight, max_weight or 0) > (whole if min_weight >= 0 else 4 * whole):
        raise InputError("Give --min-weight and --max-weight as decimals, like 0.1 for 10%.")
    upper = float("inf") if max_weight is None else max_weight
    return Constraints(lower=min_weight, upper=upper, **others)


def _read_paths(path: Path) -> "Floats":
    import numpy as np

    from calib.market import read_table

    table = read_table(path, "prices")
    columns = [column for column in table.columns if table.holds_numbers(column)]
    if len(columns) < 2:
        raise table.error("It needs two columns of numbers or more, one for each path.")
    paths = np.array([table.numbers(column) for column in columns])
    message = "Every cell must be a log return written as a decimal, in one column a path."
    table.require((np.abs(paths) < 1).all(axis=0), message)
    return paths


def _backtest(
    prices: "pd.DataFrame", rule: "Rule", trading: dict[str, Any], findings: "list[Finding]"
) -> "Backtest | None":
    from calib.runtime import Finding, InputError
    from portfolio import backtest

    calendar = rule.periods_per_year
    try:
        return backtest(
            prices, {"this rule": rule}, market=rule.market, periods_per_year=calendar, **trading
        )
    except InputError as error:
        findings.append(Finding("caution", "There is no backtest.", str(error)))
        return None


def _summary(proposal: "Proposal", rule: "Rule") -> dict[str, Any]:
    figures = asdict(proposal.allocation)
    summary = {
        "objective": {"name": type(rule.objective).__name__, **vars(rule.objective)},
        "inputs": rule.inputs,
        "seed": rule.seed,
        "portfolio": figures | {"weights": figures["weights"].to_dict()},
        "largest_swarm_gap": proposal.swarm.gaps.max(),
    }
    if proposal.intervals:
        summary["intervals"] = proposal.intervals.figures.to_dict("index")
    if proposal.backtest:
        summary["backtest"] = proposal.backtest.summary().to_dict("index")
    return summary


def _files(proposal: "Proposal", assets: "pd.Index") -> dict[str, Any]:
    """The tables, with every asset of the file: one that was left out has no weight."""
    import pandas as pd

    from calib.market import write_csv

    weights, frontier = proposal.allocation.weights.to_frame(), proposal.frontier
    if proposal.intervals:
        weights = weights.join(proposal.intervals.weights[["q05", "q95"]].add_prefix("weight_"))
    figures = frontier.table[["expected_return", "volatility", "risk", "gap"]]
    tables = {
        "weights.csv": weights.reindex(assets, fill_value=0.0).rename_axis("asset"),
        "frontier.csv": pd.concat(
            [figures, frontier.weights.reindex(columns=assets, fill_value=0.0)], axis=1
        ),
    }
    if proposal.backtest:
        tables["backtest.csv"] = proposal.backtest.wealth
    return {name: partial(write_csv, frame, index=True) for name, frame in tables.items()}

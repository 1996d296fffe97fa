"""The report of one fit."""

import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from calib.calibration import (
    UNIDENTIFIED,
    Book,
    Diffusion,
    Fit,
    HoldOut,
    against_prior,
    quality,
    versions,
)
from calib.market import Quotes

from . import _model_figures, _quote_figures
from ._draw_figures import is_chain, marginals_against_prior, traces
from ._page import Page

_MAX_LISTED_ROWS = 500
_PARAMETER_COLUMNS = {
    "parameter": "parameter",
    "mean": "mean",
    "sd": "sd",
    "q05": "5%",
    "q95": "95%",
    "prior": "prior",
    "kept": "of prior range",
    "ess_bulk": "ESS",
    "r_hat": "R-hat",
}
_FORMATS = {"sd": ".2g", "of prior range": ".0%", "ESS": ",.0f", "R-hat": ".3f"}
_QUALITY_COLUMNS = {
    "quotes": "quotes",
    "inside_bid_ask": "model inside bid-ask",
    "median_vol_points": "median error, vol points",
    "rmse_vol_points": "RMSE, vol points",
    "rmse_price": "RMSE, price",
    "inside_interval": "mid inside 90% interval",
}
_QUALITY_FORMATS = {
    "model inside bid-ask": ".0%",
    "median error, vol points": ".2f",
    "RMSE, vol points": ".2f",
    "RMSE, price": ".3g",
    "mid inside 90% interval": ".0%",
    "years": ".3f",
}


def fit_report(
    fit: Fit,
    command: str | None = None,
    held_out: HoldOut | None = None,
    more: Callable[[Page], None] | None = None,
) -> Page:
    """The report of a fit, which opens with its verdict.

    `command` is how to run it again, and `more` adds further sections to the page.
    """
    page = Page(*_titles(fit), fit.findings)
    if held_out:
        page.findings.insert(2, held_out.finding())
    _parameters(page, fit)
    if isinstance(fit.problem.model, Diffusion):
        page.section("Volatility")
        page.figure(*_model_figures.volatility(fit))
    _quotes(page, fit)
    if held_out:
        _held_out(page, held_out)
    if isinstance(fit.problem.model, Diffusion) and (drawn := _model_figures.boundary(fit)):
        page.section("Exercise boundary")
        page.figure(*drawn)
    _diagnostics(page, fit)
    if "surrogate" in fit.idata["posterior"].attrs:
        _surrogate(page, json.loads(fit.idata["posterior"].attrs["surrogate"]))
    if more:
        more(page)
    if isinstance(fit.problem.quotes, Quotes):
        _left_out(page, fit.problem.quotes, fit.problem.left_out)
    _rerun(page, fit, command)
    return page


def _titles(fit: Fit) -> tuple[str, str]:
    problem, quotes = fit.problem, fit.problem.quotes
    counted = f"{len(problem.data):,} prices"
    if not isinstance(quotes, Quotes):
        grid = quotes.grid
        return (
            f"American lookback put: {problem.model.name} calibration",
            f"{counted} on the {grid.scheme} scheme's grid, with maturity {grid.maturity:g}",
        )
    expiries = len(problem.data.expiries)
    facts = [
        f"{len(problem.data):,} quotes on {expiries} expir{'y' if expiries == 1 else 'ies'}",
        *([f"valued at {quotes.valuation:%Y-%m-%d %H:%M}"] if quotes.valuation else []),
        *([f"from {quotes.source}"] if quotes.source else []),
    ]
    return f"{quotes.name}: {problem.model.name} calibration", ", ".join(facts)


def _parameters(page: Page, fit: Fit) -> None:
    page.section("Parameters against their priors")
    table = against_prior(fit).reset_index()
    table["prior"] = [str(fit.priors.get(name, "smooth surface")) for name in table["variable"]]
    has_own_prior = table["variable"].isin(fit.priors)
    if not is_chain(fit.idata):
        table["r_hat"] = np.nan
    names = {k: v for k, v in _PARAMETER_COLUMNS.items() if table[k].notna().any()}
    shown = table[list(names)].rename(columns=names)
    quotes = fit.problem.quotes
    if "spot" in fit.priors and isinstance(quotes, Quotes) and quotes.given_spot:
        spot = fit.summary.loc["spot"]
        page.text(
            f"The options imply a spot of {spot['mean']:.6g} ± {spot['sd']:.2g}. "
            f"The spot that came with them is {quotes.given_spot:.6g}."
        )
    if has_own_prior.any():
        timed = any(re.search(r"\[\d*\.", name) for name in table["parameter"][has_own_prior])
        page.table(
            shown[has_own_prior],
            f"Rates and volatilities are decimals{', and times in brackets are years' * timed}. "
            f"{fit.problem.noise.describe()} A parameter that keeps over {UNIDENTIFIED:.0%} of its "
            "prior's 90% range is barely identified.",
            _FORMATS,
        )
        page.figure(*marginals_against_prior(fit.idata, list(table["parameter"][has_own_prior])))
    if not has_own_prior.all():
        page.table(
            shown[~has_own_prior],
            "In brackets: the start of the period in years, and the standardised moneyness.",
            _FORMATS,
            folded=f"The {(~has_own_prior).sum()} spline weights",
        )


def _quotes(page: Page, fit: Fit) -> None:
    page.section("Fit to the quotes")
    if not isinstance(fit.problem.data, Book):
        page.figure(*_quote_figures.matrix(fit))
        return
    groups = fit.fitted.groupby("maturity")
    table = pd.DataFrame([quality(rows) for _, rows in groups])
    table = table[[name for name in _QUALITY_COLUMNS if name in table]].rename(
        columns=_QUALITY_COLUMNS
    )
    table.insert(0, "years", list(groups.groups))
    if fit.fitted["expiry"].notna().any():
        table.insert(0, "expiry", groups["expiry"].first().to_numpy())
    page.table(table, "Errors are those of the bare model's posterior mean.", _QUALITY_FORMATS)
    page.figure(*_quote_figures.by_expiry(fit))
    page.figure(*_quote_figures.errors(fit))


def _held_out(page: Page, held: HoldOut) -> None:
    page.section(f"Held-out {held.kind}")
    names = {
        "maturity": "years",
        "half_width": "median half-width",
        "interval_score": "interval score",
    }
    formats = {
        "years": ".3f",
        "coverage": ".0%",
        "median half-width": ".3g",
        "interval score": ".3g",
    }
    page.table(
        held.by("maturity").reset_index().rename(columns=names),
        "Each quote was predicted by a fit that had not seen it. Widths are in vol points, or for "
        "lookbacks in price. The interval score is the width plus 20 times any miss: "
        "lower is better.",
        formats,
    )
    shifts = held.shifts[held.shifts.abs().max().nlargest(8).index]
    if not shifts.empty:
        page.table(
            shifts.rename_axis("left out").reset_index(),
            "How far the posterior means move, in the full fit's standard deviations.",
            dict.fromkeys(shifts, "+.1f"),
        )


def _diagnostics(page: Page, fit: Fit) -> None:
    page.section("Diagnostics")
    facts, checks, grid = fit.idata["posterior"].attrs, fit.diagnostics, fit.idata.attrs
    page.items(json.loads(facts["steps"]))
    weighted = not np.isnan(checks.weighted_ess)
    rows = {
        "Draws": f"{checks.draws:,}",
        "Effective draws of the worst parameter, bulk and tail": (
            f"{checks.ess_bulk:,.0f} and {checks.ess_tail:,.0f}"
        ),
        "Pareto k" if weighted else "Largest R-hat": (
            f"{checks.pareto_k:.2f}" if weighted else f"{checks.r_hat:.3f}"
        ),
        **({} if weighted else {"Divergences": f"{checks.divergences:,}"}),
        "Exact solves, counting derivatives at their cost": f"{facts['solves']:,.0f}",
        "Failed solves": f"{facts['failed_solves']:,}",
        "Sampling time": f"{facts['seconds']:.1f} s",
    }
    if isinstance(fit.problem.data, Book):
        rows["Largest move of a parameter on a grid twice as fine"] = (
            f"{grid['grid_shift']:.2f} standard deviations"
        )
    table = pd.DataFrame({"check": list(rows), "result": list(rows.values())})
    failures = "A solve fails at parameters that the grid cannot price, and that point is rejected."
    page.table(table, failures * bool(facts["failed_solves"]))
    if is_chain(fit.idata):
        worst = against_prior(fit).sort_values("ess_bulk").index[:3]
        page.figure(*traces(fit.idata, list(worst)))


def _surrogate(page: Page, account: dict[str, Any]) -> None:
    page.section("Surrogate")
    names = {
        "method": "network",
        "region": "trained over",
        "solves": "exact solves",
        "solve_seconds": "solving, s",
        "train_seconds": "training, s",
        "test_rmse": "test RMSE, price",
    }
    page.table(
        pd.DataFrame(account["trainings"]).rename(columns=names),
        "Each training in turn; the last was used. A fifth of the solves are kept for the test.",
        {"solving, s": ".1f", "training, s": ".1f", "test RMSE, price": ".2g"},
    )
    rows = {
        "log_likelihood_error": (
            "Deviation of the log-likelihood's error under the posterior",
            ".2g",
        ),
        "outside_range": ("Share of the posterior outside the training range", ".1%"),
        "efficiency": ("Efficiency of the correction's weights", ".0%"),
        "pareto_k": ("Pareto k of those weights", ".2f"),
        "acceptance": ("Proposals that the exact operator kept", ".0%"),
        "offline_seconds": ("Offline seconds: solving and training", ".2f"),
        "online_seconds": ("Online seconds: checking, sampling and correcting", ".2f"),
        "exact_seconds": ("Seconds for the same evaluations by the exact solver, estimated", ".2f"),
    }
    shown = [
        (name, format(account[key], spec)) for key, (name, spec) in rows.items() if key in account
    ]
    page.table(
        pd.DataFrame(shown, columns=["check", "result"]),
        "A small price error, summed over many quotes, can still bias the log-likelihood. Below a "
        "deviation of about 1 the correction removes that bias.",
    )


def _left_out(page: Page, quotes: Quotes, left_out: pd.DataFrame) -> None:
    page.section("What was assumed, and the quotes left out")
    page.items(quotes.notes)
    if left_out.empty:
        page.text("Every quote was used.")
        return
    counts = left_out["status"].value_counts().rename_axis("reason").rename("quotes").reset_index()
    page.table(
        counts,
        f"{len(left_out):,} of {len(quotes.table):,} quotes are left out. A quote in the money "
        "repeats the one out of the money at its strike, under a wider spread.",
    )
    names = ["row", "expiry", "type", "strike", "running_max", "bid", "ask", "mid", "status"]
    # The rarest reasons come first: they are the ones that need a look.
    rarity = left_out["status"].map(left_out["status"].value_counts())
    rows = left_out.iloc[np.argsort(rarity, kind="stable")][:_MAX_LISTED_ROWS]
    label = (
        "Each of them"
        if len(rows) == len(left_out)
        else f"{len(rows)} of them, rarest reasons first"
    )
    page.table(rows[names].dropna(axis=1, how="all"), "", {"row": "d"}, folded=label)


def _rerun(page: Page, fit: Fit, command: str | None) -> None:
    page.section("How to rerun it")
    facts, seed = fit.idata["posterior"], fit.idata.attrs["seed"]
    page.code(
        command
        or "fit = calib.load(path)  # after fit.save(path)\n"
        f"fit.problem.fit({facts.attrs['requested_sampler']!r}, seed={seed})"
    )
    page.text(f"The seed is {seed}. The declaration, with every default filled in:")
    declared = fit.problem.model, fit.problem.noise, fit.problem.carry
    page.code("\n".join(map(repr, declared)))
    used = json.loads(fit.idata.attrs["versions"]) if "versions" in fit.idata.attrs else versions()
    page.text("Made with " + ", ".join(f"{name} {number}" for name, number in used.items()) + ".")

"""Several models fitted to one chain, ranked by LOO and validated on expiries that are held out."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import calib
from calib.calibration import quality, rank_models
from calib.market import write_csv
from calib.pricing import BATES
from calib.reporting import DATA, Page, add_ranking, label, legend, panels
from calib.runtime import Finding, progress
from case_studies._study_file import read_study

from . import Outcome
from ._simulated_chain import as_quotes, simulated_chain

_MODELS = ("heston", "black-scholes", "merton", "variance-gamma", "bates", "local-vol")
_INDEPENDENT = "heston, independent noise"
_PAPERS = "term-structure, independent noise"
# The paper's model carries over if it is about as close as the best, and its errors are like noise.
_NEARLY_AS_CLOSE, _UNCORRELATED = 1.5, 0.5
_TRUTH = (0.02, 2.0, 0.04, 0.5, -0.7, 0.2, -0.15, 0.1)
_FORMATS = {
    "inside bid-ask": ".0%",
    "neighbours' correlation": ".2f",
    "RMSE, vol points": ".2f",
    "held-out coverage": ".0%",
    "its error": ".0%",
    "half-width": ".2f",
    "interval score": ".2f",
}


def run(data: Path | None, quick: bool, seed: int) -> Outcome:
    models = _MODELS[:3] if quick else _MODELS
    if data is None:
        quotes = as_quotes(simulated_chain(_TRUTH, np.random.default_rng(seed), BATES))
        source = "a simulated chain: Bates's model, plus a smooth error of 0.3 vol points"
    else:
        read = read_study(data, {}, {"model": models[0]}).problems[0].quotes
        assert isinstance(read, calib.Quotes)
        quotes, source = read, f"{read.name}, from {data}"
    problems = {name: calib.Calibration(name, quotes, trim=True) for name in models}
    independent = calib.Gaussian(units="implied-vol")
    problems[_INDEPENDENT] = calib.Calibration("heston", quotes, independent, trim=True)
    problems[_PAPERS] = calib.Calibration("term-structure", quotes, independent, trim=True)

    kind = "expiries" if len(problems["heston"].data.expiries) > 2 else "strikes"
    fits, rows = {}, []
    for name, problem in problems.items():
        with progress(f"Fitting {name}"):
            fits[name] = problem.fit(seed=seed)
            rows.append(_row(name, fits[name], calib.hold_out(fits[name], kind, seed=seed)))
    table, ranking = pd.DataFrame(rows), rank_models(fits)
    parameters = pd.concat(
        {k: v.summary for k, v in fits.items() if k not in ("local-vol", _PAPERS)}
    )
    parameters = parameters.rename_axis(["model", "parameter"]).reset_index()

    page = Page("Models on one chain", f"{len(problems['heston'].data):,} quotes of {source}")
    page.findings += _findings(table.set_index("model"), ranking, kind)
    page.section(f"Fit, and held-out {kind}")
    page.table(
        table,
        "The first figures are the bare model's: the correlation is that of its errors at "
        "neighbouring strikes. The others are for 90% intervals on quotes that the fit had not "
        "seen: their coverage with its standard error, and in vol points their median half-width "
        "and their interval score, which is the width plus 20 times any miss.",
        _FORMATS,
    )
    _add_errors(page, {name: fit for name, fit in fits.items() if name in models})
    add_ranking(page, ranking)
    page.section("Parameters")
    page.table(
        parameters[["model", "parameter", "mean", "sd", "q05", "q95"]],
        "Posterior means, standard deviations and 90% intervals. Volatility weights are left out.",
        {"sd": ".2g"},
    )
    tables = {"validation": table, "models": ranking, "parameters": parameters}
    return Outcome(
        page,
        {name: frame.to_dict("records") for name, frame in tables.items()},
        {f"{name}.csv": partial(write_csv, frame) for name, frame in tables.items()},
    )


def _row(name: str, fit: calib.Fit, held: calib.HoldOut) -> dict[str, object]:
    figures, found = quality(fit.fitted), held.summary
    return {
        "model": name,
        "converged": fit.diagnostics.converged,
        "RMSE, vol points": figures["rmse_vol_points"],
        "inside bid-ask": figures.get("inside_bid_ask", np.nan),
        "neighbours' correlation": _neighbours_correlation(fit.fitted),
        "held-out coverage": found["coverage"],
        "its error": found["coverage_error"],
        "half-width": found["half_width"],
        "interval score": found["interval_score"],
    }


def _neighbours_correlation(fitted: pd.DataFrame) -> float:
    """Of the errors in implied volatility, at adjacent strikes of one expiry."""
    rows = fitted.sort_values(["maturity", "strike"])
    errors = rows["model_vol"] - rows["implied_vol"]
    return errors.corr(errors.groupby(rows["maturity"]).shift())


def _papers_finding(table: pd.DataFrame, kind: str) -> Finding:
    own, least = table.loc[_PAPERS], table["RMSE, vol points"].min()
    error, correlation = own["RMSE, vol points"], own["neighbours' correlation"]
    claim = (
        "Tao, Zhu, Qian and Xu (2024) recover volatility as a function of time alone, "
        "under independent noise."
    )
    detail = (
        "They test it on prices simulated from that model. Here it misses by "
        f"{error:.2f} vol points, where the closest model misses by {least:.2f}, and its errors at "
        f"neighbouring strikes correlate at {correlation:.2f}. Its intervals hold "
        f"{own['held-out coverage']:.0%} of held-out {kind} at a half-width of "
        f"{own['half-width']:.2f} vol points."
    )
    if error <= _NEARLY_AS_CLOSE * least and abs(correlation) < _UNCORRELATED:
        return Finding("good", f"{claim} On this chain we agree.", detail)
    return Finding("caution", f"{claim} On this chain we do not agree.", detail)


def _findings(table: pd.DataFrame, ranking: pd.DataFrame, kind: str) -> list[Finding]:
    own, plain = table.loc["heston"], table.loc[_INDEPENDENT]
    closest = table["RMSE, vol points"].idxmin()
    found = [
        _papers_finding(table, kind),
        Finding(
            "note",
            f"{ranking['model'][0]} predicts single quotes best, by LOO.",
            f"The closest bare model is {closest}, at {table.loc[closest, 'RMSE, vol points']:.2f} "
            f"vol points. On held-out {kind}, {table['interval score'].idxmin()} scores best.",
        ),
        Finding(
            "good" if own["interval score"] < plain["interval score"] else "caution",
            "What allowing for a discrepancy does for Heston:",
            f"its intervals hold {own['held-out coverage']:.0%} of held-out {kind} at a half-width "
            f"of {own['half-width']:.2f} vol points, against {plain['held-out coverage']:.0%} at "
            f"{plain['half-width']:.2f} under independent noise.",
        ),
    ]
    if failed := list(table.index[~table["converged"]]):
        found.insert(0, Finding("failed", "Not converged:", f"{', '.join(failed)}."))
    return found


def _add_errors(page: Page, fits: dict[str, calib.Fit]) -> None:
    expiries = next(iter(fits.values())).problem.data.expiries
    shown = np.unique(np.quantile(expiries, [0, 0.5, 1], method="nearest"))
    figure, axes = panels(len(shown), height=3.2)
    for panel, maturity in zip(axes, shown, strict=True):
        for name, fit in fits.items():
            rows = fit.fitted[fit.fitted["maturity"] == maturity].sort_values("strike")
            panel.plot(rows["strike"], 100 * (rows["model_vol"] - rows["implied_vol"]), label=name)
        panel.axhline(0, color=DATA, linewidth=0.6)
        label(panel, f"{maturity:.3g} years", "strike", "model less mid, vol points")
    legend(figure)
    page.figure(figure, "Each bare model's error at the first, the middle and the last expiry.")

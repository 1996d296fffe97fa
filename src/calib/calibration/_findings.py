"""A fit's verdict: did it converge, does it fit, and what do the quotes leave open?"""

import json
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from calib.runtime import Finding
from calib.sampling import columns

from ._book import LOOKBACK
from ._setup import MAX_GRID_SHIFT

if TYPE_CHECKING:
    from ._fit import Fit

UNIDENTIFIED = 0.6
"""A parameter is barely identified if its posterior keeps this share of its prior's spread."""

INTERNAL = ("surface_scores",)
"""Variables that mean nothing on their own."""

_GOOD_FIT = 0.8
_CONFOUNDED = 0.95
_SURFACE = "local_vol"


def findings(fit: "Fit") -> list[Finding]:
    return [
        fit.diagnostics.finding(),
        _fit_finding(fit),
        _identification(fit),
        *_premia(fit),
        *_numerics(fit),
        *_surrogate(fit),
    ]


def quality(fitted: pd.DataFrame) -> dict[str, float]:
    """How close the bare model is to the quotes."""
    error = fitted["model_price"] - fitted["mid"]
    figures = {"quotes": len(fitted), "rmse_price": float(np.sqrt((error**2).mean()))}
    if "bid" in fitted and (sided := fitted["bid"].notna() & fitted["ask"].notna()).any():
        inside = fitted["model_price"].between(fitted["bid"], fitted["ask"])
        figures["inside_bid_ask"] = float(inside[sided].mean())
    if "model_vol" in fitted and fitted["model_vol"].notna().any():
        gaps = 100 * (fitted["model_vol"] - fitted["implied_vol"])
        figures["rmse_vol_points"] = float(np.sqrt((gaps**2).mean()))
        figures["median_vol_points"] = float(gaps.abs().median())
    covered = fitted["mid"].between(fitted["price_q05"], fitted["price_q95"])
    return figures | {"inside_interval": float(covered.mean())}


def _fit_finding(fit: "Fit") -> Finding:
    figures = quality(fit.fitted)
    error = f"Its root mean square error is {figures['rmse_price']:.3g} in price"
    if "rmse_vol_points" in figures:
        error += (
            f" and {figures['rmse_vol_points']:.2f} vol points "
            f"(median {figures['median_vol_points']:.2f})"
        )
    rest = f"{error}. {figures['inside_interval']:.0%} of the quotes lie in their 90% intervals."
    if "inside_bid_ask" not in figures:
        if figures["inside_interval"] < 0.7 and figures["quotes"] >= 20:
            return Finding("caution", "The quotes scatter more than the noise allows.", rest)
        return Finding("note", f"The model was fitted to {figures['quotes']:,} prices.", rest)
    share = f"inside bid-ask on {figures['inside_bid_ask']:.0%} of {figures['quotes']:,} quotes."
    if figures["inside_bid_ask"] >= _GOOD_FIT:
        return Finding("good", "Good fit.", f"The bare model is {share} {rest}")
    listed = not (fit.fitted["type"] == LOOKBACK).any()
    if listed and not fit.problem.model.flexible:
        rest += " For a closer fit, use local-vol."
    if fit.problem.noise.learns:
        rest += " The intervals allow for this error of the model."
    return Finding("caution", "Loose fit.", f"The bare model is {share} {rest}")


def against_prior(fit: "Fit") -> pd.DataFrame:
    """The posterior's summary, with each parameter's prior interval and the share of it `kept`."""
    labels, draws = columns(fit.idata["prior"])
    prior = np.quantile(draws[0], [0.05, 0.95], axis=0)
    table = fit.summary.loc[labels].assign(prior_q05=prior[0], prior_q95=prior[1])
    ends = table[["q05", "q95", "prior_q05", "prior_q95"]].to_numpy()
    # Scale parameters are compared in ratios, since their priors span orders of magnitude.
    ends = np.where((ends > 0).all(axis=1, keepdims=True), np.log(np.abs(ends) + 1e-300), ends)
    table["kept"] = (ends[:, 1] - ends[:, 0]) / np.maximum(ends[:, 3] - ends[:, 2], 1e-300)
    table["variable"] = table.index.str.split("[").str[0]
    return table[~table["variable"].isin(INTERNAL)]


def _listed(names: list[str]) -> str:
    shown = names if len(names) <= 6 else [*names[:5], f"{len(names) - 5} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def _identification(fit: "Fit") -> Finding:
    table = against_prior(fit)
    surface, others = (table[(table["variable"] == _SURFACE) == own] for own in (True, False))
    sentences = []
    if weak := list(others.index[others["kept"] > UNIDENTIFIED]):
        verb = "is" if len(weak) == 1 else "are"
        sentences.append(f"{_listed(weak)} {verb} barely identified: the prior sets the range.")
    if loose := int((surface["sd"] > 0.1 * surface["mean"]).sum()):
        sentences.append(
            f"{loose} of the {len(surface)} local volatility weights are uncertain by over 10%; "
            "the bands below show where."
        )
    labels, draws = columns(fit.idata["posterior"])
    chosen = [labels.index(name) for name in others.index[others["sd"] > 0]]
    if len(chosen) > 1:
        matrix = np.corrcoef(draws.reshape(-1, len(labels))[:, chosen].T)
        pairs = [
            f"{labels[chosen[i]]} with {labels[chosen[j]]} ({matrix[i, j]:+.2f})"
            for i, j in zip(*np.nonzero(np.triu(np.abs(matrix), 1) > _CONFOUNDED), strict=True)
        ]
        if pairs:
            sentences.append(f"Known only in combination, by correlation: {_listed(pairs)}.")
    if not sentences:
        return Finding("good", "Every parameter is identified.", "The quotes narrow each prior.")
    return Finding("note", "What the quotes leave open:", " ".join(sentences))


def _premia(fit: "Fit") -> list[Finding]:
    premia = np.atleast_1d(fit.problem.unsized.premia)
    if not premia.any():
        return []
    detail = (
        f"{fit.problem.model.name} prices European options, so each American quote had its premium "
        "removed by the PDAS solver, at its own implied volatility. The largest is "
        f"{premia.max():.3g}."
    )
    return [Finding("note", "Early exercise is approximated.", detail)]


def _numerics(fit: "Fit") -> list[Finding]:
    found, facts = [], fit.idata["posterior"].attrs
    if (shift := fit.idata.attrs["grid_shift"]) > MAX_GRID_SHIFT:
        found.append(
            Finding(
                "caution",
                "The noise is as small as the solver's error.",
                f"A grid twice as fine would move a parameter by {shift:.2g} standard deviations, "
                "so widen the intervals by that much.",
            )
        )
    if facts["failed_solves"] > max(0.02 * facts["solves"], 50):
        found.append(
            Finding(
                "caution",
                f"{facts['failed_solves']:,} solves failed.",
                "Those parameters were given no probability. The usual cause is a prior that "
                "lets the volatility curve go negative.",
            )
        )
    return found


def _surrogate(fit: "Fit") -> list[Finding]:
    account = json.loads(fit.idata["posterior"].attrs.get("surrogate", "{}"))
    if not account:
        return []
    if account.get("given_up"):
        return [Finding("note", "The surrogate was too poor,", "so the exact solver was used.")]
    error = (
        f"Its log-likelihood is off by {account['log_likelihood_error']:.2g} (standard deviation)"
    )
    if not account["corrected"]:
        detail = f"{error}, and the intervals are those of the network, not of the model."
        return [Finding("caution", "Uncorrected surrogate.", detail)]
    offline, online, exact = (account[f"{name}_seconds"] for name in ("offline", "online", "exact"))
    times = f"Sampling took {online:.2g} s, against an estimated {exact:.2g} s without it"
    if exact <= online:
        payback = f"{times}: the exact solver is faster for this problem."
    else:
        fits = int(np.ceil(offline / (exact - online)))
        payback = f"{times}, so {offline:.2g} s of training pays for itself with fit {fits:,}."
        payback += " For this one fit the exact solver is faster." * (fits > 1)
    return [Finding("note", "Surrogate, corrected by exact solves.", f"{error}. {payback}")]

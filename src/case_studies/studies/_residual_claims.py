"""What Wen, Fu and Zhang (2024) claim, and what they left untested, against our measurements."""

from dataclasses import replace

import pandas as pd

from calib.runtime import Finding
from surrogates import Evaluation, forecast_scores
from surrogates._forecast.findings import forecast_findings

# The Transformer's error as a share of BS's: on 300ETF calls, and on calls on gold futures.
_REPORTED = {"mse": (0.028, 0.080), "mae": (0.175, 0.235)}
# On other data, an MSE within twice the reported share counts as agreement, and an MAE within √2.
_LEEWAY = {"mse": 2.0, "mae": 2.0**0.5}
_RANKED = {"transformer": "Transformer", "lstm": "LSTM", "arima": "ARIMA", "bs": "BS"}


def as_in_paper(evaluation: Evaluation) -> pd.DataFrame:
    """The forecasts of calls, or all of them if there are only puts."""
    table = evaluation.forecasts
    return calls if len(calls := table[table["type"] == "call"]) else table


def claims(random: Evaluation) -> pd.DataFrame:
    """One row a claim: what the paper reports, what we measured, and whether they agree."""
    table, forecaster = as_in_paper(random), random.forecaster
    scores = forecast_scores(table).set_index("method")
    share = scores.loc["transformer"] / scores.loc["bs"]
    gap = ((table["fft_bs"] - table["bs"]).abs() / table["spot"]).max()
    rows = [("the FFT loses no accuracy", "about equal", f"within {gap:.0e} × spot", gap < 1e-6)]
    for metric, shares in _REPORTED.items():
        reported, bound = shares[forecaster.futures], shares[forecaster.futures] * _LEEWAY[metric]
        claim = f"the Transformer's {metric.upper()} is a small share of BS's (under {bound:.1%})"
        rows.append((claim, f"{reported:.1%}", f"{share[metric]:.1%}", share[metric] <= bound))
    order = scores["mse"][list(_RANKED)].sort_values().index
    ranked = " < ".join(_RANKED.values()), " < ".join(order.map(_RANKED))
    rows.append(("more complex models have less MSE", *ranked, ranked[0] == ranked[1]))
    measured = f"{share['mape']:.2g} times BS's"
    rows.append(
        (
            "the Transformer's MAPE is worse than BS's",
            "2 to 3 times BS's",
            measured,
            share["mape"] > 1,
        )
    )
    own, lstm = (forecaster.states[name]["losses"][:, 1] for name in ("transformer", "lstm"))
    reached = (own <= lstm.min()).nonzero()[0] + 1
    measured = f"epoch {reached[0]}" if len(reached) else "never"
    rows.append(
        (
            "the Transformer reaches the LSTM's best loss in fewer epochs",
            "fewer",
            f"{measured}, against the LSTM's {lstm.argmin() + 1}",
            len(reached) > 0 and reached[0] <= lstm.argmin(),
        )
    )
    return pd.DataFrame(rows, columns=["claim", "paper", "measured", "agrees"])


def what_was_not_tested(name: str, runs: dict[str, Evaluation]) -> list[Finding]:
    """The naive methods, and a split that does not leak."""
    ratios = {
        split: run.scores().set_index("method").loc["transformer", "mse_ratio"]
        for split, run in runs.items()
    }
    losing = [split for split, ratio in ratios.items() if ratio > 1]
    where = {0: "neither split", 2: "both splits"}.get(len(losing)) or f"the {losing[0]} split"
    baseline = Finding(
        "caution" if losing else "good",
        f"{name}: the paper's Transformer loses to a naive method under {where}.",
        "The paper has no naive baseline. On calls and puts, the Transformer's MSE is "
        f"{ratios['random']:.2f} times the better naive method's under its random split, and "
        f"{ratios['date']:.2f} times by date.",
    )
    default, *_, intervals = forecast_findings(runs["date"])
    headline = f"{name}, by date: {default.headline[0].lower()}{default.headline[1:]}"
    detail = f"{default.detail} {intervals.headline}"
    return [baseline, replace(default, headline=headline, detail=detail)]

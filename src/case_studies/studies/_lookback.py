"""Tao, Zhu, Qian and Xu (2024): volatility from American lookback prices, by PDAS and a network."""

from functools import partial
from pathlib import Path

import pandas as pd

import calib
from calib.market import write_csv
from calib.reporting import Page, add_comparison, comparison_findings
from calib.runtime import Finding, InputError, progress

from . import Outcome
from ._lookback_examples import EXAMPLE_1, EXAMPLE_2, NOISES
from ._lookback_networks import FULL, QUICK, add_networks

_SAMPLERS = ("auto", "nuts", "mh", "mh-whitened", "laplace")
_SLOWER_SAMPLERS = ("importance", "demetropolis", "slice", "smc", "advi")


def run(data: Path | None, quick: bool, seed: int) -> Outcome:
    if data is not None:
        raise InputError(
            "This study simulates the paper's data. "
            "For your own lookback quotes, use calib fit FILE --model term-structure."
        )
    with progress("Fitting both examples"):
        recovery = _recovery(seed)
    samplers = _SAMPLERS if quick else _SAMPLERS + _SLOWER_SAMPLERS
    comparison = calib.compare(EXAMPLE_2.problem(NOISES[0], seed), samplers, seed=seed)

    size = "a quick run, with smaller networks and shorter walks" if quick else "the paper's sizes"
    page = Page("American lookback calibration", f"Tao, Zhu, Qian and Xu (2024), at {size}")
    page.findings += [_recovery_finding(recovery), _walk_finding(comparison)]
    page.findings += comparison_findings(comparison)[:1]
    page.section("Both examples, at both noise levels")
    page.text(
        "The whole 151 × 100 matrix of a one-year American lookback put is observed with Gaussian "
        "noise. Example 1 has σ(t) = w · 0.3 eᵗ, and example 2 has σ(t) = w₀ + w₁ t + w₂ 3⁻ᵗ. The "
        "prior is ln w ~ N(−1.8, 0.1). The paper prints a noise of 0.012, which may "
        "stand for 0.01²."
    )
    page.table(
        recovery, "Posteriors by the default sampler.", {"sd": ".2g", "error in sds": "+.1f"}
    )
    page.section("Samplers on example 2, at a noise of 0.012")
    add_comparison(page, comparison)
    tables = {"comparison": comparison.table, "recovery": recovery}
    tables |= add_networks(page, QUICK if quick else FULL, seed)
    return Outcome(
        page,
        {name: table.to_dict("records") for name, table in tables.items()},
        {f"{name}.csv": partial(write_csv, table) for name, table in tables.items()},
    )


def _recovery(seed: int) -> pd.DataFrame:
    rows = []
    for number, example in enumerate([*EXAMPLE_1, EXAMPLE_2]):
        for noise in NOISES:
            # Example 2 gets the data of the comparison, and each of the others its own noise.
            problem = example.problem(noise, seed if example is EXAMPLE_2 else seed + 1 + number)
            idata = calib.sample(problem.setup.target, seed=seed, predictive=False)
            summary, converged = calib.summarise(idata), calib.diagnose(idata).converged
            rows += [
                {"example": example.name, "noise": noise, "weight": name, "true": true}
                | {"mean": row["mean"], "sd": row["sd"], "5%": row["q05"], "95%": row["q95"]}
                | {"error in sds": (row["mean"] - true) / row["sd"], "converged": converged}
                for true, (name, row) in zip(example.truth, summary.iterrows(), strict=True)
            ]
    return pd.DataFrame(rows)


def _recovery_finding(recovery: pd.DataFrame) -> Finding:
    worst = recovery["error in sds"].abs().max()
    detail = f"Every true weight lies within {worst:.1f} standard deviations of its posterior mean."
    claim = "The paper recovers the weights from noisy prices."
    if worst < 3.5 and recovery["converged"].all():
        return Finding("good", f"{claim} We agree.", detail)
    return Finding("failed", f"{claim} This run does not.", detail)


def _walk_finding(comparison: calib.Comparison) -> Finding:
    walk = comparison.table.set_index("sampler").loc["mh"]
    claim = "The paper samples example 2 by a random walk."
    detail = f"At its settings, R-hat is {walk['r_hat']:.2f} and the ESS {walk['ess_bulk']:,.0f}."
    if walk["converged"]:
        return Finding("good", f"{claim} It converges.", detail)
    return Finding("caution", f"{claim} It does not converge.", detail)

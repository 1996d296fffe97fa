"""The lookback paper's experiments with a network in the solver's place."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

import calib
from calib.reporting import MUTED, Page, label, legend, overlaid_marginals, panels
from calib.runtime import Finding, progress
from surrogates import PaperNetwork, Recipe, ReducedBasis, Surrogate

from ._lookback_examples import EXAMPLE_1, EXAMPLE_2, NOISES, Example

_DIVERGENCE_DRAWS = 2500
_FORMATS = {
    "seconds": ".2f",
    "training seconds": ".1f",
    "test RMSE": ".2g",
    "divergence": ".3g",
    "log-likelihood error": ".3g",
}


@dataclass(frozen=True)
class Size:
    solves: int
    steps: int
    walk: int
    depths: tuple[int, ...]
    widths: tuple[int, ...]

    def network(self, depth: int = 4, width: int = 50) -> PaperNetwork:
        return PaperNetwork(solves=self.solves, steps=self.steps, depth=depth, width=width)


FULL = Size(20_000, 5000, 20_000, (1, 2, 3, 4, 5), (10, 25, 50, 100))
QUICK = Size(1000, 200, 12_000, (2, 3, 4), (25, 50))


def add_networks(page: Page, size: Size, seed: int) -> dict[str, pd.DataFrame]:
    """Run the experiments, add them and their findings to `page`, and return their tables."""
    problem = EXAMPLE_2.problem(NOISES[0], seed)

    def trained(recipe: Recipe, on: calib.Calibration = problem) -> Surrogate:
        return recipe.train(on.operator, on.prior_design, seed=seed)

    shapes = dict.fromkeys([(depth, 50) for depth in size.depths] + [(3, w) for w in size.widths])
    networks = {shape: trained(size.network(*shape)) for shape in shapes}
    first = trained(size.network(), EXAMPLE_1[0].problem())
    ours = {width: trained(ReducedBasis(width=width, steps=100)) for width in (2, 4, 8, 16, 48)}
    with progress("Walking with and without them"):
        example_1 = pd.concat([_walks(example, first, size, seed) for example in EXAMPLE_1])
        example_2 = _walks(EXAMPLE_2, networks[4, 50], size, seed)

    def posterior(surrogate: Surrogate | None, corrected: bool = False) -> xr.DataTree:
        target = problem.target_with(surrogate) if surrogate else problem.setup.target
        return calib.sample(
            target,
            draws=_DIVERGENCE_DRAWS,
            seed=seed + bool(surrogate),
            predictive=False,
            corrected=corrected,
        )

    with progress("Comparing their posteriors"):
        exact = posterior(None)
        papers, defaults = (
            pd.DataFrame([_row(s, posterior(s), exact) for s in group.values()])
            for group in (networks, ours)
        )
        shown = {
            "paper's network": posterior(networks[4, 50]),
            "reduced basis": posterior(ours[48]),
            "paper's network, retrained and corrected": posterior(networks[4, 50], True),
        }
    depth = papers[(papers["width"] == 50) & papers["hidden layers"].isin(size.depths)]
    width = papers[papers["hidden layers"] == 3].sort_values("width")

    page.findings += [
        _speed_finding(example_2, papers, size),
        _theorem_finding(pd.concat([papers, defaults])),
    ]
    walks = (
        f"Four chains of {size.walk:,} steps, a quarter discarded. The network's posterior is left "
        "uncorrected, as in the paper, and its training is not in the seconds."
    )
    for number, table in enumerate([example_1, example_2], 1):
        page.section(f"Example {number}: the random walk with the solver, and with the network")
        page.table(table, walks, _FORMATS | {"R-hat": ".2f", "sd": ".2g"})
    figure, _ = overlaid_marginals(shown, list(calib.summarise(exact).index), exact)
    page.figure(
        figure,
        "Example 2 at a noise of 0.012, each sampled to convergence. Grey is the exact posterior. "
        "A line that leaves the top is far too narrow, and a missing one lies outside the range.",
    )
    networks_caption = (
        f"{size.solves:,} solves and {size.steps:,} Adam steps. The divergence, in nats, is "
        "Kullback-Leibler's between Gaussians fitted to the exact posterior and to the network's. "
        "The log-likelihood's error is its standard deviation under the posterior."
    )
    for heading, table in ("Depth, at a width of 50", depth), ("Width, at 3 hidden layers", width):
        page.section(heading)
        page.table(table, networks_caption, _FORMATS)
    page.section("The theorem, by experiment")
    _add_theorem(page, {"paper's networks": papers, "reduced basis": defaults})
    page.table(defaults, "The default surrogate, at several widths.", _FORMATS)
    tables = [example_1, example_2, depth, width, defaults]
    return dict(
        zip(["example_1", "example_2", "depth", "width", "reduced_basis"], tables, strict=True)
    )


def _walks(example: Example, network: Surrogate, size: Size, seed: int) -> pd.DataFrame:
    walk, rows = calib.Metropolis(tune=size.walk // 4), []
    for noise in NOISES:
        problem = example.problem(noise, seed)
        for name, target in (
            ("solver", problem.setup.target),
            ("network", problem.target_with(network)),
        ):
            draws = size.walk - walk.tune
            idata = calib.sample(
                target, walk, draws=draws, seed=seed, predictive=False, corrected=False
            )
            summary, seconds = calib.summarise(idata), idata["posterior"].attrs["seconds"]
            rows += [
                {"noise": noise, "with": name, "true": true, "mean": row["mean"], "sd": row["sd"]}
                | {"R-hat": row["r_hat"], "seconds": seconds}
                for true, (_, row) in zip(example.truth, summary.iterrows(), strict=True)
            ]
    return pd.DataFrame(rows)


def _row(surrogate: Surrogate, posterior: xr.DataTree, exact: xr.DataTree) -> dict[str, float]:
    (depth, width), training = surrogate.network.biases.shape, surrogate.training
    p, q = (run["posterior"]["weights"].to_numpy().reshape(-1, 3) for run in (exact, posterior))
    gap, ratio = p.mean(axis=0) - q.mean(axis=0), np.linalg.solve(np.cov(q.T), np.cov(p.T))
    distance = gap @ np.linalg.solve(np.cov(q.T), gap)
    return {
        "hidden layers": depth,
        "width": width,
        "test RMSE": training.test_rmse,
        "training seconds": training.train_seconds,
        "log-likelihood error": json.loads(posterior["posterior"].attrs["surrogate"])[
            "log_likelihood_error"
        ],
        "divergence": 0.5 * (np.trace(ratio) - 3 - np.linalg.slogdet(ratio)[1] + distance),
    }


def _add_theorem(page: Page, groups: Mapping[str, pd.DataFrame]) -> None:
    figure, (panel,) = panels(height=3.6)
    for name, table in groups.items():
        panel.loglog(table["test RMSE"], table["divergence"], "o", label=name)
    # Nine moments, each estimated twice from about half as many effective draws as draws.
    panel.axhline(9 / (2 * _DIVERGENCE_DRAWS), color=MUTED, linestyle="--", label="sampling error")
    label(panel, "", "test RMSE of the network", "divergence from the exact posterior")
    legend(figure)
    page.figure(
        figure,
        "Each dot is one network's uncorrected posterior for example 2, at a noise of 0.012.",
    )


def _speed_finding(walks: pd.DataFrame, papers: pd.DataFrame, size: Size) -> Finding:
    seconds = walks.groupby("with")["seconds"].mean()
    share = seconds["network"] / seconds["solver"]
    own = papers[(papers["hidden layers"] == 4) & (papers["width"] == 50)].iloc[0]
    detail = (
        f"The walk takes {share:.0%} of the time with the network, after "
        f"{own['training seconds']:.0f} s of training. The network's test error is "
        f"{own['test RMSE']:.2g}, against a noise of {NOISES[0]}, and its posterior is "
        f"{own['divergence']:,.2f} nats from the exact one."
    ) + f" This network had {size.steps} of the paper's {FULL.steps:,} steps." * (size != FULL)
    faster, accurate = share < 0.5, own["divergence"] < 0.1
    verdict = {
        (True, True): "We agree.",
        (True, False): "We find the speed, but not the accuracy.",
        (False, True): "We find the accuracy, but not the speed.",
        (False, False): "We find neither.",
    }[bool(faster), bool(accurate)]
    claim = "The paper's network gives equal accuracy in a third of the time."
    return Finding("good" if faster and accurate else "caution", f"{claim} {verdict}", detail)


def _theorem_finding(table: pd.DataFrame) -> Finding:
    ordered = table.sort_values("test RMSE")
    best, worst = ordered.iloc[0], ordered.iloc[-1]
    correlation = ordered["test RMSE"].corr(ordered["divergence"], method="spearman")
    detail = (
        f"As the test error falls from {worst['test RMSE']:.2g} to {best['test RMSE']:.2g}, the "
        f"divergence falls from {worst['divergence']:.3g} to {best['divergence']:.2g} "
        f"(rank correlation {correlation:.2f})."
    )
    claim = "The paper proves that a better network gives a closer posterior."
    if correlation > 0.5 and best["divergence"] < 0.1:
        return Finding("good", f"{claim} We agree.", detail)
    return Finding("caution", f"{claim} This run does not show it.", detail)

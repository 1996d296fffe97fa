"""The reports of a comparison and of a simulation check."""

import pandas as pd

from calib.calibration import Comparison, SimulationCheck
from calib.runtime import Finding

from . import _draw_figures as figures
from ._page import Page

_RESULTS = {
    "rank": "rank",
    "sampler": "sampler",
    "ess_bulk": "bulk ESS",
    "ess_tail": "tail ESS",
    "r_hat": "R-hat",
    "pareto_k": "Pareto k",
    "divergences": "divergences",
    "distance": "distance",
    "status": "status",
}
_COSTS = {
    "sampler": "sampler",
    "solves": "exact solves",
    "seconds": "seconds",
    "setup_seconds": "set-up seconds",
    "ess_per_second": "ESS a second",
    "ess_per_solve": "ESS a solve",
}
_RANKING = {
    "difference_se": "its se",
    "p": "effective parameters",
    "high_pareto_k": "quotes with a high Pareto k",
}
_FORMATS = dict.fromkeys(
    ["rank", "bulk ESS", "tail ESS", "divergences", "exact solves", "ESS a second"], ",.0f"
) | {
    "R-hat": ".3f",
    "Pareto k": ".2f",
    "distance": ".2f",
    "seconds": ".2f",
    "set-up seconds": ".1f",
    "ESS a solve": ".2g",
}


def comparison_findings(comparison: Comparison) -> list[Finding]:
    """The verdict: who is best, and whose draws are not to be used."""
    table, found = comparison.table, []
    ranked = table[table["rank"].notna()]
    if ranked.empty:
        found.append(Finding("failed", "No sampler converged.", "The table gives each reason."))
    else:
        best = ranked.iloc[0]
        detail = (
            f"It gives {best['ess_per_second']:,.0f} effective draws a second, "
            f"and {best['ess_per_solve']:.2g} for each exact solve."
        )
        found.append(Finding("good", f"{best['sampler']} ranks first.", detail))
    if len(others := table["sampler"][table["rank"].isna()]) and not ranked.empty:
        detail = f"{', '.join(others)}. They are not ranked; the table gives each reason."
        found.append(Finding("caution", "Failed or not converged:", detail))
    if comparison.reference is None:
        found.append(
            Finding("caution", "The reference run did not converge,", "so there are no distances.")
        )
    if comparison.models is not None:
        best = comparison.models.iloc[0]
        found.append(Finding("note", f"{best['model']} predicts left-out quotes best,", "by LOO."))
    return found


def add_comparison(page: Page, comparison: Comparison) -> None:
    """Add the samplers' tables and figures to a page."""
    table = comparison.table
    page.table(
        table[list(_RESULTS)].rename(columns=_RESULTS),
        "Each figure is that of the worst parameter. Chains are judged by R-hat, and independent "
        "draws by Pareto k and their weighted ESS. The distance is the Wasserstein distance from a "
        "longer reference run, in its standard deviations; chance alone gives about 1.5 / √ESS.",
        _FORMATS,
    )
    page.table(
        table[list(_COSTS)].rename(columns=_COSTS),
        "A derivative counts at its measured cost in solves. Tuning and the search for the mode "
        "are included; compiling is set-up. Exact samplers rank by ESS a second, ahead of "
        "approximations.",
        _FORMATS,
    )
    runs, names = comparison.runs, comparison.parameters[:3]
    if not runs:
        return
    page.figure(*figures.overlaid_marginals(runs, comparison.parameters[:6], comparison.reference))
    if len(names) > 1:
        page.figure(*figures.pairs(runs, names))
    chains = {name: run for name, run in runs.items() if figures.is_chain(run)}
    if chains:
        page.figure(*figures.rank_plots(chains, names[0]))
        page.figure(*figures.autocorrelations(runs, names))


def add_ranking(page: Page, ranking: pd.DataFrame) -> None:
    """Add a section with the table of `rank_models`."""
    page.section("Models by leave-one-out cross-validation")
    page.table(
        ranking.rename(columns=_RANKING),
        "elpd is the log predictive density of quotes left out one at a time: higher is better. "
        "The difference is from the best model's, and under twice its standard error (se) it is "
        "not telling. The estimate is unreliable if many quotes have a high Pareto k, or if the "
        "effective parameters far outnumber the model's own.",
        dict.fromkeys(["elpd", "se", "difference", "its se", "effective parameters"], ",.1f"),
    )


def comparison_report(
    comparison: Comparison, subtitle: str = "", command: str | None = None
) -> Page:
    """The report of `calib.compare`."""
    page = Page("Comparison", subtitle, comparison_findings(comparison))
    page.section("Samplers")
    add_comparison(page, comparison)
    if comparison.models is not None:
        add_ranking(page, comparison.models)
    if command:
        page.section("How to rerun it")
        page.code(command)
    return page


def simulation_report(check: SimulationCheck) -> Page:
    """The report of `calib.simulation_check`."""
    page = Page(
        "Simulation-based calibration", f"{len(check.ranks)} simulated data sets", [check.finding()]
    )
    page.figure(*figures.calibration_ranks({k: v.to_numpy() for k, v in check.ranks.items()}))
    names = {"coverage_90": "coverage", "p_value": "p-value"}
    page.table(
        check.table.reset_index().rename(columns=names),
        "The coverage is how often the 90% interval held the true value. The p-value tests that "
        "the ranks are uniform.",
        {"coverage": ".0%", "p-value": ".3f"},
    )
    return page

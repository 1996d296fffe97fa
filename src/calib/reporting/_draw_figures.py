"""Figures of posterior draws. Each function returns a figure and its caption."""

from collections.abc import Mapping, Sequence
from itertools import combinations, cycle

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calib.pricing import Floats
from calib.sampling import columns

from ._axes import MODEL, MUTED, SERIES, label, legend, panels

type Drawn = tuple[Figure, str]

_MAX_PANELS = 12


def _scalars(idata: xr.DataTree, names: Sequence[str], group: str = "posterior") -> Floats:
    """Draws of the named scalars, as (scalars, chains, draws)."""
    labels, draws = columns(idata[group])
    return np.moveaxis(draws[:, :, [labels.index(name) for name in names]], 2, 0)


def is_chain(idata: xr.DataTree) -> bool:
    """Whether the draws come from Markov chains, and are not independent."""
    return "weighted_ess" not in idata["posterior"].attrs


def _small_panels(count: int) -> tuple[Figure, list[Axes]]:
    """In rows of up to five, as even as they can be."""
    rows = -(-count // 5)
    return panels(count, columns=-(-count // rows), height=2.1)


def _density(draws: Floats, points: Floats) -> Floats:
    """A Gaussian kernel estimate; in logs for a positive variable that spans a wide range."""
    if draws.min() > 0 and points.min() > 0 and draws.max() > 5 * draws.min():
        return _density(np.log(draws), np.log(points)) / points
    draws = draws[:: max(1, len(draws) // 4000)]
    width = max(1.06 * draws.std() * len(draws) ** -0.2, np.ptp(points) / 200)
    kernels = np.exp(-0.5 * ((points[:, None] - draws) / width) ** 2)
    return kernels.mean(axis=1) / (width * np.sqrt(2 * np.pi))


def _span(draws: Floats) -> Floats:
    low, high = np.quantile(draws, [0.002, 0.998])
    margin = 0.25 * (high - low) + 1e-12
    return np.linspace(
        max(low - margin, 0.5 * low) if low > 0 else low - margin, high + margin, 150
    )


def marginals_against_prior(idata: xr.DataTree, names: Sequence[str]) -> Drawn:
    shown = names[:_MAX_PANELS]
    figure, axes = _small_panels(len(shown))
    pairs = zip(_scalars(idata, shown), _scalars(idata, shown, "prior"), strict=True)
    for panel, name, (posterior, prior) in zip(axes, shown, pairs, strict=True):
        x = _span(posterior)
        density = _density(posterior.ravel(), x)
        panel.fill_between(x, density, color=MODEL, alpha=0.6, linewidth=0, label="posterior")
        panel.plot(x, _density(prior.ravel(), x), color="#444", linestyle="--", label="prior")
        panel.set(yticks=[], ylim=(0, 1.15 * density.max()))
        panel.ticklabel_format(axis="x", useOffset=False)
        panel.locator_params(axis="x", nbins=4)
        label(panel, name)
    legend(figure)
    rest = f" The first {len(shown)} of {len(names)} are shown." if len(names) > len(shown) else ""
    return figure, (
        "Both densities are on one scale. Where the prior lies flat along the axis, the quotes "
        f"alone decide the parameter.{rest}"
    )


def traces(idata: xr.DataTree, names: Sequence[str]) -> Drawn:
    figure, axes = panels(len(names), height=2.2)
    for panel, name, chains in zip(axes, names, _scalars(idata, names), strict=True):
        kept = np.arange(0, chains.shape[1], max(1, chains.shape[1] // 1000))
        panel.plot(kept, chains[:, kept].T, linewidth=0.5, alpha=0.7)
        panel.ticklabel_format(axis="y", useOffset=False)
        label(panel, name, "draw")
    return figure, (
        "The parameters with the fewest effective draws, one colour a chain. The chains should "
        "overlap, with no drift and no long flat stretch."
    )


def overlaid_marginals(
    runs: Mapping[str, xr.DataTree], names: Sequence[str], reference: xr.DataTree | None = None
) -> Drawn:
    figure, axes = panels(len(names), height=3.0)
    base = _scalars(reference or next(iter(runs.values())), names)
    drawn = {sampler: _scalars(idata, names) for sampler, idata in runs.items()}
    for i, (panel, name) in enumerate(zip(axes, names, strict=True)):
        x = _span(base[i])
        density = _density(base[i].ravel(), x)
        if reference is not None:
            panel.fill_between(x, density, color=MUTED, alpha=0.4, linewidth=0, label="reference")
        curves = {sampler: _density(scalars[i].ravel(), x) for sampler, scalars in drawn.items()}
        for sampler, curve in curves.items():
            panel.plot(x, curve, linewidth=1.2, label=sampler)
        # A sampler that is stuck has a spike, which would flatten the others.
        tallest = np.max(list(curves.values()))
        panel.set(yticks=[], ylim=(0, 1.1 * np.clip(tallest, density.max(), 1.7 * density.max())))
        panel.locator_params(axis="x", nbins=4)
        label(panel, name)
    legend(figure)
    return figure, (
        "Marginal densities. Exact samplers that have converged lie on each other. A line that "
        "leaves the top is far too narrow."
    )


def pairs(runs: Mapping[str, xr.DataTree], names: Sequence[str]) -> Drawn:
    couples = list(combinations(range(len(names)), 2))
    figure, axes = panels(len(couples), height=3.2)
    for sampler, idata in runs.items():
        flat = _scalars(idata, names).reshape(len(names), -1)
        flat = flat[:, :: max(1, flat.shape[1] // 300)]
        for panel, (i, j) in zip(axes, couples, strict=True):
            panel.plot(flat[i], flat[j], ".", markersize=3, alpha=0.5, label=sampler)
            label(panel, "", names[i], names[j])
    legend(figure)
    return figure, "About 300 draws from each sampler. A thin ridge is what slows a random walk."


def rank_plots(runs: Mapping[str, xr.DataTree], name: str) -> Drawn:
    from scipy.stats import rankdata

    figure, axes = _small_panels(len(runs))
    for panel, (sampler, idata) in zip(axes, runs.items(), strict=True):
        (chains,) = _scalars(idata, [name])
        for ranks in rankdata(chains).reshape(chains.shape) / chains.size:
            panel.stairs(*np.histogram(ranks, 15, (0, 1), density=True), baseline=None)
        panel.set_ylim(bottom=0)
        label(panel, sampler, "rank among all draws")
    return figure, (f"Rank plots of {name}, one line a chain. Chains that agree are all flat at 1.")


def autocorrelations(runs: Mapping[str, xr.DataTree], names: Sequence[str]) -> Drawn:
    from arviz_stats.base import array_stats

    figure, axes = panels(len(names), height=2.8)
    for colour, (sampler, idata) in zip(cycle(SERIES), runs.items()):
        if not is_chain(idata):
            continue
        for panel, name, chains in zip(axes, names, _scalars(idata, names), strict=True):
            with np.errstate(invalid="ignore"):
                correlations = array_stats.autocorr(chains).mean(axis=0)[:100]
            panel.plot(correlations, color=colour, linewidth=1.2, label=sampler)
            label(panel, name, "lag in draws")
    legend(figure)
    return (
        figure,
        "Autocorrelation within chains. The sooner it reaches 0, the less a draw repeats.",
    )


def calibration_ranks(ranks: Mapping[str, Floats], bins: int = 10) -> Drawn:
    """Histograms of the true values' ranks, from 0 to 1, in simulation-based calibration."""
    from scipy.stats import binom

    shown = dict(list(ranks.items())[:_MAX_PANELS])
    figure, axes = _small_panels(len(shown))
    for panel, (name, values) in zip(axes, shown.items(), strict=True):
        panel.axhspan(*binom.interval(0.99, len(values), 1 / bins), color=MUTED, alpha=0.3)
        panel.stairs(*np.histogram(values, bins, (0, 1)), color=SERIES[0], linewidth=1.5)
        label(panel, name, "rank of the true value")
    return figure, (
        "Where each true value fell among its posterior's draws. Each bar should stay in the grey "
        "99% band. A U means intervals that are too narrow, a hump too wide, and a slope a bias."
    )

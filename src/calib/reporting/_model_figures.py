"""Figures of a fitted diffusion: its volatility and its exercise boundary."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from calib.calibration import Book, Diffusion, Fit
from calib.pricing import (
    AmericanLookbackPut,
    Contracts,
    Floats,
    LookbackGrid,
    Market,
    Surface,
    exercise_boundary,
)

from ._axes import MODEL, SERIES, label, legend, panels
from ._draw_figures import Drawn

_BOUNDARY_DRAWS = 20


def evenly[T](items: list[T], most: int) -> list[T]:
    """At most `most` of the items, the first and last among them."""
    return [items[i] for i in np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))]


def _weights(fit: Fit, count: int) -> tuple[Surface, Floats]:
    model = fit.problem.model
    assert isinstance(model, Diffusion)
    rows = fit.values(count)[model.variables[0]]
    return model.surface, rows.reshape(len(rows), -1)


def _bands(panel: Axes, x: Floats, curves: Floats) -> None:
    low, lower, median, upper, high = 100 * np.quantile(curves, [0.05, 0.25, 0.5, 0.75, 0.95], 0)
    panel.fill_between(x, low, high, color=MODEL, alpha=0.2, linewidth=0, label="90% band")
    panel.fill_between(x, lower, upper, color=MODEL, alpha=0.4, linewidth=0, label="50% band")
    panel.plot(x, median, color=MODEL, linewidth=1, label="median")


def volatility(fit: Fit) -> Drawn:
    surface, weights = _weights(fit, 1000)
    data = fit.problem.data
    if surface.moneyness is None:
        figure, (panel,) = panels(height=3.4)
        times = np.linspace(0, data.expiries[-1], 600)
        _bands(panel, times, weights @ surface.design(times).T)
        label(panel, "", "years from valuation", "σ(t), %")
        legend(figure)
        return figure, "The instantaneous volatility, with its credible bands."

    assert isinstance(data, Book)
    expiries, market = evenly(list(data.expiries), 6), data.market
    figure, axes = panels(len(expiries), columns=2 if len(expiries) == 4 else 3)
    for panel, expiry in zip(axes, expiries, strict=True):
        strikes = data.column("strike")[data.column("maturity") == expiry]
        forward = market.forward(expiry)
        spots = np.linspace(
            min(strikes.min(), 0.97 * forward), max(strikes.max(), 1.03 * forward), 200
        )
        places = np.log1p((spots - forward) / (market.spot * market.growth(expiry)))
        _bands(panel, spots, weights @ surface.design(expiry, places).T)
        panel.set_yscale("log")
        panel.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
        panel.minorticks_off()
        label(panel, f"Just before {expiry_name(data, expiry)}", "spot", "local volatility, %")
    legend(figure)
    return figure, (
        "Local volatility across the quoted strikes, with its credible bands. It is the volatility "
        "at that spot and time, so it is steeper than the implied smile. The scale is logarithmic."
    )


def expiry_name(book: Book, maturity: float) -> str:
    """The expiry's date, if the quotes have dates."""
    dates = book.table["expiry"][book.column("maturity") == maturity].dropna()
    return f"{dates.iloc[0]:%Y-%m-%d}" if len(dates) else f"{maturity:.3g} years"


def _boundaries(fit: Fit) -> Iterator[tuple[str, str, Floats, Floats]]:
    """For some contracts: the panel, the line's label, the times, and one boundary a draw."""
    data, (surface, weights) = fit.problem.data, _weights(fit, _BOUNDARY_DRAWS)
    values = fit.values(_BOUNDARY_DRAWS)
    markets: list[Market] = [
        fit.problem.carry.applied(data.market, {name: rows[i] for name, rows in values.items()})
        for i in range(len(weights))
    ]
    is_book = isinstance(data, Book)
    listed, lookbacks = (data.listed, data.lookbacks) if isinstance(data, Book) else (None, None)
    if not is_book or (lookbacks is not None and lookbacks.is_american.any()):
        curves = data.market.rate, data.market.dividend_yield
        for expiry in evenly(
            list(np.unique(lookbacks.maturity) if lookbacks else data.expiries), 4
        ):
            put = AmericanLookbackPut(LookbackGrid(expiry), surface, *curves, around=weights[0])
            rows = np.array([put.boundary(row) for row in weights])
            yield "Lookback put: running maximum / spot", f"{expiry:.3g} years", put.times, rows
    if listed is not None and isinstance(data, Book) and listed.is_american.any():
        strike = listed.strike[np.argmin(np.abs(listed.strike - data.market.spot))]
        for kind in ("put", "call"):
            for expiry in evenly(list(np.unique(listed.maturity)), 4):
                contract = Contracts(kind, strike, expiry, "american")
                found = [
                    exercise_boundary(contract, market, row, surface)
                    for market, row in zip(markets, weights, strict=True)
                ]
                # Grids differ a little between draws.
                times = found[0][0]
                rows = np.array([_at(times, *other) for other in found])
                title = f"{kind.capitalize()} at strike {strike:g}: spot"
                yield title, expiry_name(data, expiry), times, rows


def _at(times: Floats, own_times: Floats, levels: Floats) -> Floats:
    if len(times) == len(own_times):
        return levels
    return levels[np.abs(times[:, None] - own_times).argmin(axis=1)]


def boundary(fit: Fit) -> Drawn | None:
    """None if no quoted option is ever exercised early."""
    lines = [line for line in _boundaries(fit) if np.isfinite(line[3]).all(axis=0).any()]
    titles, names = (list(dict.fromkeys(line[i] for line in lines)) for i in (0, 1))
    if not lines:
        return None
    figure, axes = panels(len(titles), height=3.4)
    for title, name, times, rows in lines:
        panel, colour = axes[titles.index(title)], SERIES[names.index(name)]
        low, median, high = np.quantile(rows, [0.05, 0.5, 0.95], axis=0)
        padded = np.pad(np.isnan(median), 1, constant_values=True)
        alone = padded[:-2] & padded[2:]
        panel.fill_between(times, low, high, color=colour, alpha=0.25, linewidth=0)
        panel.plot(times, median, color=colour, linewidth=1.2, label=f"expiring at {name}")
        panel.plot(times[alone], median[alone], "o", color=colour, markersize=4)
        kind, axis = title.split(": ")
        label(panel, kind, "years from valuation", axis)
    legend(figure)
    return figure, (
        "Median and 90% band. A put is exercised below its line, and a call or a lookback above. "
        "A dot is the instant before a dividend. Where there is no line, or no panel for calls, "
        "exercise does not pay at any plausible spot."
    )

"""Figures of the fit against the quotes."""

import numpy as np
import pandas as pd

from calib.calibration import LOOKBACK, Book, Fit, PriceMatrix

from ._axes import ACCENT, DATA, MODEL, MUTED, label, legend, panels
from ._draw_figures import Drawn
from ._model_figures import evenly, expiry_name

_MAX_PANELS = 12


def _groups(fit: Fit, table: pd.DataFrame) -> tuple[list[tuple[str, bool, pd.DataFrame]], str]:
    """Some expiries' rows with a column `x`, their titles, and whether they are lookbacks."""
    book = fit.problem.data
    assert isinstance(book, Book)
    lookback = table["type"] == LOOKBACK
    table = table.assign(x=table["strike"].where(~lookback, table["running_max"] / table["spot"]))
    groups = [
        (expiry_name(book, maturity), is_lookback, rows.sort_values("x"))
        for (is_lookback, maturity), rows in table.groupby([lookback, "maturity"])
    ]
    shown = evenly(groups, _MAX_PANELS)
    return shown, f" {len(shown)} of {len(groups)} expiries are shown." * (len(shown) < len(groups))


def _x_label(is_lookback: bool) -> str:
    return "running maximum / spot" if is_lookback else "strike"


def by_expiry(fit: Fit) -> Drawn:
    book, table = fit.problem.data, fit.fitted
    assert isinstance(book, Book)
    lookback = table["type"] == LOOKBACK
    levels = {
        "y_mid": table["mid"].where(lookback, 100 * table["implied_vol"]),
        "y_model": table["model_price"].where(lookback, 100 * table["model_vol"]),
    }
    for side in ("bid", "ask"):
        levels[f"y_{side}"] = table[side].where(lookback, 100 * book.implied(book.column(side)))
    groups, rest = _groups(fit, table.assign(**levels))
    figure, axes = panels(len(groups), columns=2 if len(groups) == 4 else 3)
    for panel, (title, is_lookback, rows) in zip(axes, groups, strict=True):
        sided = rows["y_bid"].notna() & rows["y_ask"].notna()
        if sided.any():
            ends = rows.loc[sided, ["x", "y_bid", "y_ask"]].to_numpy().T
            panel.vlines(*ends, color=ACCENT, linewidth=1.4, label="bid to ask")
        panel.plot(rows["x"], rows["y_mid"], ".", color=DATA, markersize=2.5, label="mid")
        marker = "x" if len(rows) < 4 else ""
        panel.plot(
            rows["x"], rows["y_model"], color=MODEL, lw=0.9, marker=marker, label="bare model"
        )
        label(
            panel, title, _x_label(is_lookback), "price" if is_lookback else "implied volatility, %"
        )
    legend(figure)
    return figure, f"The quotes and the model's posterior mean, by expiry.{rest}"


def errors(fit: Fit) -> Drawn:
    groups, rest = _groups(fit, fit.fitted)
    figure, axes = panels(len(groups), columns=2 if len(groups) == 4 else 3, height=2.3)
    for panel, (title, is_lookback, rows) in zip(axes, groups, strict=True):
        names = ["bid", "ask", "price_q05", "price_q95", "model_price"]
        gaps = rows[names].sub(rows["mid"], axis=0)
        if gaps["bid"].notna().any():
            style = {"color": MUTED, "alpha": 0.45, "linewidth": 0, "label": "bid to ask"}
            panel.fill_between(rows["x"], gaps["bid"], gaps["ask"], step="mid", **style)  # type: ignore[arg-type]
        else:
            ends = rows["x"], gaps["price_q05"], gaps["price_q95"]
            panel.vlines(*ends, color=MODEL, alpha=0.4, label="90% interval for the mid")
        if fit.problem.noise.learns:
            expected = rows["price"] - rows["mid"]
            panel.plot(rows["x"], expected, color=ACCENT, lw=0.8, label="with the discrepancy")
        panel.axhline(0, color=DATA, linewidth=0.6)
        panel.plot(rows["x"], gaps["model_price"], ".", color=MODEL, ms=3.5, label="bare model")
        label(panel, title, _x_label(is_lookback), "price less mid")
    legend(figure)
    return figure, (
        "The same in price, measured from the mid. A run of points on one side is an error of the "
        f"model, not noise.{rest}"
    )


def matrix(fit: Fit) -> Drawn:
    data = fit.problem.data
    assert isinstance(data, PriceMatrix)
    put = fit.problem.unsized.operators[0]
    times, nodes = vars(put)["times"], vars(put)["nodes"]
    model = fit.fitted["model_price"].to_numpy().reshape(len(times), -1)
    observed, payoff = data.quoted.reshape(model.shape), np.expm1(nodes)
    figure, (today, everywhere) = panels(2, height=3.4)
    today.plot(nodes, observed[-1] - payoff, ".", color=DATA, markersize=4, label="observed")
    today.plot(nodes, model[-1] - payoff, color=MODEL, label="posterior mean")
    today.legend(frameon=False, fontsize=9)
    label(today, "Today's prices", "ln(running maximum / spot)", "(price − payoff) / spot")
    limit = np.abs(observed - model).max()
    everywhere.grid(False)
    mesh = everywhere.pcolormesh(
        nodes, times, observed - model, cmap="RdBu", vmin=-limit, vmax=limit
    )
    figure.colorbar(mesh).ax.tick_params(labelsize=8)
    label(everywhere, "Observed less fitted", "ln(running maximum / spot)", "years from valuation")
    return figure, "Left: one row of the matrix. Right: every residual; it should show no pattern."

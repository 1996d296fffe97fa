"""The report of a batch: parameters over time, with their bands."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calib.calibration import versions
from calib.reporting import ACCENT, MODEL, Page, label, legend, panels

from ._batch_job import HORIZONS
from ._batch_result import FAILED, OK, TABLE, Batch

_MOST_SERIES = 12
_MOST_NAMED = 30
_MOST_MARKED = 60
_MOST_ROWS = 2000
_LABEL_LENGTH = 34
_ERRORS = {"rmse_vol_points": "RMSE, vol points", "rmse_price": "RMSE, price"}
_HEADERS = _ERRORS | {"inside_bid_ask": "model inside bid-ask"}
_FORMATS = dict.fromkeys(_ERRORS.values(), ".3g") | {"model inside bid-ask": ".0%"}


def batch_report(batch: Batch, command: str | None) -> Page:
    table = batch.table
    fitted = table[table["status"] != FAILED]
    models = ", ".join(fitted["model"].unique())
    page = Page(f"Batch: {models}", _subtitle(table), batch.findings)

    series = fitted[fitted["date"].notna()].groupby(
        ["underlying", "model"], dropna=False, sort=False
    )
    timed = [(key, rows) for key, rows in series if _is_history(rows)]
    for (underlying, model), rows in timed[:_MOST_SERIES]:
        page.section(f"{'' if pd.isna(underlying) else f'{underlying}: '}{model} over time")
        page.figure(
            _over_time(rows, batch), _caption(rows, batch, "Each day is fitted on its own.")
        )
    if len(timed) > _MOST_SERIES:
        page.text(f"{len(timed) - _MOST_SERIES:,} more histories are in {TABLE}, and not drawn.")
    others = fitted.drop(index=[i for _, rows in timed for i in rows.index])
    for model, rows in others.groupby("model", sort=False):
        page.section(f"{model}, chain by chain")
        lead = "These chains make no history, so they stand side by side, in the table's order."
        page.figure(_side_by_side(rows, batch), _caption(rows, batch, lead))

    for heading, rows in (
        ("Chains with no fit to use", table[table["status"] != OK]),
        ("Cautions", table[(table["status"] == OK) & table["message"].notna()]),
    ):
        if len(rows):
            page.section(heading)
            long = heading == "Cautions" and len(rows) > 5
            shown = rows[["name", "status", "message"]][:_MOST_ROWS]
            page.table(shown, folded=f"The {len(shown):,} messages" * long)
    _every_fit(page, fitted, batch)
    page.section("How to rerun it")
    if command:
        page.code(command)
    page.text("Made with " + ", ".join(f"{k} {v}" for k, v in versions().items()) + ".")
    return page


def _subtitle(table: pd.DataFrame) -> str:
    text = f"{len(table):,} chain{'s' * (len(table) != 1)}"
    if len(names := table["underlying"].dropna().unique()):
        text += f" on {', '.join(names) if len(names) <= 5 else f'{len(names):,} underlyings'}"
    if table["date"].notna().any():
        first, last = (f"{day:%Y-%m-%d}" for day in (table["date"].min(), table["date"].max()))
        text += f", of {first}" if first == last else f", from {first} to {last}"
    return text


def _is_history(rows: pd.DataFrame) -> bool:
    """Whether there are several dates, and most have one chain."""
    return rows["date"].nunique() > max(1, len(rows) / 2)


def _drawn(rows: pd.DataFrame, batch: Batch) -> list[str]:
    """The parameters that these rows have, and then the error of the fit."""
    error = next(name for name in _ERRORS if name == "rmse_price" or rows[name].notna().any())
    return [*(name for name in batch.parameters if rows[f"{name}_q05"].notna().any()), error]


def _caption(rows: pd.DataFrame, batch: Batch, lead: str) -> str:
    text = (
        f"{lead} Parameters are posterior means with 90% intervals, and volatilities are decimals. "
        "RMSE is the bare model's error against the mids: where it jumps, doubt the parameters."
    )
    if HORIZONS.keys() & set(_drawn(rows, batch)):
        text += (
            " atm_vol is the root mean square volatility along the forward, over 1 week, "
            "1 month, 3 months or 1 year."
        )
    return text


def _mark_doubtful(panel: Axes, x: pd.Series, y: pd.Series, rows: pd.DataFrame) -> None:
    if (bad := (rows["status"] != OK).to_numpy()).any():
        panel.plot(x[bad], y[bad], "x", color=ACCENT, label="not converged", zorder=3)


def _over_time(rows: pd.DataFrame, batch: Batch) -> Figure:
    days = rows["date"].dt.normalize()
    daily = days.nunique() == rows["date"].nunique()
    rows = rows.assign(date=days) if daily else rows
    names, good, when = _drawn(rows, batch), rows[rows["status"] == OK], rows["date"]
    figure, axes = panels(len(names), columns=2, height=2.3)
    for panel, name in zip(axes, names, strict=True):
        marker = "o" if len(rows) <= _MOST_MARKED else ""
        style: dict[str, Any] = {"linewidth": 1.2, "marker": marker, "markersize": 3}
        if name in _ERRORS:
            panel.plot(good["date"], good[name], color="#566373", **style)
            panel.set_ylim(0, 1.1 * rows[name].max() or 1)
        else:
            band = good["date"], good[f"{name}_q05"], good[f"{name}_q95"]
            panel.fill_between(*band, color=MODEL, alpha=0.25, linewidth=0, label="90% interval")
            if marker:
                panel.vlines(*band, color=MODEL, alpha=0.3, linewidth=1)
            panel.plot(good["date"], good[name], color=MODEL, label="posterior mean", **style)
        _mark_doubtful(panel, when, rows[name], rows)
        few = daily and (days.max() - days.min()).days < 8
        ticks = dates.DayLocator() if few else dates.AutoDateLocator(minticks=3, maxticks=8)
        panel.xaxis.set(major_locator=ticks, major_formatter=dates.ConciseDateFormatter(ticks))
        panel.ticklabel_format(axis="y", useOffset=False)
        panel.xaxis.get_offset_text().set_fontsize(8)
        label(panel, _ERRORS.get(name, name))
    if len(names) > 1:
        legend(figure)
    return figure


def _side_by_side(rows: pd.DataFrame, batch: Batch) -> Figure:
    names, places = _drawn(rows, batch), pd.Series(np.arange(1, len(rows) + 1))
    named = len(rows) <= _MOST_NAMED
    figure, axes = panels(len(names), columns=3, height=0.9 + 0.2 * len(rows) if named else 3.5)
    for position, (panel, name) in enumerate(zip(axes, names, strict=True)):
        if name in _ERRORS:
            panel.plot(rows[name], places, "o", color="#566373", markersize=3)
        else:
            ends = rows[f"{name}_q05"], rows[f"{name}_q95"]
            panel.hlines(places, *ends, color=MODEL, alpha=0.35, linewidth=4, label="90% interval")
            panel.plot(rows[name], places, "o", color=MODEL, markersize=3, label="posterior mean")
        _mark_doubtful(panel, rows[name], places, rows)
        panel.set_ylim(len(rows) + 0.6, 0.4)
        panel.ticklabel_format(axis="x", useOffset=False)
        panel.locator_params(axis="x", nbins=4)
        if named:
            shown = map(_short, rows["name"], places) if position % 3 == 0 else [""] * len(rows)
            panel.set_yticks(places, list(shown), parse_math=False)
        label(panel, _ERRORS.get(name, name), y="" if named or position % 3 else "chain")
    if len(names) > 1:
        legend(figure)
    return figure


def _short(name: str, place: int) -> str:
    """A name that fits beside an axis, or the chain's number if the font may lack its letters."""
    half = _LABEL_LENGTH // 2
    if max(map(ord, name)) >= 0x500:
        return f"chain {place}"
    return name if len(name) <= _LABEL_LENGTH else f"{name[: half - 1]}…{name[-half:]}"


def _every_fit(page: Page, fitted: pd.DataFrame, batch: Batch) -> None:
    page.section("Every fit")
    *parameters, error = _drawn(fitted, batch)
    status = ["status"] if (fitted["status"] != OK).any() else []
    names = ["name", "date", *status, "quotes", *parameters, error, "inside_bid_ask"]
    shown = fitted[names][:_MOST_ROWS].dropna(axis=1, how="all").astype({"quotes": int})
    caption = f"Posterior means. {TABLE} adds each deviation and 90% interval"
    caption += f", and the {len(fitted) - len(shown):,} other fits" * (len(fitted) > len(shown))
    caption += ". Each fit's posterior and quotes are in fits/NAME." if batch.out else "."
    page.table(shown.rename(columns=_HEADERS), caption, dict.fromkeys(parameters, ".4g") | _FORMATS)

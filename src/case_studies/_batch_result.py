"""What a batch gives: one row for each chain, and a verdict."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from calib.runtime import Finding, card

from ._batch_inputs import Entry

if TYPE_CHECKING:
    from calib.reporting import Page

TABLE = "batch.csv"
OK, NOT_CONVERGED, FAILED = "ok", "not converged", "failed"

_STATISTICS = {"mean": "", "sd": "_sd", "q05": "_q05", "q95": "_q95"}
_QUALITY = ("quotes", "inside_bid_ask", "rmse_vol_points", "rmse_price", "inside_interval")
_NAMED = 3


def row_of(entry: Entry, summary: Mapping[str, Any] | None) -> dict[str, Any]:
    """A chain's row of the table, from its fit's summary."""
    row = {"name": entry.name, "file": entry.file, "underlying": entry.underlying or None}
    known = row | {"date": entry.date}
    if summary is None:
        return known | {"model": None, "status": FAILED, "message": entry.error}
    worries = [
        f"{finding['headline']} {finding['detail']}"
        for finding in summary["findings"]
        if finding["level"] in ("failed", "caution")
    ]
    tracked = {
        name + suffix: figures[statistic]
        for name, figures in summary["batch"]["tracked"].items()
        for statistic, suffix in _STATISTICS.items()
    }
    checks = {name: summary["diagnostics"][name] for name in ("ess_bulk", "r_hat")}
    if summary["hold_out"]:
        checks["held_out_coverage"] = summary["hold_out"]["coverage"]
    return (
        known
        | {"model": summary["model"], "status": OK if summary["passed"] else NOT_CONVERGED}
        | {"spot": summary["spot"]}
        | tracked
        | {name: summary["fit"].get(name) for name in _QUALITY}
        | checks
        | {"message": " ".join(worries) or None}
    )


@dataclass(frozen=True, eq=False)
class Batch:
    """The result of `batch`.

    Attributes
    ----------
    table
        One row for each chain, by underlying and date: `name`, `file`, `underlying`, `date`,
        `model`, `status` ("ok", "not converged" or "failed"), each parameter's mean with its `_sd`,
        `_q05` and `_q95`, the quality of the fit, and a `message` with any error or caution.
    reused
        How many fits an earlier run had finished.
    out
        The result folder, if there is one. `calib.load` opens each ``out / "fits" / name``.
    """

    table: pd.DataFrame
    reused: int
    out: Path | None

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Any]], reused: int, out: Path | None) -> "Batch":
        # The fullest row sets the order of the columns.
        rows = list(rows)
        names = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
        table = pd.DataFrame(rows, columns=[*(n for n in names if n != "message"), "message"])
        texts = ["name", "file", "underlying", "model", "status", "message"]
        kinds = dict.fromkeys(table, "float") | dict.fromkeys(texts, "str")
        table = table.astype(kinds | {"date": "datetime64[us]", "quotes": "Int64"})
        table = table.sort_values(["underlying", "date"], kind="stable", ignore_index=True)
        return cls(table, reused, out)

    @property
    def parameters(self) -> list[str]:
        """The columns that have an interval."""
        return [name for name in self.table if f"{name}_q05" in self.table]

    @property
    def counts(self) -> dict[str, int]:
        """How many chains there are, how many have each status, and how many fits were reused."""
        statuses = {
            status.replace(" ", "_"): int((self.table["status"] == status).sum())
            for status in (OK, NOT_CONVERGED, FAILED)
        }
        return {"chains": len(self.table), **statuses, "reused": self.reused}

    @property
    def findings(self) -> list[Finding]:
        """The verdict. It has failed if any chain has no fit, or one that did not converge."""
        table, found = self.table, []
        for status, words, advice in (
            (FAILED, "could not be fitted", "The table gives each cause."),
            (NOT_CONVERGED, "did not converge", "Do not use those rows. More draws may help."),
        ):
            if names := list(table["name"][table["status"] == status]):
                more = f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
                headline = f"{len(names):,} of {len(table):,} chains {words}:"
                detail = f"{', '.join(names[:_NAMED])}{more}. {advice}"
                found.append(Finding("failed", headline, detail))
        good = table[table["status"] == OK]
        if len(good):
            found.append(Finding("good", f"{_fits(len(good))} converged.", _quality(good)))
        if cautions := int(good["message"].notna().sum()):
            headline = f"{_fits(cautions)} with a caution,"
            found.append(Finding("caution", headline, "such as a loose fit. The table gives each."))
        if self.reused:
            detail = "from an earlier run, since their quotes and settings are unchanged."
            found.append(Finding("note", f"{_fits(self.reused)} reused", detail))
        return found

    def report(self, command: str | None = None) -> "Page":
        """The parameters over time, with their bands. `command` is how to run the batch again."""
        from ._batch_report import batch_report

        return batch_report(self, command)

    @property
    def _brief(self) -> pd.DataFrame:
        return self.table[["name", "date", "status", *self.parameters]]

    def __repr__(self) -> str:
        return "\n".join([*map(str, self.findings), repr(self._brief)])

    def _repr_html_(self) -> str:
        return card("Batch", *self.findings, self._brief)


def _fits(count: int) -> str:
    return f"{count:,} fit{'s' * (count != 1)}"


def _quality(rows: pd.DataFrame) -> str:
    in_vol = rows["rmse_vol_points"].notna().all()
    errors, unit = (
        (rows["rmse_vol_points"], "vol points") if in_vol else (rows["rmse_price"], "in price")
    )
    return (
        f"The bare model's root mean square error has a median of {errors.median():.2g} {unit}. "
        f"It is largest for {rows['name'][errors.idxmax()]}, at {errors.max():.2g}."
    )

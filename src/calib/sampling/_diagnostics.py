"""Whether draws can be trusted, judged in the way that suits how they were made."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from calib.pricing import Flags, Floats
from calib.runtime import Finding

MAX_R_HAT = 1.01
MIN_ESS = 400
MAX_PARETO_K = 0.7
MAX_DIVERGENT_SHARE = 0.01
# An uncorrected approximation passes only if its weights against the posterior are this even.
MIN_APPROXIMATION_EFFICIENCY = 0.5


def columns(posterior: Any) -> tuple[list[str], Floats]:
    """Every scalar of the posterior: its label, and its draws as (chains, draws, scalars)."""
    labels, blocks = [], []
    for name, variable in posterior.data_vars.items():
        ticks = [variable[dim].to_numpy().tolist() for dim in variable.dims[2:]]
        for index in np.ndindex(variable.shape[2:]):
            inside = ", ".join(str(tick[i]) for tick, i in zip(ticks, index, strict=True))
            labels.append(f"{name}[{inside}]" if index else str(name))
        blocks.append(variable.to_numpy().reshape(*variable.shape[:2], -1))
    return labels, np.concatenate(blocks, axis=2)


def chain_ess(draws: Floats) -> Floats:
    """Bulk and tail ESS of each scalar; NaN for one that never varies."""
    from arviz_stats.base import array_stats

    results, varies = np.full((2, draws.shape[2]), np.nan), np.ptp(draws, axis=(0, 1)) > 0
    if varies.any() and draws.shape[1] >= 4:
        scalars = np.moveaxis(draws[:, :, varies], 2, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            results[0, varies] = array_stats.ess(scalars, method="bulk")
            results[1, varies] = array_stats.ess(scalars, method="tail", prob=(0.05, 0.95))
    return results


def split_r_hat(draws: Floats) -> Floats:
    """Rank-normalised split R-hat of each scalar; NaN for one that never varies."""
    from arviz_stats.base import array_stats

    results, varies = np.full(draws.shape[2], np.nan), np.ptp(draws, axis=(0, 1)) > 0
    if varies.any() and (half := draws.shape[1] // 2) >= 2:
        scalars = np.moveaxis(draws[:, :, varies], 2, 0)
        # R-hat splits each chain in two; ArviZ still wants two to start from.
        chains = scalars if len(draws) > 1 else scalars[:, 0, : 2 * half].reshape(-1, 2, half)
        with np.errstate(divide="ignore", invalid="ignore"):
            results[varies] = array_stats.rhat(chains)
    return results


def is_new(rows: Floats) -> Flags:
    """Whether each row differs from the one before. Resampling keeps repeats side by side."""
    return np.append(True, (rows[1:] != rows[:-1]).any(axis=1))


def resampled_ess(flat: Floats) -> Floats:
    """Bulk and tail ESS of independent draws, of which some are repeated side by side."""
    firsts = np.flatnonzero(is_new(flat))
    shares = np.diff(firsts, append=len(flat)) / len(flat)
    ranks = (np.argsort(np.argsort(flat, axis=0, kind="stable"), axis=0)[firsts] + 0.5) / len(flat)

    def ess(values: np.ndarray) -> Floats:
        squares = (values - shares @ values) ** 2
        with np.errstate(invalid="ignore"):
            return shares @ squares / (shares**2 @ squares)

    results = np.array(
        [ess(ndtri(ranks)), np.fmin(ess(1.0 * (ranks < 0.05)), ess(1.0 * (ranks > 0.95)))]
    )
    return np.where(np.ptp(flat, axis=0) > 0, results, np.nan)


def summarise(idata: xr.DataTree) -> pd.DataFrame:
    """Mean, deviation, 90% interval, ESS and R-hat of each scalar in the posterior."""
    labels, draws = columns(idata["posterior"])
    flat, facts = draws.reshape(-1, len(labels)), idata["posterior"].attrs
    if "weighted_ess" in facts:
        bulk, tail = np.minimum(resampled_ess(flat), facts["weighted_ess"])
    else:
        bulk, tail = chain_ess(draws)
    held = facts.get("held", np.inf)
    low, median, high = np.quantile(flat, [0.05, 0.5, 0.95], axis=0)
    return pd.DataFrame(
        {
            "mean": flat.mean(axis=0),
            "sd": flat.std(axis=0, ddof=1),
            "q05": low,
            "median": median,
            "q95": high,
            "ess_bulk": np.minimum(bulk, held),
            "ess_tail": np.minimum(tail, held),
            "r_hat": split_r_hat(draws),
        },
        index=pd.Index(labels, name="parameter"),
    )


@dataclass(frozen=True)
class Diagnostics:
    """The worst figures over all parameters, and the `faults` that they show, in words."""

    sampler: str
    draws: int
    ess_bulk: float
    ess_tail: float
    r_hat: float
    divergences: int
    pareto_k: float
    weighted_ess: float
    exact: bool
    faults: tuple[str, ...]

    @property
    def converged(self) -> bool:
        return not self.faults

    def finding(self) -> Finding:
        """The verdict, for the top of a report."""
        if self.faults:
            faults = "; ".join(self.faults)
            return Finding("failed", "Not converged.", f"Do not use these intervals: {faults}.")
        if np.isnan(self.weighted_ess):
            measure = f"R-hat is at most {self.r_hat:.3f}, with {self.divergences} divergences"
        else:
            measure = f"Pareto k is {self.pareto_k:.2f} (limit {MAX_PARETO_K})"
        detail = (
            f"{measure}, and every parameter has at least {self.ess_bulk:,.0f} effective draws."
        )
        if self.exact:
            return Finding("good", f"Converged ({self.sampler}).", detail)
        return Finding("caution", f"An uncorrected approximation ({self.sampler}).", detail)


def diagnose(idata: xr.DataTree, summary: pd.DataFrame | None = None) -> Diagnostics:
    """Judge chains by R-hat, ESS and divergences, and independent draws by their weights."""
    summary = summarise(idata) if summary is None else summary
    posterior = idata["posterior"]
    facts, draws = posterior.attrs, posterior.sizes["chain"] * posterior.sizes["draw"]
    stats = idata["sample_stats"].data_vars if "sample_stats" in idata.children else {}
    divergences = int(stats["diverging"].sum()) if "diverging" in stats else 0
    bulk, tail = (float(np.nan_to_num(summary[name].min())) for name in ("ess_bulk", "ess_tail"))
    pareto_k, weighted_ess = facts.get("pareto_k", np.nan), facts.get("weighted_ess", np.nan)
    exact, r_hat = bool(facts.get("exact", 1)), float(summary["r_hat"].max())
    faults = tuple(json.loads(facts.get("faults", "[]"))) + _faults(
        (bulk < MIN_ESS, f"there are {bulk:,.0f} effective draws, under {MIN_ESS}"),
        (bulk >= MIN_ESS > 2 * tail, f"the tails have {tail:,.0f} effective draws"),
        (
            np.isnan(weighted_ess) and not r_hat <= MAX_R_HAT,
            f"R-hat is {r_hat:.3f}, over {MAX_R_HAT}",
        ),
        (divergences > MAX_DIVERGENT_SHARE * draws, f"{divergences:,} transitions diverged"),
        (pareto_k > MAX_PARETO_K, f"Pareto k is {pareto_k:.2f}, over {MAX_PARETO_K}"),
        (
            not exact and weighted_ess < MIN_APPROXIMATION_EFFICIENCY * draws,
            f"the approximation is far from the posterior (efficiency {weighted_ess / draws:.0%})",
        ),
    )
    return Diagnostics(
        facts.get("sampler", "unknown"),
        draws,
        bulk,
        tail,
        r_hat,
        divergences,
        float(pareto_k),
        float(weighted_ess),
        exact,
        faults,
    )


def _faults(*checks: tuple[bool, str]) -> tuple[str, ...]:
    return tuple(fault for failed, fault in checks if failed)

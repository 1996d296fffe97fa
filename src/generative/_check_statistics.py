"""What a check measures on each path, how it tests them all at once, and its words for a gap."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.stats import rankdata, skew

from calib.pricing import Flags, Floats

from ._facts import FACTS, Measurement, all_facts, checked_returns

# A variance premium explains a real volatility down to this share of the model's.
_LEAST_VOLATILITY = 0.5


@dataclass(frozen=True)
class Statistic:
    """The words for one statistic.

    Attributes
    ----------
    below, above
        What a model "cannot produce" when the real value is that side of its paths'.
    premium, side
        The risk premium that would explain a gap, and on which side.
    """

    title: str
    meaning: str
    below: str
    above: str
    premium: str = ""
    side: Literal["below", "above", "either", "neither"] = "neither"


def _fact(name: str, *words: str) -> Statistic:
    return Statistic(FACTS[name].title, FACTS[name].summary, *words)  # type: ignore[arg-type]


_CRASHES = "a premium for jumps and crashes, which makes options imply more of them than occur"
STATISTICS = {
    "mean": Statistic(
        "Mean return",
        "mean log return, for a year",
        "a return this low",
        "a return this high",
        "the premium for holding the asset, on which option prices say nothing",
        "either",
    ),
    "volatility": Statistic(
        "Volatility",
        "standard deviation of returns, for a year",
        "a volatility this low",
        "a volatility this high",
        "a variance premium, which makes options imply more volatility than occurs",
        "below",
    ),
    "skewness": Statistic(
        "Skewness",
        "third standardised moment of returns",
        "falls this much sharper than rises",
        "so few sharp falls",
        _CRASHES,
        "above",
    ),
    "autocorrelation": _fact(
        "autocorrelation", "returns that reverse this much", "returns that carry on this much"
    ),
    "tails": _fact("tails", "tails this fat", "tails this thin", _CRASHES, "above"),
    "clustering": _fact("clustering", "so little clustering", "this clustering"),
    "leverage": _fact(
        "leverage", "this rise in volatility after falls", "so little volatility after falls"
    ),
    "coarse_fine": _fact(
        "coarse_fine",
        "this lead of weekly over daily volatility",
        "this lead of daily over weekly volatility",
    ),
    "gain_loss": _fact("gain_loss", "gains that come this soon", "losses that come this soon"),
    "variance_ratio": _fact("variance_ratio", "this much mean reversion", "trends this strong"),
    "hurst": _fact("hurst", "a memory this short", "a memory this long"),
    "diversity": _fact(
        "diversity", "a course this close to its others", "a course this far from its others"
    ),
}


def _rescaled(returns: Floats, deviation: float) -> Floats:
    centred = returns - returns.mean(axis=1, keepdims=True)
    return centred * (deviation / centred.std(axis=1, keepdims=True))


def measure(
    returns: Floats, peers: Floats, steps_a_year: float
) -> tuple[Floats, dict[str, Measurement]]:
    """A column for each of `STATISTICS`, and the stylized facts.

    A premium in the mean or the volatility would show in gain-loss asymmetry and diversity too. For
    those, each path loses its mean and takes the volatility of `peers`, which are further paths of
    the model. Taking the history's would single it out among the paths, and spoil the test's level.
    """
    deviation = float(np.median(peers.std(axis=1)))
    facts = all_facts(
        checked_returns(returns), _rescaled(returns, deviation), _rescaled(peers, deviation)
    )
    columns = {name: fact.summary for name, fact in facts.items()} | {
        "mean": returns.mean(axis=1) * steps_a_year,
        "volatility": returns.std(axis=1, ddof=1) * np.sqrt(steps_a_year),
        "skewness": skew(returns, axis=1),
    }
    return np.column_stack([columns[name] for name in STATISTICS]), facts


def p_values(real: Floats, simulated: Floats) -> Floats:
    """Two-sided: twice the share of paths, the real one included, that lie as far out."""
    beyond = np.minimum((simulated <= real).sum(axis=0), (simulated >= real).sum(axis=0))
    return np.minimum(2 * (beyond + 1) / (len(simulated) + 1), 1.0)


def joint_test(real: Floats, simulated: Floats) -> tuple[Floats, Flags]:
    """Westfall and Young's adjusted p-values, and the gaps that a risk premium would explain.

    Every path is treated as the real one is: ranked in each statistic, excused where a premium
    would explain it, and scored by its most extreme remaining rank. If the model is right the real
    path is one of them, so the chance that any adjusted p-value is below a level is at most that
    level, however the statistics depend on each other.
    """
    pool = np.vstack([real, simulated])
    low, centre, high = np.quantile(pool, [0.05, 0.5, 0.95], axis=0)
    beyond = np.minimum(rankdata(pool, "max", axis=0), rankdata(-pool, "max", axis=0))
    above = pool > centre
    # Each statistic has a most extreme path. Among those, the one that is farthest out comes first.
    distance = np.abs(pool - centre) / np.maximum(
        np.where(above, high - centre, centre - low), 1e-12
    )
    scores = beyond + 1 / (2 + distance)
    sides = np.array([each.side for each in STATISTICS.values()])
    excused = (sides == "either") | np.where(above, sides == "above", sides == "below")
    column = list(STATISTICS).index("volatility")
    excused[:, column] &= pool[:, column] >= _LEAST_VOLATILITY * centre[column]
    worst = np.where(excused, np.inf, scores).min(axis=1)
    adjusted = np.maximum((worst[:, None] <= scores[0]).mean(axis=0), p_values(real, simulated))
    return np.where(excused[0], np.nan, adjusted), excused[0]

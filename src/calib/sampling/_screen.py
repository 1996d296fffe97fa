"""A proposal that spends solves only on draws which a polynomial expects to carry weight.

This is rejection control (Liu, Chen and Wong, 1998). Each wide Student-t draw is kept with a
chance in proportion to its expected weight, and its true weight is divided by that chance. So a
poor polynomial costs efficiency, and never biases the result.
"""

from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement
from math import comb
from typing import Self

import numpy as np

from calib.pricing import Floats

from ._frame import Frame
from ._pareto import smoothed
from ._proposal import Proposal, Weighted, student_density, student_draws, weighed
from ._target import Target

MOST_DIMENSIONS = 8
"""Beyond this, a quartic has more terms than a few thousand solves can fix."""

_FREEDOM, _WIDENING = 6.0, 1.6
_BLOCK, _REACH = 4096, 1.8
# Some draws are kept wherever they fall, in case the polynomial is wrong there.
_LEAST_CHANCE = 0.003
_SOLVES_A_TERM = 2.5


def solves_to_fit(size: int, degree: int) -> int:
    """How many points a polynomial of this `degree` is to be fitted to."""
    return round(_SOLVES_A_TERM * comb(size + degree, degree))


@dataclass(frozen=True)
class Screen(Proposal):
    """Wide draws of z in `frame`, screened by a fit of their log-density.

    The fit is a standard normal's plus a polynomial. A draw whose expected log weight is over
    `cap` is always kept, as all are before the first fit.
    """

    # Screened draws this uneven mean a shape, such as a funnel, whose tails Pareto k can miss.
    least_efficiency = 0.3

    frame: Frame
    degree: int = 0
    coefficients: Floats = field(default_factory=lambda: np.zeros(1))
    cap: float = -np.inf

    @property
    def kind(self) -> str:
        return "screened draws"

    def judged(self, sample: Weighted) -> tuple[Floats, float]:
        # Screening flattens the weights, and would hide a tail that the draws miss.
        unscreened = sample.logp - student_density(sample.standard / _WIDENING, _FREEDOM)
        return sample.weights(), smoothed(unscreened)[1]

    def refitted(self, seen: Weighted, rng: np.random.Generator) -> Self:
        """Fitted to the draws `seen`.

        The draws are never widened to follow them. A posterior that reaches far beyond its frame
        could then look covered while a thin tail is not, and Pareto k would not show it.
        """
        size, usable = len(self.frame.centre), np.isfinite(seen.logp)
        z, logp = seen.standard[usable], seen.logp[usable]
        degree = 4 if len(seen) >= solves_to_fit(size, 4) else 3
        # The fit matters most where the density is highest.
        care = (1 + (logp.max() - logp) / size) ** -2.0
        terms = _monomials(z, degree) * care
        wanted = (logp - logp.max() + 0.5 * (z**2).sum(axis=1)) * care
        coefficients = np.linalg.solve(terms @ terms.T + 1e-3 * np.eye(len(terms)), terms @ wanted)
        fitted = replace(self, degree=degree, coefficients=coefficients)
        return replace(fitted, cap=float(np.quantile(fitted._candidates(rng)[2], 0.997)))

    def _candidates(self, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
        """Draws, their log-density, and their expected log weights."""
        standard, log_density = student_draws(_BLOCK, len(self.frame.centre), _FREEDOM, rng)
        z = _WIDENING * standard
        # Far out a polynomial can do anything. So past the bulk the fit goes on falling in a
        # straight line from the peak, which is the slowest that a log-concave density could.
        beyond = np.maximum(np.linalg.norm(z, axis=1) / (np.sqrt(z.shape[1]) + _REACH), 1.0)
        near = z / beyond[:, None]
        fit = self.coefficients @ _monomials(near, self.degree) - 0.5 * (near**2).sum(axis=1)
        return z, log_density, np.minimum(beyond * fit, 1.0) - log_density

    def propose(self, target: Target, count: int, rng: np.random.Generator, cores: int) -> Weighted:
        """The first `count` draws that are kept, with their true weights."""
        kept: list[Floats] = []
        densities = []
        while sum(map(len, kept)) < count:
            z, log_density, expected = self._candidates(rng)
            log_chance = np.clip(expected - self.cap, np.log(_LEAST_CHANCE), 0.0)
            chosen = rng.random(_BLOCK) < np.exp(log_chance)
            kept.append(z[chosen])
            densities.append((log_density + log_chance)[chosen])
        z, log_density = np.concatenate(kept)[:count], np.concatenate(densities)[:count]
        return weighed(target, self.frame, z, log_density, cores)


def _monomials(z: Floats, degree: int) -> Floats:
    """One row for each product of up to `degree` columns of `z`."""
    columns = np.ascontiguousarray(z.T)
    rows: dict[tuple[int, ...], Floats] = {(): np.ones(len(z))}
    for count in range(1, degree + 1):
        for factors in combinations_with_replacement(range(len(columns)), count):
            rows[factors] = rows[factors[:-1]] * columns[factors[-1]]
    return np.array(list(rows.values()))

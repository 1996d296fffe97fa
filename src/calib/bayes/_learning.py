"""The settings of a `Field`, by Newton steps on the average information (Gilmour et al., 1995)."""

from collections.abc import Callable

import numpy as np

from calib.pricing import Floats

from ._field import Field, Places

_BLOCK, _MOST_BLOCKS, _MOST_STRIKES = 10, 4, 120
_PRIOR_SPREADS = np.array([1.0, 0.6, 0.7, 1.5, 0.4, 0.3, 1.0, 2.0, 2.5])
_MOST_STEPS, _BOUND = 40, 5.0
# The climb ends when a full step promises less than this gain in log-probability.
_GAIN = 0.1


def _blocks(places: Places) -> list[np.ndarray]:
    """Runs of neighbouring expiries, thinned, whose likelihoods add up at a bounded cost."""
    thinned = [rows[:: -(-len(rows) // _MOST_STRIKES)] for rows in places.rows]
    runs = np.array_split(np.arange(len(thinned)), -(-len(thinned) // _BLOCK))
    chosen = np.unique(np.linspace(0, len(runs) - 1, _MOST_BLOCKS).round().astype(int))
    return [np.concatenate([thinned[group] for group in runs[i]]) for i in chosen]


def learn(places: Places, errors: Floats, tangents: Floats) -> tuple[Floats, Floats]:
    """The most probable settings, and rows of others that span their uncertainty.

    The errors' part along the model's `tangents` has been fitted away, so it is not looked at.
    """
    size = max(1.5 * np.median(np.abs(errors)), 1e-6)
    logs = np.log([size, 1.2, 1.6, 0.1, 1.0, 1.0, 0.3, 0.02 * size, 0.05 * size])
    centre = logs + np.array([0, 0, 0, 0, 0.3, 0.15, 0, 0, 0])
    blocks = []
    for rows in _blocks(places):
        span, sizes, _ = np.linalg.svd(tangents[rows], full_matrices=False)
        kept = span[:, : min(np.count_nonzero(sizes > 1e-6 * sizes[0]), len(rows) - 1)]
        blocks.append((places[rows], np.column_stack([kept, errors[rows]])))

    def density(z: Floats) -> tuple[float, Callable[[], tuple[Floats, Floats]]]:
        fields = [(Field(centre + _PRIOR_SPREADS * z, own), columns) for own, columns in blocks]
        evidences = [field.evidence(columns) for field, columns in fields]

        def slopes() -> tuple[Floats, Floats]:
            gradient, information = map(sum, zip(*(e.slopes() for e in evidences), strict=True))
            scaled = information * np.outer(_PRIOR_SPREADS, _PRIOR_SPREADS)
            return gradient * _PRIOR_SPREADS - z, scaled + np.eye(len(z))

        return sum(each.value for each in evidences) - 0.5 * float(z @ z), slopes

    z, precision = _peak(density, len(centre))
    values, vectors = np.linalg.eigh(precision)
    # Rounding can make the information negative, and nothing is wider than its prior.
    root = vectors / np.sqrt(np.maximum(values, 1.0))
    others = np.random.default_rng(0).standard_normal((12, len(z))) @ root.T
    return centre + _PRIOR_SPREADS * z, centre + _PRIOR_SPREADS * (z + np.vstack([others, -others]))


def _peak(
    density: Callable[[Floats], tuple[float, Callable[[], tuple[Floats, Floats]]]], size: int
) -> tuple[Floats, Floats]:
    """The peak of a log-density that includes a standard normal prior, and its curvature."""
    z = np.zeros(size)
    value, slopes = density(z)
    precision = np.eye(size)
    for _ in range(_MOST_STEPS if np.isfinite(value) else 0):
        gradient, precision = slopes()
        free, step = (np.abs(z) < _BOUND) | (z * gradient < 0), np.zeros(size)
        step[free] = np.linalg.solve(precision[np.ix_(free, free)], gradient[free])
        if 0.5 * gradient @ step < _GAIN:
            break
        # The curvature says little about steps of more than a prior deviation.
        step /= max(1.0, np.abs(step).max())
        for share in 0.5 ** np.arange(8):
            tried = np.clip(z + share * step, -_BOUND, _BOUND)
            if (found := density(tried))[0] > value:
                z, (value, slopes) = tried, found
                break
        else:
            break
    return z, precision

"""A network with one hidden unit for each input, which supplies that input's square.

Over a posterior in many dimensions, prices bend mostly along single inputs: a variance is a
volatility squared, and a dividend is the exponential of its log. A few hundred solves fix those
squares by least squares, where they are far too few to train hidden layers.
"""

import numpy as np

from calib.pricing import Floats

from ._network import Network
from ._solves import Solves

# Around this bias, x / √(1 + x²) is a parabola with no cubic term.
_BIAS, _SLOPE = 0.5, 0.05
_RIDGES = 10.0 ** np.arange(-6, 2)


def fit_squares(x: Floats, solves: Solves, scales: Floats, split: int) -> tuple[Network, float]:
    """The network, and the length of its scaled error on the rows from `split` on."""
    linear = np.column_stack([x, np.ones(len(x))])
    varying = solves.inputs[:, np.ptp(solves.inputs, axis=0) > 0]
    weights = np.linalg.lstsq(linear, _SLOPE * varying / varying.std(axis=0))[0][:-1]
    sums = x @ weights + _BIAS
    hidden = sums / np.sqrt(1 + sums**2)
    # Only the units' bends are penalised, so their straight parts are taken out.
    straight = np.linalg.lstsq(linear, hidden)[0]
    bends = hidden - linear @ straight
    sizes = bends.std(axis=0)
    features = np.column_stack([bends / sizes, linear])
    penalised = np.diag(np.arange(features.shape[1]) < len(sizes))

    def projector(rows: Floats, ridge: float) -> Floats:
        return np.linalg.solve(rows.T @ rows + ridge * len(rows) * penalised, rows.T)

    prices, errors = solves.deviations / scales, []
    for ridge in _RIDGES:
        predicted = features[split:] @ projector(features[:split], ridge) @ prices[:split]
        errors.append(np.sqrt(((predicted - prices[split:]) ** 2).sum(axis=1).mean()))
    basis = projector(features, _RIDGES[np.argmin(errors)]) @ solves.deviations
    basis[: len(sizes)] /= sizes[:, None]
    basis[len(sizes) :] -= straight @ basis[: len(sizes)]
    biases = np.full((1, len(sizes)), _BIAS)
    return Network(weights, biases, False, solves.centre + basis[-1], basis[:-1]), min(errors)

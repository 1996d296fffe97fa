"""What solves cost."""

import time

import numpy as np

from calib.pricing import Floats, Operator

from ._target import Target


def unit_costs(target: Target, point: Floats) -> Floats:
    """Measured seconds for a value, a tangent and an adjoint of all the target's operators."""
    pairs = zip(target.operators, target.parameters(point), strict=True)
    return np.sum([np.min([_times(*pair) for _ in range(3)], axis=0) for pair in pairs], axis=0)


def _times(operator: Operator, parameters: Floats) -> Floats:
    directions = np.eye(operator.n_parameters)[:8]
    stamps = [time.perf_counter()]
    solution = operator.solve(parameters)
    stamps.append(time.perf_counter())
    solution.tangent(directions)
    stamps.append(time.perf_counter())
    solution.adjoint(solution.prices)
    stamps.append(time.perf_counter())
    return np.diff(stamps) / [1, len(directions), 1]

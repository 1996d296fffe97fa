"""The GJR-GARCH baseline, estimated by `arch`."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numba import njit

from calib.pricing import Floats
from calib.runtime import Choice, InputError

from ._generator import Generator

_BURN_IN = 500
_LEAST_VOLATILITY, _MOST_RAISES = 0.5, 12


@dataclass(frozen=True)
class Garch(Choice):
    """GJR-GARCH(1, 1) with Student-t innovations and a constant mean, by maximum likelihood.

    With e = r − mu, the variance is v[t + 1] = omega + (alpha + gamma [e < 0]) e[t]² + beta v[t].
    If the paths would have under half of the series' volatility, omega is raised to match it.
    """

    name: ClassVar[str] = "garch"
    continues: ClassVar[bool] = True
    window: int | None = None

    def fit(self, returns: Floats, window: int, seed: int, checkpoint: Path | None) -> Generator:
        from arch import arch_model

        scale = returns.std()
        model = arch_model(returns / scale, p=1, o=1, q=1, dist="t", rescale=False)
        # arch changes the process's warning filters as it fits.
        with warnings.catch_warnings():
            fitted = model.fit(disp="off", show_warning=False, options={"maxiter": 1000})
        if fitted.convergence_flag:
            reason = fitted.optimization_result.message
            raise InputError(f"GJR-GARCH cannot be fitted to this series: {reason}.")
        parameters = fitted.params.to_numpy() * [scale, scale**2, 1, 1, 1, 1]
        arrays = {"parameters": parameters, "variance": np.array([scale**2])}
        # At a persistence of 1 the likelihood hardly sees omega, and paths can sink to nothing.
        pilot, least = GarchGenerator(self.name, window, arrays, {}), _LEAST_VOLATILITY
        for _ in range(_MOST_RAISES):
            share = np.median(pilot.sample(64, len(returns), seed=0).std(axis=1)) / scale
            if share >= least:
                break
            parameters[1], least = max(parameters[1], 1e-6 * scale**2) / share**2, 0.9
        named = dict(zip(fitted.params.index, parameters.tolist(), strict=True))
        return GarchGenerator(self.name, window, arrays, {"parameters": named})


@njit(cache=True, nogil=True)
def _next_variance(parameters: Floats, variance: float, shock: float) -> float:
    omega, alpha, gamma, beta = parameters[1:5]
    return omega + max(alpha + gamma * (shock < 0), 0) * shock**2 + beta * variance


@njit(cache=True, nogil=True)
def _scale_in_place(parameters: Floats, start: float, noise: Floats) -> None:
    # arch simulates one path at a time, in Python.
    for path in noise:
        variance = start
        for day in range(len(path)):
            path[day] *= np.sqrt(variance)
            variance = _next_variance(parameters, variance, path[day])


class GarchGenerator(Generator):
    kind = "garch"
    continues = Garch.continues

    def _start(self, history: Floats) -> float:
        parameters, variance = self.arrays["parameters"], float(self.arrays["variance"][0])
        for shock in history - parameters[0]:
            variance = _next_variance(parameters, variance, shock)
        return variance

    def _draw(self, rng: np.random.Generator, paths: int, length: int, start: Any) -> Floats:
        parameters, burn_in = self.arrays["parameters"], _BURN_IN if start is None else 0
        nu = parameters[-1]
        shocks = rng.standard_t(nu, (paths, burn_in + length)) * np.sqrt(1 - 2 / nu)
        _scale_in_place(parameters, start or float(self.arrays["variance"][0]), shocks)
        return parameters[0] + shocks[:, burn_in:]

    def well_formed(self) -> bool:
        parameters, variance = self.arrays["parameters"], self.arrays["variance"]
        return (
            (parameters.shape, variance.shape) == ((6,), (1,))
            and parameters.dtype == np.float64
            and min(variance[0], parameters[1], parameters[5] - 2) > 0
        )

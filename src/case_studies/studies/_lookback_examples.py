"""The two examples of Tao, Zhu, Qian and Xu (2024), as calibrations with known true weights."""

from dataclasses import dataclass

import numpy as np

import calib

RATE, DIVIDEND_YIELD = 0.03, 0.01
NOISES = (0.012, 1e-4)
"""The paper prints 0.012, which may be a flattened 0.01²."""

GRID = calib.LookbackGrid(maturity=1.0, scheme="paper")
# The paper's N(−1.8, 0.1) only makes sense as a prior on ln w.
PRIOR = calib.Prior("LogNormal", mu=-1.8, sigma=0.1**0.5)


@dataclass(frozen=True)
class Example:
    name: str
    basis: calib.Basis
    truth: tuple[float, ...]

    @property
    def model(self) -> calib.TermStructure:
        return calib.TermStructure(self.basis, PRIOR)

    @property
    def operator(self) -> calib.AmericanLookbackPut:
        return calib.AmericanLookbackPut(GRID, self.model, RATE, DIVIDEND_YIELD)

    def problem(self, noise: float = NOISES[0], seed: int = 0) -> calib.Calibration:
        """The calibration to the whole price matrix, observed with this much Gaussian noise."""
        exact = self.operator.matrix(self.truth)
        observed = exact + np.random.default_rng(seed).normal(0.0, noise, exact.shape)
        prices = calib.PriceMatrix(GRID, observed, RATE, DIVIDEND_YIELD)
        return calib.Calibration(self.model, prices, calib.Gaussian(sigma=noise))


EXAMPLE_1 = tuple(
    Example(f"1, w = {weight}", calib.Exponential([1.0], scale=0.3), (weight,))
    for weight in (0.15, 0.3, 0.45)
)
EXAMPLE_2 = Example("2", calib.Polynomial(1) + calib.Exponential([-np.log(3)]), (0.1, 0.15, 0.2))

"""Example 2 of Tao, Zhu, Qian and Xu (2024): recover σ(t) from noisy American lookback prices."""

import sys
from pathlib import Path

import numpy as np

import calib

basis = [lambda t: 1.0, lambda t: t, lambda t: 3.0**-t]
model = calib.TermStructure(basis, weights=calib.Prior("LogNormal", mu=-1.8, sigma=0.1**0.5))
grid = calib.LookbackGrid(maturity=1.0, scheme="paper")

put = calib.AmericanLookbackPut(grid, model, rate=0.03, dividend_yield=0.01)
exact = put.matrix([0.1, 0.15, 0.2])
observed = exact + np.random.default_rng(0).normal(0.0, 0.012, exact.shape)

prices = calib.PriceMatrix(grid, observed, rate=0.03, dividend_yield=0.01)
with calib.showing_progress():
    fit = calib.Calibration(model, prices, calib.Gaussian(sigma=0.012)).fit(seed=0)

print("True weights: 0.1, 0.15, 0.2", fit.summary[["mean", "sd", "q05", "q95"]], fit, sep="\n")
report = Path(sys.argv[1] if len(sys.argv) > 1 else "out/demo/report.html").resolve()
calib.fit_report(fit, "make demo").save(report)
print(report)

"""The tables that the chain's planner writes and its kernel reads.

Prices and strikes are in units of the planned spot. The kernel works on a *state* vector: the
volatility weights; then the *carry*, which is ln(spot) and the borrow rates; then the shift
after 0, 1, 2, ... dividends.
"""

from .._native.tables import record

PLAN = record(
    "n_time n_across n_weights n_carry n_dividends defaults free dividends dividend_loadings "
    "expiries n_expiries expiry_loadings contracts blocks n_blocks sensitivities row_work",
    "spot",
)

BLOCK = record(
    # `nodes` end in the exercise region: rising for calls, falling for puts.
    "n nodes stencil centre "
    # Per step: a STEP, the time basis, the carry's loadings, and each node's place on the spline.
    "n_steps steps basis loadings places "
    # Groups of `width` lanes; only the first `n_american` hold American lanes.
    "width n_groups n_american strikes penalties "
    "stops readings n_readings tape",
    "sign max_variance least_strike greatest_strike",
)
"""One grid. The first two solve Dupire's equation for all European prices, and have the level of
each expiry in `stops`. The others solve for early-exercise premia, and have `readings`."""

STEP = record("paid", "length implicitness log_scale discount")
"""A step that ends where exercise pays sign · (scale · (X − shift[paid]) − discount · strike), with
ln(scale) = log_scale + loadings · carry. A step of length 0 settles; the first is the payoff."""

EXPIRY = record("first stop paid", "log_scale discount")
CONTRACT = record("output american", "sign strike")
READING = record("contract entry", "weight")

SENSITIVITY = record(floats="by_put by_premium by_log_scale by_shift by_log_spot")
"""A price's derivatives in what it was put together from."""

SPAN = 5
"""Floats kept for each contract and Dupire grid: the first of four nodes, and their weights."""

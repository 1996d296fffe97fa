"""The tables that the Fourier kernel reads.

A slice is the strikes that share a maturity and a parameter vector. For each strike, at
x = ln(K / F), an engine finds Lewis's (2001) integral

    J(x) = ∫₀^∞ Re[exp(−i u x) φ(u − i/2)] / (u² + 1/4) du,

and the time value of a call or a put is discount × (min(F, K) − √(F K) J / π).
"""

from .._native.lanes import WIDTH
from .._native.tables import record

PLAN = record(
    "slices n_slices quotes moneyness n_strikes steps ends outputs n_inputs bounds constants "
    "sums scratch"
)
SLICE = record("first count theta is_longest fft_size", "maturity tolerance")
QUOTE = record("strike", "intrinsic cap scale slack")
STEP = record("code left right", "real imaginary")

# A formula runs on this many frequencies at once. A register holds their real parts, then their
# imaginary parts, and so is `REGISTER` lanes long.
NODES = 16
HALF = NODES // WIDTH
REGISTER = 2 * HALF

"""The tables that the Fourier kernel reads.

A slice is the strikes that share a maturity and a parameter vector. For each strike, at
x = ln(K / F), an engine finds Lewis's (2001) integral

    J(x) = ∫₀^∞ Re[exp(−i u x) φ(u − i/2)] / (u² + 1/4) du,

and the time value of a call or a put is discount × (min(F, K) − √(F K) J / π).
"""

from .._native.lanes import WIDTH
from .._native.tables import record

# The last four are offsets in the work space, which opens with the formula's registers.
PLAN = record(
    "slices n_slices quotes moneyness n_strikes steps ends outputs n_inputs bounds table "
    "scratch sums gradient grid"
)
# The first panel ends at `edge`. Each later edge is `growth` times the one before, and the growth
# is multiplied by `slowing` in each panel.
SLICE = record(
    "first count load theta is_longest fft_size",
    "maturity tolerance damping fft_slack edge growth slowing",
)
QUOTE = record("strike", "intrinsic cap scale slack")
STEP = record("code left right", "real imaginary")

# What an engine is asked for: J into the sums; its derivatives into a row of sums for each
# parameter; or, with weights in the sums, the weighted derivatives' total into the gradient.
PRICES, JACOBIAN, ADJOINT = range(3)

# A formula runs on two lanes of frequencies at once. A register holds their real parts, then
# their imaginary parts.
HALF = 2
NODES = HALF * WIDTH
REGISTER = 2 * HALF

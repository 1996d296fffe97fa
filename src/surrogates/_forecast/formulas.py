"""The methods that learn nothing: the paper's two base prices, and the two naive forecasts."""

import pandas as pd

from calib.pricing import Floats

from .method import Method, State
from .past import Past, black


class BlackScholes(Method):
    """The closed form, on 20-day historical volatility."""

    name, title = "bs", "BS"

    def prices(self, past: Past, cases: pd.DataFrame, state: State) -> Floats:
        return black(cases, cases["volatility"].to_numpy())


class FourierBlackScholes(Method):
    """The same by FFT: the base price."""

    name, title = "fft_bs", "FFT-BS"

    def prices(self, past: Past, cases: pd.DataFrame, state: State) -> Floats:
        return cases["base"].to_numpy()


class LastResidual(Method):
    """Today's base price plus the contract's last residual."""

    name, title = "last_residual", "Yesterday's residual"

    def prices(self, past: Past, cases: pd.DataFrame, state: State) -> Floats:
        return cases["base"].to_numpy() + past.residuals(cases)[:, -1]


class LastImpliedVol(Method):
    """The contract's last implied volatility at today's spot.

    A close below its intrinsic value has none. It keeps that shortfall, at zero volatility.
    """

    name, title = "last_implied_vol", "Yesterday's implied volatility"

    def prices(self, past: Past, cases: pd.DataFrame, state: State) -> Floats:
        last = past.rows.iloc[cases["last"]]
        volatility = last["implied_vol"].to_numpy()
        shortfall = (last["close"] - black(last, volatility)) / last["strike"]
        price = black(cases, volatility) + shortfall.to_numpy() * cases["strike"].to_numpy()
        return price.clip(min=0)


NAIVE = (LastImpliedVol(), LastResidual())

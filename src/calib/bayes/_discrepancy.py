"""Noise that allows for the model being wrong, without letting that take over the fit.

If a correlated discrepancy is fitted along with the parameters, they chase the smile's finest
wiggles and the bare model ends far from the quotes. So the likelihood here is that of a summary
of the quotes: the errors' components along the model's tangents, which are what least squares
sets to zero. Their covariance comes from the discrepancy, which is learnt from the errors that
are left. The posterior is centred on the least-squares fit, and is as wide as that fit would move
from one such discrepancy to another.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from calib.pricing import Floats, black_implied_vol, black_price, black_vega
from calib.runtime import InputError, require

from ._field import SETTINGS, Field, Places
from ._learning import learn
from ._noise import OBSERVED, QUOTE, Noise, Scales, Seen
from ._prior import Prior, data, declare

PROJECTED = "projected_quotes"
# Added to every price, as a share of the spot, so that vanishing prices have a steady volatility.
_CUSHION = 2e-6
_MOST_OVERSTATED, _ABSORBED = 1.3, 1.5
_ERRORS_AN_EXPIRY = 2


class _Volatilities:
    """Prices as Black volatilities: exactly, and as a line in log price around some `anchor`."""

    def __init__(self, scales: Scales, anchor: Floats) -> None:
        forward, strike, discount = scales.forward, scales.strike, scales.discount
        self._terms = strike >= forward, forward, strike, scales.maturity
        intrinsic = discount * np.maximum(scales.sign * (forward - strike), 0.0)
        self._cushion, self._discount = _CUSHION * scales.level, discount
        self.offset = intrinsic - self._cushion
        self.base = np.clip(
            anchor - self.offset, self._cushion, 0.95 * discount * np.minimum(forward, strike)
        )
        self.at_anchor = black_implied_vol(self.base, *self._terms, discount)
        self.vega = black_vega(*self._terms[1:], self.at_anchor, discount)
        self.gain = self.base / self.vega
        self.places = Places.of(
            scales.deviations, scales.maturity, np.nan_to_num(scales.half_spread) / self.vega
        )

    def near(self, prices: Floats) -> Floats:
        ratios = np.maximum(prices - self.offset, 0.5 * self._cushion) / self.base
        return self.at_anchor + self.gain * np.log(ratios)

    def symbolic(self, prices: Any, small: bool) -> Any:
        """The volatilities less the anchor's, over `gain`.

        If the errors are `small`, a line in price is as good, and leaves a more Gaussian posterior.
        """
        import pytensor.tensor as pt

        ratios = (prices - data(self.offset)) * data(1 / self.base)
        return (
            ratios - 1
            if small
            else pt.log(pt.maximum(ratios, data(0.5 * self._cushion / self.base)))
        )

    def prices(self, volatilities: Floats) -> Floats:
        values = black_price(*self._terms, np.maximum(volatilities, 0.0), self._discount)
        return np.maximum(values, self._cushion) + self.offset


@dataclass(frozen=True)
class Discrepancy(Noise):
    """Errors in implied volatility that are correlated across strikes and expiries.

    Their size, reach and own noise are learnt from the quotes. Listed options only.

    Parameters
    ----------
    tolerance
        The fit weights each quote by 1 / (half-spread² + tolerance²), in implied volatility. The
        default follows the spreads for a model that can meet them, and is else 0.02: near even.
    most_absorbed
        The most squared error that the parameters are taken to have absorbed, as a multiple of
        what is left. A model that can follow the smile could hide any amount, and its prior would
        then take over, so its default is 0.5. For other models it is 20, which seldom binds.
    """

    name = "discrepancy"
    learns = True
    tolerance: float | None = None
    most_absorbed: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require(value is None or value > 0, f"The discrepancy's {name} must be positive.")

    def resolved(self, scales: Scales, flexible: bool) -> Self:
        if np.isnan(scales.strike).any():
            raise InputError("A discrepancy is for calls and puts. Use gaussian or student-t.")
        tolerance, most = (1e-4, 0.5) if flexible else (0.02, 20.0)
        return replace(
            self, tolerance=self.tolerance or tolerance, most_absorbed=self.most_absorbed or most
        )

    @property
    def follows_spreads(self) -> bool:
        return (self.tolerance or 0) < 1e-3

    def describe(self) -> str:
        return "The intervals allow for a model error that is correlated across quotes."

    def unit(self, scales: Scales) -> Floats:
        return np.hypot(np.nan_to_num(scales.half_spread), (self.tolerance or 0) * scales.vega)

    def _spread(self, market: _Volatilities) -> Floats:
        return np.hypot(market.places.half_spread, self.tolerance or 0)

    def observe(self, prices: Any, quoted: Floats, scales: Scales) -> None:
        """Weighted least squares in implied volatility, from which `improved` starts."""
        import pymc as pm

        market = _Volatilities(scales, quoted)
        sigma = declare("sigma", Prior("LogNormal", mu=-0.7, sigma=2.0))
        # The floor keeps exact prices from driving sigma to 0.
        deviation = (sigma + 0.02) * data(self._spread(market) / market.gain)
        mean = market.symbolic(prices, self.follows_spreads)
        pm.Normal(OBSERVED, mean, deviation, observed=data(np.zeros_like(quoted)), dims=QUOTE)

    def improved(self, prices: Floats, slopes: Floats, quoted: Floats, scales: Scales) -> Noise:
        market, model = _Volatilities(scales, quoted), _Volatilities(scales, prices)
        spread, errors = self._spread(market), market.at_anchor - model.at_anchor
        tangents = (slopes / (model.vega * spread)).T
        lengths = np.linalg.norm(tangents, axis=0)
        span, sizes, _ = np.linalg.svd(tangents[:, lengths > 0] / lengths[lengths > 0], False)
        span = span[:, sizes > 1e-7]
        require(
            len(errors) >= span.shape[1] + 4,
            f"{len(errors)} quotes are too few to learn a discrepancy from. Use --noise gaussian.",
        )
        settings, others = learn(market.places, errors, span * spread[:, None])
        weights = span / spread[:, None]
        fields = [Field(other, market.places) for other in others]
        covariance = np.mean([field.covariance_of(weights) for field in fields], axis=0)
        field, misfit = Field(settings, market.places), ((errors / spread) ** 2).sum()
        expected = (field.variances() / spread**2).sum() - np.trace(field.covariance_of(weights))
        absorbed = np.trace(covariance) / misfit
        covariance *= min(
            _tempering(expected / misfit, absorbed), (self.most_absorbed or 1) / absorbed
        )
        if not self.follows_spreads:
            # A few expiries say little about how errors vary with maturity. So no direction is
            # known better than if each expiry had just two errors, a level and a skew.
            variances, directions = np.linalg.eigh(covariance)
            least = misfit / (_ERRORS_AN_EXPIRY * len(market.places.rows))
            least = min(least, (self.most_absorbed or 1) * misfit / len(covariance))
            covariance = (directions * np.maximum(variances, least)) @ directions.T
        # It is never narrower than under independent noise, of at least 5% of the tolerated error.
        independent = max(misfit / (len(errors) - len(covariance)), 0.05**2)
        covariance += independent * np.eye(len(covariance))
        whitener = np.linalg.inv(np.linalg.cholesky(covariance))
        rest = independent**-0.5 if self.follows_spreads else 0.0
        terms = errors / spread, model.gain / spread, span, whitener, rest
        return _Projected(self, model, *terms, settings)

    def mids(
        self,
        values: Mapping[str, Floats],
        prices: Floats,
        scales: Scales,
        seen: Seen,
        rng: np.random.Generator,
    ) -> tuple[Floats, Floats]:
        field, _, _, errors = _against_quotes(values, seen)
        # A lookback gets the error in volatility of a put at the money, times its own vega.
        exotic, mean = np.isnan(scales.strike), prices.mean(axis=0)
        strike = np.where(exotic, scales.forward, scales.strike)
        listed = replace(scales, strike=strike, deviations=np.where(exotic, 0.0, scales.deviations))
        model = _Volatilities(listed, np.where(exotic, 0.1 * scales.vega, mean))
        means, deviations = field.predict(field.weights(errors), model.places)
        drawn = means + deviations * rng.standard_normal(means.shape)
        bare = model.near(prices)
        return (
            np.where(
                exotic, mean + scales.vega * means.mean(0), model.prices((bare + means).mean(0))
            ),
            np.where(exotic, prices + scales.vega * drawn, model.prices(bare + drawn)),
        )

    def pointwise(
        self, values: Mapping[str, Floats], seen: Seen, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        field, market, bare, errors = _against_quotes(values, seen)
        means, deviations = field.left_out(errors)
        # The vega turns a density in volatility into one in price, so that LOO compares noises.
        normaliser = np.log(np.sqrt(2 * np.pi) * deviations * market.vega)
        log_likelihood = -0.5 * ((errors - means) / deviations) ** 2 - normaliser
        noisy = bare + means + deviations * rng.standard_normal(means.shape)
        return log_likelihood, market.prices(noisy)


def _tempering(overstated: float, absorbed: float) -> float:
    """The factor by which to scale the summary's covariance.

    The field is learnt mostly from fine detail, and on real smiles it often overstates the broad
    errors that move parameters. That shows as a field that expects more misfit than there is. Its
    scale is then replaced, by degrees, with a plain rule: the parameters have absorbed
    `_ABSORBED` times the misfit that is left. A field that expects too little is scaled up to
    what there is. Both arguments are multiples of that misfit.
    """
    distrust = np.clip(np.log2(overstated / _MOST_OVERSTATED), 0.0, 1.0)
    return float(
        min(1.0, _ABSORBED / absorbed) ** distrust / min(1.0, _MOST_OVERSTATED * overstated)
    )


def _against_quotes(
    values: Mapping[str, Floats], seen: Seen
) -> tuple[Field, _Volatilities, Floats, Floats]:
    """The learnt field, the quotes' volatilities, and each draw's volatilities and errors."""
    market, prices = _Volatilities(seen.scales, seen.quoted), seen.prices()
    bare = _Volatilities(seen.scales, prices.mean(axis=0)).near(prices)
    return Field(values["discrepancy"][0], market.places), market, bare, market.at_anchor - bare


@dataclass(frozen=True, eq=False)
class _Projected(Noise):
    """The likelihood of the weighted `errors`, whose part along `span` the `whitener` scales.

    For a model that follows the spreads the other part is plain noise, and is kept, scaled by
    `rest`. Without it, a flexible model could wander off to a worse fit with the same summary.
    """

    declared: Discrepancy
    model: _Volatilities
    errors: Floats
    gains: Floats
    span: Floats
    whitener: Floats
    rest: float
    settings: Floats

    def unit(self, scales: Scales) -> Floats:
        return self.declared.unit(scales)

    def observe(self, prices: Any, quoted: Floats, scales: Scales) -> None:
        import pymc as pm

        pm.modelcontext(None).add_coord("setting", SETTINGS)
        pm.Data("discrepancy", self.settings, dims="setting")
        moves = data(self.gains) * self.model.symbolic(prices, self.declared.follows_spreads)
        along = data(self.span.T.copy()) @ moves
        if self.rest:
            back = self.span @ (self.whitener - self.rest * np.eye(len(self.whitener)))
            mean = data(self.rest) * moves + data(back) @ along
            observed = self.rest * self.errors + back @ (self.errors @ self.span)
        else:
            mean, observed = data(self.whitener) @ along, self.whitener @ (self.errors @ self.span)
        pm.Normal(PROJECTED, mean, 1.0, observed=data(observed))

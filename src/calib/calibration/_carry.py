"""What sets the forward besides the rate: spot, borrow and cash dividends, fixed or inferred."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calib.bayes import Parameter, Prior, declare, plain
from calib.pricing import MAX_MATURITY, Curve, Dividends, Floats, Market
from calib.runtime import Choice, InputError

from ._book import Book, Data

_BORROW_BREAKS = (0.1, 0.35, 1.0)


@dataclass(frozen=True)
class Carry(Choice):
    """Priors or values that replace what the quotes' market says.

    Each is left as the market has it, except that a model that can follow a smile infers all three
    from American quotes with bids and asks. Under any other model they would absorb its misfit.

    Parameters
    ----------
    spot
        The underlying's price.
    borrow
        Continuous rates on top of the dividend yield, one more than there are `borrow_breaks`.
    dividends
        The amounts of the cash dividends that are paid by the last expiry.
    borrow_breaks
        Times in years at which the borrow rate changes.
    """

    name = "carry"
    spot: Parameter | None = None
    borrow: Parameter | None = None
    dividends: Parameter | None = None
    borrow_breaks: tuple[float, ...] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """Those that are set, in the order in which operators take them."""
        return tuple(n for n in ("spot", "borrow", "dividends") if getattr(self, n) is not None)

    def resolved(self, data: Data, flexible: bool) -> "Carry":
        """This carry, with its defaults filled in."""
        if not isinstance(data, Book) or data.listed is None or data.lookbacks is not None:
            if self.names:
                raise InputError(f"With lookback puts, {self.names[0]} comes from the quotes.")
            return self
        horizon = data.expiries[-1]
        amounts = np.array(data.market.dividends.until(horizon).amounts)
        if self.dividends is not None and not len(amounts):
            raise InputError("No cash dividend falls before the last expiry. Give --dividends.")
        carry = self
        if flexible and data.listed.is_american.any() and data.table["bid"].notna().any():
            defaults: dict[str, Any] = {
                "spot": Prior("Normal", mu=data.market.spot, sigma=0.002 * data.market.spot),
                "borrow": Prior("Normal", mu=0.0, sigma=0.005),
            }
            if len(amounts) and amounts.min() > 0:
                defaults["dividends"] = Prior("LogNormal", mu=np.log(amounts), sigma=0.1)
            if self.borrow is None:
                defaults["borrow_breaks"] = tuple(t for t in _BORROW_BREAKS if 1.5 * t < horizon)
            carry = replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) is None})
        return replace(carry, borrow_breaks=plain(carry.borrow_breaks or ()))

    def applied(self, market: Market, values: Mapping[str, Floats]) -> Market:
        """`market` with one draw's `values` of spot, borrow and dividends."""
        curve, dividends = market.dividend_yield, market.dividends
        if "borrow" in self.names:
            edges = np.array([0.0, *(self.borrow_breaks or ()), MAX_MATURITY])
            spent = np.append(0.0, np.cumsum(values["borrow"] * np.diff(edges)))
            times = np.union1d(curve.times, edges[1:])
            curve = Curve(times, (curve.integral(times) + np.interp(times, edges, spent)) / times)
        if "dividends" in self.names:
            known = values["dividends"]
            dividends = Dividends(dividends.times, [*known, *dividends.amounts[len(known) :]])
        spot = float(values["spot"]) if "spot" in self.names else market.spot
        return Market(spot, market.rate, curve, dividends)

    def declare(self, data: Data) -> list[Any]:
        """Add the variables to the PyMC model in context, and return them in order."""
        import pymc as pm

        labels = {
            "borrow": ("borrow_from", (0.0, *(self.borrow_breaks or ()))),
            "dividends": ("ex_time", data.market.dividends.until(data.expiries[-1]).times),
        }
        variables = []
        for name in self.names:
            dims: tuple[str, ...] = ()
            if name in labels:
                dim, times = labels[name]
                pm.modelcontext(None).add_coord(dim, np.round(times, 4))
                dims = (dim,)
            variables.append(declare(name, getattr(self, name), dims))
        return variables

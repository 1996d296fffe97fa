"""The terms of art that reports use. A page ends by explaining those that it has."""

import re

_TERMS = {
    "bare model": "The model's own prices, before any allowance for its error.",
    "discrepancy": "The model's error, learnt as a smooth function of strike and maturity. "
    "Intervals and predicted mids include it.",
    "vol points": "Percentage points of implied volatility: 20% against 21% is one.",
    "RMSE": "The root mean square error.",
    "ESS": "The effective sample size, or effective draws: how many independent draws would be as "
    "informative. Bulk is for means and medians, and tail for the ends of intervals.",
    "R-hat": "How far the chains disagree. It is 1 when they agree, and should be at most 1.01.",
    "Pareto k": "How heavy the tail of the importance weights is. Over 0.7, a few draws dominate "
    "and the estimate is unreliable.",
    "divergences": "Steps at which NUTS could not follow the posterior. Many of them mean a bias.",
    "exact solves": "Runs of the pricer, each for all the quotes at one set of parameters.",
    "LOO": "Leave-one-out cross-validation: how well each quote is predicted from the others.",
}


def terms_in(text: str) -> dict[str, str]:
    """The terms that `text` uses, with their meanings."""
    return {
        term: meaning
        for term, meaning in _TERMS.items()
        if re.search(rf"\b[{term[0].upper()}{term[0]}]{re.escape(term[1:])}\b", text)
    }

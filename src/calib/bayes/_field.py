"""A model's error in implied volatility, as a Gaussian process over moneyness and maturity.

Across moneyness it is Matérn 5/2, written as a sum of sines (Solin and Särkkä, 2020). Across ln T
the sines' weights are Matérn 3/2, plus a part that is each expiry's own. Its size grows towards
the wings and towards short maturities, and every quote adds noise of its own. An error in the
forward, which moves calls and puts apart, is one more term beside the sines. So the covariance
has low rank, and everything here is linear in the number of quotes.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.special import erfcx

from calib.pricing import Floats

SETTINGS = (
    "size",
    "moneyness_length",
    "maturity_length",
    "own_share",
    "wing_growth",
    "maturity_growth",
    "spread_share",
    "floor",
    "forward_error",
)
"""The process is described by the logs of these."""

_TERMS = 20
# The sines' box, in asinh(standard deviations), reaches this far beyond the quotes and ±4.
_MARGIN, _EDGE = 1.1, 0.6
_MAX_TIMES = 60
_TYPICAL_MATURITY = 0.25
_NUDGE = 1e-6


@dataclass(frozen=True, eq=False)
class Places:
    """Where contracts lie, and half their bid-ask spreads in volatility (0 if unknown)."""

    deviations: Floats
    maturity: Floats
    half_spread: Floats
    box: tuple[float, float]

    @classmethod
    def of(cls, deviations: Floats, maturity: Floats, half_spread: Floats) -> "Places":
        """The places of quotes, in a box around them."""
        low, high = np.arcsinh([min(deviations.min(), -4.0), max(deviations.max(), 4.0)])
        return cls(deviations, maturity, half_spread, (low - _MARGIN, high + _MARGIN))

    def __getitem__(self, rows: np.ndarray) -> "Places":
        return Places(self.deviations[rows], self.maturity[rows], self.half_spread[rows], self.box)

    @property
    def frequencies(self) -> Floats:
        return np.pi * np.arange(1, _TERMS) / (self.box[1] - self.box[0])

    @cached_property
    def terms(self) -> Floats:
        """The sines, and the change in volatility for a change in ln(forward) / √T."""
        (low, high), z = self.box, self.deviations
        along = np.clip(np.arcsinh(z), low + _EDGE, high - _EDGE) - low
        forward = np.where(z < 0, -1.0, 1.0) * np.sqrt(np.pi / 2) * erfcx(np.abs(z) / np.sqrt(2))
        return np.column_stack([np.sin(along[:, None] * self.frequencies), forward])

    @cached_property
    def growths(self) -> Floats:
        wing = 0.5 * np.log1p(np.minimum(self.deviations**2, 400.0))
        return np.column_stack([wing, np.log(_TYPICAL_MATURITY / self.maturity)])

    @cached_property
    def times(self) -> tuple[Floats, np.ndarray, float]:
        """Distinct values of ln T, each contract's among them, and how near counts as the same."""
        logs = np.log(self.maturity)
        width = np.ptp(logs) / _MAX_TIMES if len(np.unique(logs)) > _MAX_TIMES else 1e-6
        _, groups = np.unique(np.round(logs / width), return_inverse=True)
        return np.bincount(groups, logs) / np.bincount(groups), groups, width

    @cached_property
    def rows(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.times[1] == group) for group in range(len(self.times[0]))]


class Field:
    """The process with these `settings`, seen at the quotes' `places`."""

    def __init__(self, settings: Floats, places: Places) -> None:
        self.settings, self.places = settings, places
        size, across, self._length, self._own = np.exp(settings[:4])
        spectrum = (5 / across**2 + places.frequencies**2) ** -3.0
        self._sizes = np.append(size * np.sqrt(2 * spectrum / spectrum.sum()), np.exp(settings[8]))
        self.nugget = self.nugget_at(places)
        times = places.times[0]
        self._in_time = self._correlation(times) + self._own**2 * np.eye(len(times))

    def nugget_at(self, places: Places) -> Floats:
        """The variance of each contract's own noise."""
        share, floor = np.exp(self.settings[6:8])
        return (share * places.half_spread) ** 2 + (floor * self._growth(places)) ** 2

    def _growth(self, places: Places) -> Floats:
        return np.exp(places.growths @ self.settings[4:6])

    def _features(self, places: Places) -> Floats:
        return (places.terms * self._sizes) * self._growth(places)[:, None]

    def _correlation(self, times: Floats) -> Floats:
        distance = np.sqrt(3) * np.abs(times[:, None] - self.places.times[0]) / self._length
        return (1 + distance) * np.exp(-distance)

    def _normal_matrix(self, extra: Floats) -> Floats:
        """The lower triangle of the weights' posterior precision, bordered by `extra` columns."""
        count, width = len(self._in_time), extra.shape[1]
        size = count * _TERMS
        matrix = np.zeros((size + width, size + width))
        blocks, same = matrix[:size, :size].reshape(count, _TERMS, count, _TERMS), np.arange(_TERMS)
        blocks[:, same, :, same] = np.linalg.inv(self._in_time)
        scaled = np.hstack([self._features(self.places), extra]) / np.sqrt(self.nugget)[:, None]
        for group, rows in enumerate(self.places.rows):
            part, own = scaled[rows], slice(group * _TERMS, (group + 1) * _TERMS)
            gram = part.T @ part
            matrix[own, own] += gram[:_TERMS, :_TERMS]
            matrix[size:, own] = gram[_TERMS:, :_TERMS]
            matrix[size:, size:] += gram[_TERMS:, _TERMS:]
        return matrix

    def evidence(self, tangents_and_errors: Floats) -> "Evidence":
        """The likelihood of the last column, less its part along the others (REML)."""
        return Evidence(self, tangents_and_errors)

    def covariance_of(self, weights: Floats) -> Floats:
        """The covariance of ``errors @ weights``."""
        features = self._features(self.places)
        loadings = np.array([features[rows].T @ weights[rows] for rows in self.places.rows])
        mixed = np.tensordot(self._in_time, loadings, 1).reshape(-1, weights.shape[1])
        return loadings.reshape(mixed.shape).T @ mixed + (weights.T * self.nugget) @ weights

    def variances(self) -> Floats:
        """The variance of each quote's error."""
        return (self._features(self.places) ** 2).sum(axis=1) * (1 + self._own**2) + self.nugget

    @cached_property
    def _posterior(self) -> tuple[sparse.csr_array, Floats]:
        """The design of all the weights, and their covariance given the quotes."""
        n, groups = len(self.nugget), self.places.times[1]
        columns = groups[:, None] * _TERMS + np.arange(_TERMS)
        entries = self._features(self.places).ravel(), columns.ravel(), _TERMS * np.arange(n + 1)
        matrix = self._normal_matrix(np.empty((n, 0)))
        covariance = linalg.cho_solve(linalg.cho_factor(matrix, lower=True), np.eye(len(matrix)))
        return sparse.csr_array(entries, shape=(n, len(matrix))), covariance

    def weights(self, errors: Floats) -> Floats:
        """The mean weights given each row of `errors`, one column for each."""
        design, covariance = self._posterior
        return covariance @ (design.T @ (errors / self.nugget).T)

    def left_out(self, errors: Floats) -> tuple[Floats, Floats]:
        """For each row of `errors`, each one's mean given all the others; and their deviations."""
        fitted = (self._posterior[0] @ self.weights(errors)).T
        # The share of each error's variance that the quote itself does not pin down.
        rest = np.maximum(1 - self._smooth(self.places)[1] / self.nugget, 1e-12)
        return errors - (errors - fitted) / rest, np.sqrt(self.nugget / rest)

    def predict(self, weights: Floats, places: Places) -> tuple[Floats, Floats]:
        """The mean error at new `places` for each column of `weights`, and its deviation."""
        places = replace(places, box=self.places.box)
        mixes, variances = self._smooth(places)
        by_time = weights.reshape(len(self._in_time), _TERMS, -1)
        features, means = self._features(places), np.empty((weights.shape[1], len(variances)))
        for rows, mix in mixes:
            means[:, rows] = (features[rows] @ np.tensordot(mix, by_time, 1)).T
        return means, np.sqrt(variances + self.nugget_at(places))

    def _smooth(self, places: Places) -> tuple[list[tuple[np.ndarray, Floats]], Floats]:
        """How each new time mixes the quoted ones, and the variance of the smooth error there."""
        (times, _, width), count = self.places.times, len(self._in_time)
        covariance = self._posterior[1].reshape(count, _TERMS, count, _TERMS)
        features, variances, mixes = self._features(places), np.empty(len(places.maturity)), []
        for time, rows in zip(places.times[0], places.rows, strict=True):
            nearest = np.abs(times - time).argmin()
            if abs(times[nearest] - time) <= width:
                mix, own = np.eye(count)[nearest], covariance[nearest, :, nearest]
            else:
                (link,) = self._correlation(np.array([time]))
                mix = np.linalg.solve(self._in_time, link)
                own = np.tensordot(np.tensordot(mix, covariance, 1), mix, (1, 0))
                own = own + (1 + self._own**2 - link @ mix) * np.eye(_TERMS)
            variances[rows] = ((features[rows] @ own) * features[rows]).sum(axis=1)
            mixes.append((rows, mix))
        return mixes, variances


class Evidence:
    """A field's restricted log-likelihood, which is `value`, and its slopes in the settings."""

    def __init__(self, field: Field, tangents_and_errors: Floats) -> None:
        self._field, self._columns = field, tangents_and_errors
        matrix = field._normal_matrix(tangents_and_errors)
        self._root, failed = linalg.lapack.dpotrf(matrix.T, lower=False, overwrite_a=True)
        self.value = -np.inf
        if not failed:
            pivots = np.diag(self._root)
            in_time = _TERMS * np.linalg.slogdet(field._in_time)[1]
            logs = 2 * np.log(pivots[:-1]).sum() + in_time + np.log(field.nugget).sum()
            self.value = float(-0.5 * (pivots[-1] ** 2 + logs))

    def _changes(self) -> list[Floats]:
        """The slopes of the field's log sizes, log growth, nugget and correlation in time."""
        field = self._field
        nudged = field.settings + _NUDGE * np.eye(len(SETTINGS))
        parts = [
            (np.log(each._sizes), np.log(each._growth(each.places)), each.nugget, each._in_time)
            for each in (field, *(Field(settings, field.places) for settings in nudged))
        ]
        return [(np.array(moved) - own) / _NUDGE for own, *moved in zip(*parts, strict=True)]

    def slopes(self) -> tuple[Floats, Floats]:
        """The gradient, and the mean of the observed and the expected information."""
        field, root = self._field, self._root[:-1, :-1]
        in_time, nugget, places = field._in_time, field.nugget, field.places
        size, features = len(in_time) * _TERMS, field._features(places)
        design = np.hstack([features, self._columns[:, :-1]])
        solution = linalg.solve_triangular(root, self._root[:-1, -1], check_finite=False)
        covariance = linalg.lapack.dpotri(root)[0]
        covariance += np.triu(covariance, 1).T
        weights = solution[:size].reshape(-1, _TERMS)
        own_weights = weights[places.times[1]]
        fitted = (features * own_weights).sum(axis=1) + design[:, _TERMS:] @ solution[size:]
        pulls = (self._columns[:, -1] - fitted) / nugget
        loadings = np.linalg.solve(in_time, weights)
        sizes, growths, nuggets, in_times = self._changes()

        # Each setting's change of the errors' covariance, applied to the pulls, is one `moved`.
        reached, grown = np.empty_like(design), np.empty((len(sizes), *weights.shape))
        entries = [
            np.r_[g * _TERMS : (g + 1) * _TERMS, size : len(root)] for g in range(len(weights))
        ]
        for group, (rows, own) in enumerate(zip(places.rows, entries, strict=True)):
            reached[rows] = design[rows] @ covariance[np.ix_(own, own)]
            grown[:, group] = (growths[:, rows] * pulls[rows]) @ features[rows]
        mixed = 2 * sizes[:, None] * weights + in_time @ grown + in_times @ loadings
        moved = growths * (features * own_weights).sum(axis=1) + nuggets * pulls
        projected = np.zeros((len(sizes), len(root)))
        for group, (rows, own) in enumerate(zip(places.rows, entries, strict=True)):
            moved[:, rows] += mixed[:, group] @ features[rows].T
            projected[:, own] += (moved[:, rows] / nugget[rows]) @ design[rows]
        information = 0.5 * ((moved / nugget) @ moved.T - projected @ covariance @ projected.T)

        reached *= design / nugget[:, None]
        blocks = covariance[:size, :size].reshape(*weights.shape, *weights.shape)
        inverse = np.linalg.inv(in_time)
        by_time = _TERMS * inverse - inverse @ np.einsum("akbk->ab", blocks) @ inverse
        traces = (
            2 * sizes @ reached[:, :_TERMS].sum(axis=0)
            + 2 * growths @ reached[:, :_TERMS].sum(axis=1)
            + nuggets @ ((1 - reached.sum(axis=1)) / nugget)
            + np.tensordot(in_times, by_time)
        )
        return 0.5 * (moved @ pulls - traces), information

"""A bell curve that is bent, as a component of a mixture.

It has axes, from its widest to its narrowest. Along each, its centre is a quadratic in the
wider ones, so it can follow a curved valley. That is a triangular map (Parno and Marzouk, 2018),
whose inverse and determinant are exact.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np

from calib.pricing import Floats, Ints

# Only the widest axes bend the others, and only out to this many deviations.
_BENDING_AXES, _REACH = 5, 4.0


@cache
def _layout(size: int) -> tuple[Ints, int]:
    """Where each axis is among the terms, and their count: 1, a, aa, b, ab, bb, c and so on."""
    bending = min(size - 1, _BENDING_AXES)
    ends = 1 + np.cumsum([1 + (axis + 1) * (axis < bending) for axis in range(size)])
    return np.append(1, ends[:-1]), int(ends[-1])


def _fill_products(terms: Floats, places: Ints, axis: int) -> None:
    """Fill in the terms that follow an axis. Under a standard normal, all are orthonormal."""
    if axis < min(len(places) - 1, _BENDING_AXES):
        near, first = terms[places[: axis + 1]].clip(-_REACH, _REACH), places[axis] + 1
        terms[first : first + axis] = near[:-1] * near[-1]
        terms[first + axis] = (near[-1] ** 2 - 1) / np.sqrt(2)


@dataclass(frozen=True)
class Bent:
    """Of the terms of z along its `axes`, ``rows @ terms`` is standard."""

    centre: Floats
    axes: Floats
    rows: Floats

    @classmethod
    def straight(cls, centre: Floats, covariance: Floats) -> Self:
        vectors, values, _ = np.linalg.svd(covariance, hermitian=True)
        places, count = _layout(len(centre))
        widths = np.sqrt(np.maximum(values, 1e-16 * values[0]))
        return cls(centre, vectors * widths, np.eye(count)[places])

    def _terms(self, z: Floats) -> Floats:
        places, count = _layout(len(self.centre))
        terms = np.ones((count, len(z)))
        terms[places] = (self.axes / (self.axes**2).sum(axis=0)).T @ (z - self.centre).T
        for axis in range(len(places)):
            _fill_products(terms, places, axis)
        return terms

    @cached_property
    def log_volume(self) -> float:
        slopes = self.rows[:, _layout(len(self.centre))[0]].diagonal()
        return np.log(np.linalg.norm(self.axes, axis=0) / slopes).sum()

    def squares(self, z: Floats) -> Floats:
        """The squared length of each row's standard form."""
        standard = self.rows @ self._terms(z)
        return np.einsum("ij,ij->j", standard, standard)

    def points(self, standard: Floats) -> Floats:
        """The z whose standard forms are these rows."""
        places, count = _layout(len(self.centre))
        terms = np.ones((count, len(standard)))
        for axis, (place, row) in enumerate(zip(places, self.rows, strict=True)):
            terms[place] = (standard[:, axis] - row[:place] @ terms[:place]) / row[place]
            _fill_products(terms, places, axis)
        return self.centre + (self.axes @ terms[places]).T

    def fitted(self, z: Floats, weights: Floats) -> Self:
        """Fitted to draws whose `weights` add up to 1. With few, it keeps near this spread."""
        doubt = 1 / (1 + 1 / (len(self.centre) * (weights @ weights)))
        centre = weights @ z
        own = ((z - centre).T * weights) @ (z - centre)
        new = self.straight(centre, (1 - doubt) * own + doubt * self.axes @ self.axes.T)
        terms = new._terms(z)
        gram = (1 - doubt) * (terms * weights) @ terms.T + doubt * np.eye(len(terms))
        # Each row of the inverse factor leaves what the earlier terms do not explain.
        rows = np.linalg.inv(np.linalg.cholesky(gram))[_layout(len(centre))[0]]
        return type(self)(centre, new.axes, rows)

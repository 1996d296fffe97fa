"""A trained network as plain arrays."""

from dataclasses import dataclass

import numpy as np

from calib.pricing import Flags, Floats, Ints
from calib.pricing.kernels import Tables

from ._evaluation.kernel import OFF_SUBSPACE, PLAN

# The training range ends this far beyond the farthest training point.
_MARGIN = 1.1
_LEAST_SPREAD = 1e-7


@dataclass(frozen=True)
class Inputs:
    """Whitens an operator's parameters, and knows the range that they were trained on.

    `whitening` leads to the principal components, whose deviations were `spreads`, and whose
    whitened values stayed within `limits`.
    """

    logged: Floats
    centre: Floats
    scale: Floats
    whitening: Floats
    spreads: Floats
    limits: Floats

    @classmethod
    def of(cls, rows: Floats) -> "Inputs":
        """Positive inputs are taken in logs if that lays them in fewer dimensions."""
        plain, logged = (cls._fit(rows, flags) for flags in (rows[0] * 0, 1.0 * (rows > 0).all(0)))
        return logged if len(logged.limits) < len(plain.limits) else plain

    @classmethod
    def _fit(cls, rows: Floats, logged: np.ndarray) -> "Inputs":
        values = _in_logs(rows, logged)
        centre, spread = values.mean(axis=0), values.std(axis=0)
        scale = np.where(spread > 1e-12 * np.abs(centre), spread, np.abs(centre) + 1e-3)
        scaled = (values - centre) / scale
        _, singular, axes = np.linalg.svd(scaled / np.sqrt(len(rows)), full_matrices=False)
        kept = singular > _LEAST_SPREAD
        whitening = axes[kept].T / singular[kept]
        limits = _MARGIN * np.abs(scaled @ whitening).max(axis=0)
        return cls(logged, centre, scale, whitening, singular[kept], limits)

    def _scaled(self, rows: Floats) -> Floats:
        return (_in_logs(rows, self.logged) - self.centre) / self.scale

    def __call__(self, rows: Floats) -> Floats:
        return self._scaled(rows) @ self.whitening

    def cover(self, rows: Floats) -> Flags:
        """Whether each row is in range."""
        x, length = self(rows), (self._scaled(rows) ** 2).sum(axis=1)
        outside = length - ((x * self.spreads) ** 2).sum(axis=1)
        return (np.abs(x) <= self.limits).all(axis=1) & (outside <= OFF_SUBSPACE * (1 + length))


def _in_logs(rows: Floats, logged: Floats) -> Floats:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(logged > 0, np.log(rows), rows)


@dataclass(frozen=True)
class Network:
    """Hidden layers of one width, then ``mean + [hidden, whitened inputs] @ basis``.

    `weights` stacks the layers' matrices, which have a row for each input. The activation is tanh,
    or else x / √(1 + x²), which is as smooth and needs no exponential.
    """

    weights: Floats
    biases: Floats
    tanh: bool
    mean: Floats
    basis: Floats

    def pack(self, inputs: Inputs, fixed: Floats) -> Ints:
        """The kernel's data, with the last inputs `fixed` at these values."""
        tables, (depth, width) = Tables(), self.biases.shape
        n_inputs, n_whitened = inputs.whitening.shape
        arrays = vars(inputs) | vars(self) | {"fixed": fixed}
        root = tables.records(
            PLAN,
            n_inputs=n_inputs,
            n_whitened=n_whitened,
            width=width,
            depth=depth,
            tanh=arrays.pop("tanh"),
            **{name: tables.floats(array) for name, array in arrays.items()},
        )
        tables.claim_tape(n_inputs + depth * width)
        work = 2 * width + n_whitened + n_inputs
        return tables.pack(root, n_inputs - len(fixed), len(self.mean), work)

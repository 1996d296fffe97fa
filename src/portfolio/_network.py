"""The three-layer sigmoid network, for a whole swarm of weight vectors at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.special import expit

from calib.pricing import Floats

type Singles = NDArray[np.float32]

# Larger blocks leave the cache, and the allocator gives their memory back after every step.
_BLOCK_ENTRIES = 2**17
# Lambert's continued fraction for tanh, cut after 11 terms, gives the sigmoid as
# ½ + z·P(z²)/Q(z²) to 1e-6 for |z| ≤ 14.6. Unlike a call to exp, it compiles to vector code.
_P, _Q = (
    tuple(np.float32(scale * term / 13749310575 / 4**power) for power, term in enumerate(terms))
    for scale, terms in (
        (0.25, (13749310575, 1964187225, 64324260, 675675, 2145, 1)),
        (1.0, (13749310575, 6547290750, 413513100, 7567560, 45045, 66)),
    )
)
_HALF, _SATURATED = np.float32(0.5), np.float32(14.6)


@dataclass(frozen=True)
class Network:
    """y = V sigmoid(W x + b) + c. A position is (W, b) and then (V, c), each flattened by rows."""

    inputs: int
    hidden: int
    outputs: int = 1

    @property
    def size(self) -> int:
        """The number of weights and biases."""
        return self.hidden * (self.inputs + 1) + self.outputs * (self.hidden + 1)

    def _layers(self, positions: Floats) -> tuple[Floats, Floats]:
        cut, count = self.hidden * (self.inputs + 1), len(positions)
        return (
            positions[:, :cut].reshape(count, self.hidden, -1),
            positions[:, cut:].reshape(count, self.outputs, -1),
        )

    def _units(self, position: Floats, columns: Floats) -> tuple[Floats, Floats]:
        first, second = (layer[0] for layer in self._layers(position[None]))
        return expit(first @ columns), second

    def forward(self, position: Floats, columns: Floats) -> Floats:
        """Outputs (outputs, cases) for one position. See `as_columns`."""
        units, second = self._units(position, columns)
        return second[:, :-1] @ units + second[:, -1:]

    def forward_swarm(self, positions: Floats, columns: Singles) -> Singles:
        """Outputs (positions, outputs, cases), in single precision: enough to compare costs."""
        first, second = self._layers(positions.astype(np.float32))
        sums = (first.reshape(-1, self.inputs + 1) @ columns).reshape(*first.shape[:2], -1)
        outputs = np.empty((len(positions), self.outputs, columns.shape[1]), dtype=np.float32)
        _output_layer(sums, second.copy(), outputs)
        return outputs

    def backward(self, position: Floats, columns: Floats, slopes: Floats) -> Floats:
        """The gradient in `position` of a cost whose gradient in the outputs is `slopes`."""
        units, second = self._units(position, columns)
        inner = (second[:, :-1].T @ slopes) * units * (1 - units)
        outer = np.column_stack([slopes @ units.T, slopes.sum(axis=1)])
        return np.concatenate([(inner @ columns.T).ravel(), outer.ravel()])


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _output_layer(sums: Singles, second: Singles, outputs: Singles) -> None:
    particles, hidden, cases = sums.shape
    for particle in range(particles):
        for output in range(outputs.shape[1]):
            row = outputs[particle, output]
            for case in range(cases):
                row[case] = second[particle, output, hidden]
            for unit in range(hidden):
                weight, inputs = second[particle, output, unit], sums[particle, unit]
                for case in range(cases):
                    z = min(max(inputs[case], -_SATURATED), _SATURATED)
                    square, p, q = z * z, _P[5], _Q[5]
                    for power in range(4, -1, -1):
                        p, q = p * square + _P[power], q * square + _Q[power]
                    row[case] += weight * (_HALF + z * p / q)


def as_columns(cases: Floats) -> Floats:
    """Inputs (cases, inputs) as `Network` takes them: one column a case, ending in a 1."""
    return np.ascontiguousarray(np.vstack([cases.T, np.ones(len(cases))]))


def in_blocks(
    costs: Callable[[Floats], Floats], positions: Floats, entries: int, fewest: int = 1
) -> Floats:
    """`costs(positions)`, split only if arrays of `entries` a particle would be large."""
    size = max(1, fewest, _BLOCK_ENTRIES // entries)
    if size >= len(positions):
        return costs(positions)
    return np.concatenate([costs(positions[i : i + size]) for i in range(0, len(positions), size)])

"""What sets a network's weights, and the rivals that a swarm is measured against."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.optimize import minimize

from calib.pricing import Floats, Ints
from calib.runtime import require, require_count

type Seed = int | np.random.Generator | None

# A forward and a backward pass take about three times the arithmetic of a forward pass.
GRADIENT_PRICE = 3


@dataclass(frozen=True, eq=False)
class Search:
    """The best point found, and the best cost `history[i]` after `evaluations[i]` evaluations."""

    position: Floats
    history: Floats
    evaluations: Ints

    @classmethod
    def of(cls, position: Floats, costs: list[float], price: int) -> "Search":
        """The record of a search whose steps found `costs`, at `price` evaluations each."""
        return cls(position, np.fmin.accumulate(costs), price * np.arange(1, len(costs) + 1))

    @property
    def cost(self) -> float:
        """The cost at `position`."""
        return float(self.history[-1])

    def then(self, later: "Search") -> "Search":
        """This search followed by one that went on from it."""
        return Search(
            later.position,
            np.fmin.accumulate(np.concatenate([self.history, later.history])),
            np.concatenate([self.evaluations, self.evaluations[-1] + later.evaluations]),
        )


class Loss(Protocol):
    """A function of `size` network weights, each within ± `reach`."""

    size: int
    reach: float

    def costs(self, positions: Floats) -> Floats:
        """The loss for each row of weights."""

    def cost_and_gradient(self, position: Floats) -> tuple[float, Floats]:
        """The loss and its gradient, by back-propagation."""


class Trainer(Protocol):
    """Anything that searches for a loss's lowest point."""

    def train(self, loss: Loss, rng: np.random.Generator) -> Search:
        """Search, drawing only from `rng`."""


def first_positions(loss: Loss, count: int, rng: np.random.Generator) -> Floats:
    """Random weights, small enough that the sigmoids are not saturated."""
    return rng.uniform(-1, 1, (count, loss.size))


@dataclass(frozen=True)
class RandomSearch:
    """The best of `steps` batches of `particles` independent draws of the weights.

    The batches run from a tenth of the usual starting size to the whole range, so that no poor
    choice of scale handicaps it.
    """

    particles: int = 60
    steps: int = 200

    def __post_init__(self) -> None:
        require_count("particles", self.particles)
        require_count("steps", self.steps)

    def train(self, loss: Loss, rng: np.random.Generator) -> Search:
        """Search, drawing only from `rng`."""
        positions, costs = [], []
        for scale in np.geomspace(0.1, loss.reach, self.steps):
            batch = scale * first_positions(loss, self.particles, rng)
            found = loss.costs(batch)
            positions.append(batch[np.nanargmin(found)])
            costs.append(float(np.nanmin(found)))
        return Search.of(positions[np.argmin(costs)], costs, self.particles)


class _Recorder:
    """A loss and gradient that remembers its calls."""

    def __init__(self, function: Callable[[Floats], tuple[float, Floats]], start: Floats) -> None:
        self._function, self._best, self._lowest = function, start, np.inf
        self._costs: list[float] = []

    def __call__(self, position: Floats) -> tuple[float, Floats]:
        cost, gradient = self._function(position)
        self._costs.append(cost)
        if cost < self._lowest:
            self._best, self._lowest = position.copy(), cost
        return cost, gradient

    def search(self) -> Search:
        return Search.of(self._best, self._costs, GRADIENT_PRICE)


@dataclass(frozen=True)
class GradientDescent:
    """Plain back-propagation: `steps` steps down the gradient at a fixed learning `rate`."""

    steps: int = 2000
    rate: float = 1.0

    def __post_init__(self) -> None:
        require_count("steps", self.steps)
        require(self.rate > 0, "The learning rate must be positive, not {}.", self.rate)

    def train(self, loss: Loss, rng: np.random.Generator) -> Search:
        """Descend from random weights, and keep the best point passed."""
        position = first_positions(loss, 1, rng)[0]
        recorder = _Recorder(loss.cost_and_gradient, position)
        for _ in range(self.steps):
            position = position - self.rate * recorder(position)[1]
        return recorder.search()


def train(loss: Loss, trainer: Trainer, backprop_steps: int, rng: np.random.Generator) -> Search:
    """Run `trainer`, then up to `backprop_steps` of L-BFGS on back-propagated gradients."""
    require_count("backprop_steps", backprop_steps, least=0)
    search = trainer.train(loss, rng)
    if not backprop_steps:
        return search
    recorder = _Recorder(loss.cost_and_gradient, search.position)
    options = {"maxiter": backprop_steps, "ftol": 1e-12, "gtol": 1e-9}
    minimize(recorder, search.position, jac=True, method="L-BFGS-B", options=options)
    return search.then(recorder.search())

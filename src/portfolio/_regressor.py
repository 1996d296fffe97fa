"""The PSO-BP network as a scikit-learn regressor."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted, validate_data

from calib.pricing import Floats
from calib.runtime import require, require_count

from ._network import Network, as_columns, in_blocks
from ._swarm import Swarm
from ._trainers import Trainer, train


class SquaredError:
    """A network's mean squared error, plus `penalty` times its squared weights."""

    reach = 5.0

    def __init__(self, network: Network, inputs: Floats, targets: Floats, penalty: float) -> None:
        self.size, self._network, self._penalty = network.size, network, penalty
        self._columns, self._targets = as_columns(inputs), targets.T
        self._single = self._columns.astype(np.float32), targets.T.astype(np.float32)

    def _errors(self, positions: Floats) -> Floats:
        errors = self._network.forward_swarm(positions, self._single[0])
        errors -= self._single[1]
        return np.einsum("poc,poc->p", errors, errors) / self._targets.size

    def costs(self, positions: Floats) -> Floats:
        """The loss for each row of weights."""
        errors = in_blocks(self._errors, positions, self._network.hidden * self._targets.size)
        return errors + self._penalty * np.einsum("pw,pw->p", positions, positions)

    def cost_and_gradient(self, position: Floats) -> tuple[float, Floats]:
        """The loss and its gradient, by back-propagation."""
        errors = self._network.forward(position, self._columns) - self._targets
        gradient = self._network.backward(position, self._columns, 2 * errors / errors.size)
        cost = np.mean(errors**2) + self._penalty * position @ position
        return float(cost), gradient + 2 * self._penalty * position


class PsoBpRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A three-layer sigmoid network whose weights a particle swarm searches.

    Inputs and targets are standardised inside.

    Parameters
    ----------
    hidden
        The number of hidden units.
    trainer
        What searches the weights; by default, ``Swarm()``.
    backprop_steps
        The most L-BFGS steps after the swarm. With 0, as in the paper, the swarm's answer stands.
    alpha
        The weight of the squared weights against the sum of squared errors.

    Attributes
    ----------
    search_
        The weights found, and the loss against the number of evaluations.
    """

    def __init__(
        self,
        hidden: int = 8,
        *,
        trainer: Trainer | None = None,
        backprop_steps: int = 200,
        alpha: float = 0.01,
        random_state: Any = None,
    ) -> None:
        self.hidden = hidden
        self.trainer = trainer
        self.backprop_steps = backprop_steps
        self.alpha = alpha
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to inputs (cases, features) and targets (cases,) or (cases, outputs)."""
        require_count("hidden", self.hidden)
        require(self.alpha >= 0, "alpha must not be negative, but it is {}.", self.alpha)
        inputs, targets = validate_data(self, X, y, multi_output=True, y_numeric=True, dtype=float)
        self._target_shape = targets.shape[1:]
        targets = targets.reshape(len(targets), -1).astype(float)
        self._inputs, self._targets = (
            StandardScaler().set_output(transform="default").fit(each) for each in (inputs, targets)
        )
        self._network = Network(inputs.shape[1], self.hidden, targets.shape[1])
        scaled = self._inputs.transform(inputs), self._targets.transform(targets)
        loss = SquaredError(self._network, *scaled, self.alpha / targets.size)
        rng = np.random.default_rng(self.random_state)
        self.search_ = train(loss, self.trainer or Swarm(), self.backprop_steps, rng)
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """The network's outputs, in the targets' units."""
        check_is_fitted(self)
        inputs = self._inputs.transform(validate_data(self, X, reset=False, dtype=float))
        outputs = self._network.forward(self.search_.position, as_columns(inputs))
        return self._targets.inverse_transform(outputs.T).reshape(-1, *self._target_shape)

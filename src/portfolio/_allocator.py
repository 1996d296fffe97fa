"""PSO-BP as an allocator: a network scores the assets, and a softmax turns scores into weights."""

from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from calib.pricing import Floats
from calib.runtime import progress, require_count

from ._network import Network, as_columns, in_blocks
from ._programs import Problem
from ._softmax import softmax_within, without_dust
from ._swarm import Swarm
from ._trainers import Search, Trainer, train

_FEATURES = 6
_LOOK_AHEAD = 0.2
_TAMED_FROM = 3.0


@dataclass(frozen=True)
class PsoBp:
    """A three-layer network that scores each asset at each λ, with weights set by a swarm.

    The fitness is the objective, averaged over λ, so one training gives the whole frontier.

    Parameters
    ----------
    hidden
        The number of hidden units.
    passes
        How many networks are trained in turn. The first starts from equal scores, and each later
        one corrects the scores so far. The paper has one.
    trainer
        What searches each network's weights.
    backprop_steps
        The most L-BFGS steps after each search.
    """

    hidden: int = 4
    passes: int = 12
    trainer: Trainer = field(default_factory=lambda: Swarm(particles=40, steps=30))
    backprop_steps: int = 0

    def __post_init__(self) -> None:
        require_count("hidden", self.hidden)
        require_count("passes", self.passes)

    def train(
        self,
        problem: Problem,
        risk_weights: Floats,
        rng: np.random.Generator,
        importance: Floats | None = None,
    ) -> "Trained":
        """Train on the problem at `risk_weights`, each counting by its `importance`."""
        network, searches = Network(_FEATURES, self.hidden), []
        stage = Stage(problem, network, risk_weights, importance)
        with progress("Searching with the swarm", self.passes) as advance:
            for done in range(self.passes):
                searches.append(train(stage, self.trainer, self.backprop_steps, rng))
                stage = stage.after(searches[-1].position)
                advance(done + 1)
        whole = reduce(Search.then, searches)
        positions = np.array([search.position for search in searches])
        history = Search(positions, stage.unit * whole.history, whole.evaluations)
        return Trained(problem, network, history)


@dataclass(frozen=True, eq=False)
class Trained:
    """Trained networks. `search` has a row of weights a pass, and the mean cost on the way."""

    problem: Problem
    network: Network
    search: Search

    def weights(self, risk_weights: Floats) -> Floats:
        """A valid portfolio for each λ, whether or not it was trained on."""
        first = Stage(self.problem, self.network, risk_weights)
        last = reduce(Stage.after, self.search.position, first)
        return without_dust(self.problem.limits, last.weights)


class Stage:
    """The scores so far, and the loss of a network that corrects them.

    A correction is kept only at the λ where it helps, so no pass can undo an earlier one.
    """

    reach = 10.0

    def __init__(
        self,
        problem: Problem,
        network: Network,
        risk_weights: Floats,
        importance: Floats | None = None,
        scores: Floats | None = None,
    ) -> None:
        self.size, self._network = network.size, network
        self._problem, self._risk_weights = problem, risk_weights
        self._first = scores is None
        self._scores = (
            np.zeros((len(risk_weights), len(problem.mean))) if scores is None else scores
        )
        self.weights, moving = softmax_within(problem.limits, self._scores)
        self._costs = problem.costs(self.weights, risk_weights)
        self.unit = sum(problem.scales) / 2
        importance = np.ones(len(risk_weights)) if importance is None else importance
        self._importance = importance / (importance.sum() * self.unit)
        # An asset scored far out of the portfolio, or far past its bound, must stay within reach.
        centred = _centred(self._scores, moving)
        kept = np.clip(centred, -_TAMED_FROM - np.log(len(problem.mean)), _TAMED_FROM)
        self._base = kept + np.arcsinh(centred - kept)
        self._columns = as_columns(self._features(moving).reshape(-1, _FEATURES))
        self._single = self._columns.astype(np.float32)

    def _features(self, moving: Floats) -> Floats:
        """Each asset's marginal cost, its cost if held alone, its score, and λ on two scales.

        The marginal cost is also taken a step ahead, which shows curvature and the kinks of CVaR.
        """
        problem, share = self._problem, self._risk_weights[:, None]
        risk_scale, return_scale = problem.scales
        scale = share * risk_scale + (1 - share) * return_scale
        alone = share * problem.risk.alone - (1 - share) * problem.mean

        def standard(values: Floats) -> Floats:
            return values / (values.std(axis=1, keepdims=True) + 1e-6 * scale)

        def marginal(weights: Floats) -> Floats:
            return standard(_centred(problem.slopes(weights, self._risk_weights), moving))

        now = marginal(self.weights)
        features = (
            now,
            marginal(softmax_within(problem.limits, self._scores - _LOOK_AHEAD * now)[0]),
            standard(alone - alone.min(axis=1, keepdims=True)) - 1,
            np.arcsinh(self._base) / 2,
            2 * share - 1,
            2 * share * risk_scale / scale - 1,
        )
        return np.stack(np.broadcast_arrays(*features), axis=-1)

    def _corrected(self, position: Floats) -> Floats:
        outputs = self._network.forward(position, self._columns)
        return self._base + outputs.reshape(self._scores.shape)

    def _outcome(self, scores: Floats) -> tuple[Floats, Floats, Floats]:
        weights, moving = softmax_within(self._problem.limits, scores)
        return self._problem.costs(weights, self._risk_weights), weights, moving

    def _loss(self, costs: Floats) -> Floats:
        # The first network answers for every λ; later ones are free to attend to the worst.
        counted = costs if self._first else np.minimum(costs, self._costs)
        return counted @ self._importance

    def costs(self, positions: Floats) -> Floats:
        """The loss for each row of weights."""

        def block(rows: Floats) -> Floats:
            outputs = self._network.forward_swarm(rows, self._single)
            scores = self._base + outputs.reshape(len(rows), *self._scores.shape)
            return self._loss(self._outcome(scores)[0])

        levels, assets = self._scores.shape
        width = max(self._network.hidden * assets, self._problem.risk.width)
        # Each block reads the risk's whole matrix, which a few portfolios would not repay.
        return in_blocks(block, positions, levels * width, fewest=assets // (5 * levels))

    def cost_and_gradient(self, position: Floats) -> tuple[float, Floats]:
        """The loss and its gradient, by back-propagation."""
        costs, weights, moving = self._outcome(self._corrected(position))
        slopes = moving * _centred(self._problem.slopes(weights, self._risk_weights), moving)
        slopes *= np.where(self._first | (costs <= self._costs), self._importance, 0)[:, None]
        gradient = self._network.backward(position, self._columns, slopes.reshape(1, -1))
        return float(self._loss(costs)), gradient

    def after(self, position: Floats) -> "Stage":
        """The stage that follows from the network with the weights `position`."""
        scores = self._corrected(position)
        helps = self._outcome(scores)[0] <= self._costs
        scores = np.where(helps[:, None], scores, self._scores)
        return Stage(self._problem, self._network, self._risk_weights, self._importance, scores)


def _centred(values: Floats, shares: Floats) -> Floats:
    total = np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
    return values - (shares / total * values).sum(axis=1, keepdims=True)

"""The finish for problems with rules on holdings: swaps, with an exact solve for each."""

import numpy as np

from calib.pricing import Floats, Ints

from ._conic import budget_price
from ._programs import Optimum, Program
from ._softmax import share_within

# Where the local model only estimates a change, this many of the most promising are solved.
_TRIES = 12
_RIDGE = 1e-10


class LocalSearch:
    """The best holdings found so far for one program. A state is a sorted array of slots."""

    def __init__(self, program: Program, relaxed: Optimum) -> None:
        self._program, self._relaxed = program, relaxed
        self._limits = program.problem.limits
        self._solved: dict[bytes, tuple[float, float]] = {}
        self._visited: set[bytes] = set()
        self._state = self._limits.some_slots
        self.best = self._solve(self._state, relaxed.weights)
        self.improve(relaxed.weights if self._limits.allows(relaxed.weights) else self._rounded())

    @property
    def proven(self) -> bool:
        """Whether the best portfolio reaches the convex bound, so that none can be better."""
        return not self._relaxed.beats(self.best)

    def _rounded(self) -> Floats:
        """The largest positions of the convex optimum, then the assets that it nearly bought."""
        rank = np.argsort(np.argsort(self._relaxed.slopes))
        shares = self._relaxed.weights - self._limits.lower + 1e-9 / (1 + rank)
        return share_within(self._limits, shares)[0]

    def improve(self, weights: Floats) -> bool:
        """Descend from a valid portfolio. Return whether that led to a new best."""
        state = self._limits.slots_of(weights)
        return len(state) > 0 and self._descend(state, weights)

    def shake(self, patience: int, rng: np.random.Generator) -> None:
        """Replace several holdings at random and descend, until `patience` tries in a row fail."""
        failures = 0
        while failures < patience and not self.proven:
            state = self._kicked(rng)
            better = self._limits.can_fill(state) and self._descend(state, self.best.weights)
            failures = 0 if better else failures + 1

    def _kicked(self, rng: np.random.Generator) -> Ints:
        limits, state = self._limits, self._state
        asset, _, _, forced = limits.slots
        optional = state[~forced[state]]
        leaving = min(len(optional), int(rng.integers(2, max(3, min(len(state) // 2, 6)) + 1)))
        kept = np.setdiff1d(state, rng.choice(optional, leaving, replace=False), assume_unique=True)
        size = np.clip(len(state) + rng.integers(-1, 2), max(limits.fewest, len(kept)), limits.most)
        # Newcomers are drawn by rank, so that the draws stay useful among thousands of assets.
        slopes = self._margins(state, self.best)[asset]
        rank = np.argsort(np.argsort(np.where(limits.slots.high < 0, -slopes, slopes)))
        keys = rng.exponential(size=len(asset)) * (rank + len(state)) ** 2
        keys[state] = np.inf
        order = np.concatenate([kept, np.argsort(keys)])
        first_of_asset = np.sort(np.unique(asset[order], return_index=True)[1])
        return np.sort(order[first_of_asset[:size]])

    def _solve(self, state: Ints, near: Floats) -> Optimum:
        asset, low, high, _ = self._limits.slots
        optimum = self._program.solve(asset[state], low[state], high[state], near[asset[state]])
        self._solved[state.tobytes()] = optimum.excess, optimum.cost
        return optimum

    def _descend(self, state: Ints, near: Floats) -> bool:
        if state.tobytes() in self._visited or self.proven:
            return False
        optimum = self._solve(state, near)
        while state.tobytes() not in self._visited:
            self._visited.add(state.tobytes())
            state, optimum = self._better_neighbour(state, optimum)
        if better := optimum.beats(self.best):
            self._state, self.best = state, optimum
        return better

    def _better_neighbour(self, state: Ints, optimum: Optimum) -> tuple[Ints, Optimum]:
        """The first swap, addition or removal that helps, in order of promise; or no change."""
        changes = self._changes(state, optimum)
        bound = self._program.model_is_bound
        promising = np.flatnonzero(changes < (-optimum.noise if bound else np.inf))
        order = promising[np.argsort(changes.flat[promising])][: None if bound else _TRIES]
        held, slots = state.tolist(), changes.shape[1] - 1
        for move in order.tolist():
            out, into = divmod(move, slots + 1)
            others = held[:out] + held[out + 1 :]
            trial = np.array(sorted(others + [into] * (into < slots)), dtype=np.int64)
            if self._solved.get(trial.tobytes(), (-1, 0)) >= (optimum.excess, optimum.cost):
                continue
            if self._limits.can_fill(trial):
                found = self._solve(trial, optimum.weights)
                if found.beats(optimum):
                    return trial, found
        return state, optimum

    def _margins(self, state: Ints, optimum: Optimum) -> Floats:
        """Each asset's slope, net of what the budget is worth."""
        held, low = self._limits.slots.asset[state], self._limits.slots.low[state]
        return optimum.slopes - budget_price(optimum.weights[held], optimum.slopes[held], low)

    def _changes(self, state: Ints, optimum: Optimum) -> Floats:
        """The least change in cost from dropping slot i and adding slot j; last of each, none.

        The other holdings adjust freely, which can only understate the cost. With M the inverse of
        their bordered Hessian, v the holdings that best mimic j, and s the variance they leave,
        moving i from x to 0 and j from 0 to t changes the cost by at least

            −rᵢ x + rⱼ t + ½ sⱼ t² + (t vᵢⱼ − x)² / (2 Mᵢᵢ),      r the margins.
        """
        limits, covariance = self._limits, self._program.problem.risk.covariance
        asset, low, high, forced = limits.slots
        held, count = asset[state], len(state)
        variances = optimum.curvature * covariance.diagonal()
        size = max(variances.max(), np.abs(optimum.slopes).max()) or 1.0
        margins = self._margins(state, optimum) / size
        links = np.ones((count + 1, len(asset)))
        links[:count] = optimum.curvature / size * covariance[held].take(asset, axis=1)
        bordered = np.ones((count + 1, count + 1))
        bordered[:, :count], bordered[count, count] = links[:, state], 0
        bordered[:count, :count] += _RIDGE * np.eye(count)
        inverse = np.linalg.inv(bordered)
        mimic = inverse @ links
        left = np.maximum(variances[asset] / size - np.einsum("hs,hs->s", links, mimic), 0)
        # The last row stands for dropping nothing.
        stiffness = 1 / np.maximum(inverse.diagonal(), 1e-6)[:, None]
        stiffness[count] = 0
        x = np.append(optimum.weights[held], 0)[:, None]
        released = -np.append(margins[held], 0)[:, None] * x
        pull = stiffness * mimic
        t = np.clip((pull * x - margins[asset]) / (left + pull * mimic + 1e-30), low, high)
        changes = np.empty((count + 1, len(asset) + 1))
        changes[:, :-1] = t * (margins[asset] + left * t / 2) + stiffness / 2 * (t * mimic - x) ** 2
        changes[:, -1:] = stiffness / 2 * x**2
        changes += released
        # An asset that is held can only change sides.
        owner = np.full(len(covariance), -1)
        owner[held] = np.arange(count)
        rows = owner[asset]
        changes[:, :-1][(rows >= 0) & (rows != np.arange(count + 1)[:, None])] = np.inf
        changes[:, state] = changes[:count][forced[state]] = changes[count, -1] = np.inf
        if count >= limits.most:
            changes[count] = np.inf
        if count <= limits.fewest:
            changes[:, -1] = np.inf
        return size * changes

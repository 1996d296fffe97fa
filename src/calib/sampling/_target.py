"""A PyMC model's posterior as a function of one flat, unconstrained vector."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor

from calib.pricing import Floats, Kernel, Operator, Solution, SolveError
from calib.runtime import InputError, parallel_map

from ._graphs import graphs_of

_CHUNK = 32
_NUDGE = 1e-6


@dataclass(frozen=True)
class Linearisation:
    """The log-probability and its gradient at `point`, and two measures of its curvature.

    Both leave out the operators' second derivatives, as Gauss-Newton does. `fisher` also leaves
    out the terms between the prices and other variables, such as a noise scale, which vanish on
    average and make the curvature indefinite far from a mode.
    """

    point: Floats
    logp: float
    gradient: Floats
    fisher: Floats
    precision: Floats


class Target:
    """What samplers work on. It takes the values that the model's data have when it is made.

    Attributes
    ----------
    operators
        Those found in the model's graph.
    size, start
        The length of a point, and the model's initial point.
    slices
        Where each free variable lies in a point, by name.
    """

    def __init__(self, model: Any) -> None:
        if not model.free_RVs:
            raise InputError("Every parameter is fixed, so there is nothing to infer.")
        if model.discrete_value_vars:
            names = ", ".join(value.name for value in model.discrete_value_vars)
            raise InputError(f"These samplers take continuous variables only, not {names}.")
        self.model = model
        self.graphs, self.shared = graphs_of(model)
        self._data = [variable.get_value(borrow=True) for variable in self.shared]
        self.operators = [self._operator(*found) for found in self.graphs.operators]
        starts = self.graphs.start(*self._data)
        self._shapes = [np.shape(start) for start in starts]
        self.lengths = np.array([n for shape in self._shapes for n in shape], dtype=np.int64)
        self.start = np.concatenate([np.ravel(start) for start in starts])
        self.size = len(self.start)
        ends = np.cumsum([0, *(np.size(start) for start in starts)])
        self._before = self._bind(*self.graphs.before) if self.operators else _nothing_before
        self._after = self._bind(*self.graphs.after)
        self._no_cotangents = [np.zeros(operator.n_parameters) for operator in self.operators]
        self.slices = {
            rv.name: slice(*ends[i : i + 2].tolist()) for i, rv in enumerate(model.free_RVs)
        }

    def _operator(self, kernel: str, position: int) -> Operator:
        operator, data = getattr(self.shared[position].tag, "operator", None), self._data[position]
        if operator is not None and np.array_equal(operator.data, data):
            return operator
        return Operator(Kernel.named(kernel), data)

    def with_operators(self, operators: Sequence[Operator]) -> "Target":
        """The same posterior, but for these stand-ins: finer grids, say, or surrogates."""
        other = copy.copy(self)
        other.operators, other._data = list(operators), list(self._data)
        for operator, (_, position) in zip(operators, self.graphs.operators, strict=True):
            other._data[position] = operator.data
        return other

    @contextmanager
    def in_model(self) -> Iterator[None]:
        """Put these operators' data in the PyMC model for a while, for samplers that read it."""
        variables = [self.shared[position] for _, position in self.graphs.operators]
        earlier = [variable.get_value(borrow=True) for variable in variables]
        try:
            for variable, operator in zip(variables, self.operators, strict=True):
                variable.set_value(operator.data, borrow=True)
            yield
        finally:
            for variable, value in zip(variables, earlier, strict=True):
                variable.set_value(value, borrow=True)

    def starting_from(self, values: Mapping[str, Any]) -> "Target":
        """The same posterior, with some free variables starting at these unconstrained values."""
        other = copy.copy(self)
        other.start = self.start.copy()
        for name, value in values.items():
            if name in self.slices:
                other.start[self.slices[name]] = np.ravel(value)
        return other

    def _bind(self, function: Callable[..., Any], used: list[int]) -> Callable[..., Any]:
        data, lengths = [self._data[i] for i in used], self.lengths
        return lambda point, *vectors: function(point, lengths, *vectors, *data)

    def compile(self) -> None:
        """Compile everything now, so that the first evaluation is as quick as the rest."""
        self.parameters(self.start)
        self._after(self.start, *(np.zeros(operator.n_outputs) for operator in self.operators))
        for operator in self.operators:
            operator.kernel.compile()

    def parameters(self, point: Floats) -> Sequence[Floats]:
        """Each operator's parameters at a point."""
        return self._before(point, *self._no_cotangents)[1:]

    def logp(self, point: Floats) -> float:
        """The log-probability, which is −inf where a solve fails."""
        try:
            prices = map(Operator.values, self.operators, self.parameters(point))
            return defined(self._after(point, *prices)[0])
        except SolveError:
            return -np.inf

    def logp_and_gradient(self, point: Floats) -> tuple[float, Floats]:
        """The log-probability and its gradient, from one solve and one adjoint."""
        try:
            solutions = list(map(Operator.solve, self.operators, self.parameters(point)))
        except SolveError:
            return -np.inf, np.zeros(self.size)
        logp, gradient, *by_prices = self._after(point, *(s.prices for s in solutions))
        by_parameters = (s.adjoint(by) for s, by in zip(solutions, by_prices, strict=True))
        return defined(logp), gradient + self._before(point, *by_parameters)[0]

    def symbolic_logp(self, point: Any) -> Any:
        """`logp` as a graph, for PyMC's own samplers."""
        return self._symbolic(self.graphs.logp, point)

    def _symbolic(self, logp: Any, point: Any) -> Any:
        return self.graphs.at(logp, point, pytensor.shared(self.lengths), self._data)

    def prices(self, points: Floats, cores: int | None = None) -> list[Floats]:
        """Each operator's prices at rows of points."""
        rows = zip(*map(self.parameters, np.ascontiguousarray(points)), strict=True)
        return [op.batch(thetas, cores) for op, thetas in zip(self.operators, rows, strict=True)]

    def logp_batch(self, points: Floats, cores: int | None = None) -> Floats:
        """The log-probability at rows of points, with the solves batched over `cores`."""

        def evaluate(chunk: Floats) -> list[float]:
            rows = zip(chunk, *self.prices(chunk, cores=1), strict=True)
            return [
                -np.inf if any(p[0] == np.inf for p in row[1:]) else defined(self._after(*row)[0])
                for row in rows
            ]

        points = np.ascontiguousarray(points)
        chunks = [points[i : i + _CHUNK] for i in range(0, len(points), _CHUNK)]
        return np.concatenate(parallel_map(evaluate, chunks, cores))

    def price_slopes(
        self, point: Floats, scales: Floats, cores: int | None = None
    ) -> tuple[list[Solution], list[Floats]]:
        """Each operator's solution, and its prices' slopes: one row for each coordinate."""
        solutions, steps = (
            list(map(Operator.solve, self.operators, self.parameters(point))),
            _NUDGE * scales,
        )
        moved = zip(*map(self.parameters, point + np.diag(steps)), strict=True)
        jacobians = []
        for solution, rows in zip(solutions, moved, strict=True):
            directions = (np.array(rows) - solution.parameters) / steps[:, None]
            jacobians.append(np.zeros((self.size, len(solution.prices))))
            acting = directions.any(axis=1)
            jacobians[-1][acting] = solution.tangent(directions[acting], cores)
        return solutions, jacobians

    def linearise(self, point: Floats, scales: Floats, cores: int | None = None) -> Linearisation:
        """Curvature from the operators' exact Jacobians and differences of the model's gradient.

        `scales` are typical sizes of each coordinate's variation.
        """
        solutions, jacobians = self.price_slopes(point, scales, cores)
        prices, steps = [solution.prices for solution in solutions], _NUDGE * scales
        nearby = point + np.diag(steps)
        logp, by_point, *by_prices = self._after(point, *prices)
        own = np.array([self._after(near, *prices)[1] for near in nearby]) - by_point
        shifted = [
            self._after(point, *(p + step * j[i] for p, j in zip(prices, jacobians, strict=True)))
            for i, step in enumerate(steps)
        ]
        cross = (np.array([row[1] for row in shifted]) - by_point) / steps[:, None]
        for k, jacobian in enumerate(jacobians):
            own += (np.array([row[2 + k] for row in shifted]) - by_prices[k]) @ jacobian.T
        adjoints = (s.adjoint(by) for s, by in zip(solutions, by_prices, strict=True))
        gradient = by_point + self._before(point, *adjoints)[0]
        own /= steps[:, None]
        fisher = -0.5 * (own + own.T)
        return Linearisation(point, defined(logp), gradient, fisher, fisher - cross - cross.T)

    def _seeded(self, rng: np.random.Generator) -> list[Any]:
        children = iter(rng.spawn(sum(self.graphs.is_random)))
        pairs = zip(self._data, self.graphs.is_random, strict=True)
        return [next(children) if is_random else value for value, is_random in pairs]

    def prior_draws(self, count: int, rng: np.random.Generator) -> Floats:
        """Points drawn from the prior. Raises NotImplementedError if it is improper."""
        try:
            if self.graphs.prior_draws is not None:
                rows = self.graphs.prior_draws(count, *self._seeded(rng))
                return np.column_stack([part.reshape(count, -1) for part in rows])
            draws = (self.graphs.prior_draw(*self._seeded(rng)) for _ in range(count))
            return np.array([np.concatenate([np.ravel(part) for part in draw]) for draw in draws])
        except ValueError as error:
            raise InputError(
                f"A prior's settings are not valid: {str(error).splitlines()[0]}."
            ) from None

    def prior_design(self, count: int, rng: np.random.Generator) -> Floats:
        """Points that fill the prior evenly, by a Sobol sequence; or plain draws if it is joint."""
        if self.graphs.quantiles is None:
            return self.prior_draws(count, rng)
        rows = self.graphs.quantiles(*self._split(sobol(count, self.size, rng)), *self._data)
        return np.column_stack([part.reshape(count, -1) for part in rows])

    def _split(self, points: Floats) -> list[Floats]:
        parts = zip(self.slices.values(), self._shapes, strict=True)
        return [points[:, where].reshape(len(points), *shape) for where, shape in parts]

    def by_value(self, points: Floats) -> dict[str, Floats]:
        """Rows of points, split by the names of PyMC's unconstrained variables."""
        return {
            v.name: part for v, part in zip(self.model.value_vars, self._split(points), strict=True)
        }

    def variables(self, points: Floats, cores: int | None = None) -> dict[str, Floats]:
        """The model's free variables and deterministics at rows of points."""
        prices = self.prices(points, cores) if self.graphs.named_need_prices else []
        rows = self.graphs.named(*self._split(points), *prices, *self._data)
        return {name: np.array(row) for name, row in zip(self.graphs.names, rows, strict=True)}

    def observations(
        self, points: Floats, prices: Sequence[Floats], rng: np.random.Generator
    ) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """Each observed variable's pointwise log-likelihood, and a predictive draw, per point."""
        names = [rv.name for rv in self.model.observed_RVs]
        rows = self.graphs.observations(*self._split(points), *prices, *self._seeded(rng))
        return dict(zip(names, rows, strict=False)), dict(
            zip(names, rows[len(names) :], strict=True)
        )


def _nothing_before(point: Floats) -> tuple[Floats]:
    return (np.zeros_like(point),)


def sobol(count: int, size: int, rng: np.random.Generator) -> Floats:
    """The first `count` points of a scrambled Sobol sequence, strictly inside the unit cube."""
    from scipy.stats import qmc

    points = qmc.Sobol(size, rng=rng).random_base2(int(np.ceil(np.log2(count))))
    return points[:count].clip(1e-9, 1 - 1e-9)


def defined(logp: Any) -> float:
    value = float(logp)
    return value if value < np.inf else -np.inf

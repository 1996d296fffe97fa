"""A PyMC model's graph, cut at its operators and compiled once for all models of its structure.

The model is the only definition of the posterior. Cutting it lets the solves run in batches,
without the GIL and with their exact Jacobians, while PyTensor computes everything around them:

    point --before--> operator parameters --operator--> prices --after--> log-probability

Every number in the model that is not a constant, such as quotes and grids, becomes an argument.
"""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pytensor.compile import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import ancestors, graph_inputs, graph_replace, rewrite_graph, vectorize_graph
from pytensor.graph.basic import equal_computations
from pytensor.tensor.random.type import RandomType

from calib.bayes import Solve

type Tensor = Any

# Graphs that run once on whole arrays go through NumPy: compiling would cost more than it saves.
_NUMPY = Mode(linker="py", optimizer="fast_compile")
_KEPT: deque["Graphs"] = deque(maxlen=16)


def graphs_of(model: Any) -> tuple["Graphs", list[SharedVariable]]:
    """The model's graphs, from an earlier model if one has the same structure, and its data."""
    fresh = Graphs(model)
    for kept in _KEPT:
        if kept.matches(fresh):
            return kept, fresh.shared
    _KEPT.append(fresh)
    return fresh, fresh.shared


class Graphs:
    """Functions of a model. Each takes its own arguments, then the values of `shared`."""

    def __init__(self, model: Any) -> None:
        self.free, self.observed = list(model.free_RVs), list(model.observed_RVs)
        self.values = list(model.value_vars)
        self.transforms = [model.rvs_to_transforms[rv] for rv in self.free]
        named = self.free + list(model.deterministics)
        self.names = [variable.name for variable in named]
        # One pass, so that all of these share the same operator nodes.
        terms = model.logp(vars=self.free + self.observed, sum=False)
        rest = model.replace_rvs_by_values(named + list(model.potentials))
        noisy = [_with_values(model, rv) for rv in self.observed]
        self._pointwise, self._named = terms[len(self.free) :], rest[: len(named)]
        self._logp = pt.sum([term.sum() for term in terms + rest[len(named) :]])
        self._noisy = noisy
        self._start = make_initial_point_expression(
            free_rvs=self.free,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=model.rvs_to_initial_values,
            return_transformed=True,
        )
        self._drawn = [
            transform.forward(rv, *rv.owner.inputs) if transform else rv
            for rv, transform in zip(self.free, self.transforms, strict=True)
        ]
        self._all = [self._logp, *self._named, *noisy, *self._start, *self._drawn]
        self.shared = [v for v in graph_inputs(self._all) if isinstance(v, SharedVariable)]
        self.is_random = [isinstance(variable.type, RandomType) for variable in self.shared]

    def matches(self, other: "Graphs") -> bool:
        sizes = [(g.names, len(g._all), len(g.shared)) for g in (self, other)]
        return sizes[0] == sizes[1] and equal_computations(
            self._all, other._all, self.values + self.shared, other.values + other.shared
        )

    @cached_property
    def _cuts(self) -> list[list[Any]]:
        """For each call of an operator that the density uses, every copy of its prices.

        PyMC copies and rewrites graphs, but each call has a data variable of its own. An operator
        that is fed by another stays in the graph.
        """
        groups: dict[Any, list[Any]] = {}
        for graphs, in_density in ([self._logp], True), ([*self._named, *self._noisy], False):
            for prices in filter(_is_solve, ancestors(graphs)):
                inputs = prices.owner.inputs
                if prices.index or any(map(_is_solve, ancestors(inputs))):
                    continue
                call = getattr(inputs[1], "container", None)
                if call in groups or (in_density and call is not None):
                    groups.setdefault(call, []).append(prices)
        return list(groups.values())

    @property
    def operators(self) -> list[tuple[str, int]]:
        """Each operator's kernel, and where its data is in `shared`."""
        nodes = [group[0].owner for group in self._cuts]
        return [(node.op.kernel, self.shared.index(node.inputs[1])) for node in nodes]

    def _cut(self, outputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        prices = [pt.dvector() for _ in self._cuts]
        swaps = {old: new for olds, new in zip(self._cuts, prices, strict=True) for old in olds}
        return prices, graph_replace(list(outputs), swaps, strict=False)

    def _from_point(self, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
        """`outputs` in terms of one flat point and a list of all the variables' axis lengths."""
        point, lengths = pt.dvector(), pt.lvector()
        swaps, start, axis = {}, 0, 0
        for value in self.values:
            shape = [lengths[axis + i] for i in range(value.ndim)]
            size = pt.prod(shape) if value.ndim > 1 else shape[0] if shape else 1
            part = point[start : start + size] if shape else point[start]
            part = part.reshape(shape) if value.ndim > 1 else part
            swaps[value] = pt.specify_shape(part, value.type.shape) if shape else part
            start, axis = start + size, axis + value.ndim
        return point, lengths, graph_replace(list(outputs), swaps, strict=False)

    def _compile(self, inputs: list[Tensor], outputs: list[Tensor], native: bool) -> Any:
        arguments = [variable.type() for variable in self.shared]
        outputs = graph_replace(
            outputs, dict(zip(self.shared, arguments, strict=True)), strict=False
        )
        if not native:
            return pytensor.function(inputs + arguments, outputs, _NUMPY, on_unused_input="ignore")
        # Each argument costs time in every call, so only those in use are passed on.
        needed = set(graph_inputs(outputs))
        used = [i for i, argument in enumerate(arguments) if argument in needed]
        mode = pytensor.compile.get_mode("NUMBA").including("local_check_parameter_to_ninf_switch")
        inputs = inputs + [arguments[i] for i in used]
        return pytensor.function(inputs, outputs, mode, on_unused_input="ignore").vm.jit_fn, used

    @cached_property
    def before(self) -> tuple[Callable[..., Any], list[int]]:
        """``(point, lengths, *cotangents) -> (the point's cotangent, *operator parameters)``."""
        point, lengths, thetas = self._from_point([g[0].owner.inputs[0] for g in self._cuts])
        cotangents = [pt.dvector() for _ in thetas]
        paired = pt.sum([(theta * c).sum() for theta, c in zip(thetas, cotangents, strict=True)])
        pulled = pt.grad(paired, point, disconnected_inputs="ignore")
        return self._compile([point, lengths, *cotangents], [pulled, *thetas], native=True)

    @cached_property
    def after(self) -> tuple[Callable[..., Any], list[int]]:
        """``(point, lengths, *prices) -> (logp, gradient in the point, *gradients in prices)``."""
        prices, outputs = self._cut([self._logp])
        point, lengths, (logp,) = self._from_point(outputs)
        logp = rewrite_graph(logp, include=("canonicalize", "stabilize"))
        slopes = pt.grad(logp, [point, *prices], disconnected_inputs="ignore")
        return self._compile([point, lengths, *prices], [logp, *slopes], native=True)

    def whole(self, point: Tensor, lengths: Tensor, shared: list[SharedVariable]) -> Tensor:
        """The uncut log-probability at a symbolic flat `point`, reading the data in `shared`."""
        own_point, own_lengths, (logp,) = self._from_point([self._logp])
        swaps = {own_point: point, own_lengths: lengths} | dict(
            zip(self.shared, shared, strict=True)
        )
        return graph_replace(logp, {a: b for a, b in swaps.items() if a is not b}, strict=False)

    def _batched(self, outputs: Sequence[Tensor], cut: bool) -> Any:
        prices, outputs = self._cut(outputs) if cut else ([], list(outputs))
        rows = [
            pt.tensor(dtype="float64", shape=(None, *v.type.shape)) for v in self.values + prices
        ]
        batched = vectorize_graph(outputs, dict(zip(self.values + prices, rows, strict=True)))
        # An output that depends on no row has no batch axis yet.
        shapes = [pt.shape(b)[b.ndim - o.ndim :] for b, o in zip(batched, outputs, strict=True)]
        full = [
            pt.broadcast_to(b, (rows[0].shape[0], *(shape[i] for i in range(o.ndim))))
            for b, o, shape in zip(batched, outputs, shapes, strict=True)
        ]
        return self._compile(rows, full, native=False)

    @cached_property
    def named_need_prices(self) -> bool:
        return any(map(_is_solve, ancestors(self._named)))

    @cached_property
    def named(self) -> Callable[..., Any]:
        """``(*rows of each value[, *rows of prices]) -> rows of each variable in `names```."""
        return self._batched(self._named, self.named_need_prices)

    @cached_property
    def observations(self) -> Callable[..., Any]:
        """``(*rows of each value, *rows of prices) -> (*pointwise logp, *predictive draws)``."""
        return self._batched([*self._pointwise, *self._noisy], cut=True)

    @cached_property
    def start(self) -> Callable[..., Any]:
        """``() -> each value at the model's initial point``."""
        return self._compile([], self._start, native=False)

    @cached_property
    def prior_draw(self) -> Callable[..., Any]:
        """``() -> each value at a draw from the prior``."""
        return self._compile([], self._drawn, native=False)


def _is_solve(variable: Tensor) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, Solve)


def _with_values(model: Any, observed: Tensor) -> Tensor:
    """The observed random variable, with the free ones that it depends on set to their values."""
    node = observed.owner
    parents = [v for v in node.inputs if isinstance(v, pt.TensorVariable)]
    swaps = dict(zip(parents, model.replace_rvs_by_values(parents), strict=True))
    clone = node.clone_with_new_inputs([swaps.get(v, v) for v in node.inputs], strict=False)
    return clone.outputs[observed.index]

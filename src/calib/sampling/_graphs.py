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
from pymc import icdf
from pymc.initial_point import make_initial_point_expression
from pytensor.compile import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import ancestors, graph_inputs, graph_replace, rewrite_graph, vectorize_graph
from pytensor.tensor.random.basic import NormalRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from calib.bayes import Solve

from ._jit import jitted
from ._structure import Structure

type Tensor = Any

# Graphs that run once on whole arrays go through NumPy: compiling would cost more than it saves.
_NUMPY = Mode(linker="py", optimizer="fast_compile")
_KEPT: deque[tuple[Structure, "Graphs"]] = deque(maxlen=16)


def graphs_of(model: Any) -> tuple["Graphs", list[SharedVariable]]:
    """The model's graphs, from an earlier model if one has the same structure, and its data."""
    structure = Structure(model)
    for known, graphs in list(_KEPT):
        if known.matches(structure):
            return graphs, known.counterparts(graphs.shared, structure)
    graphs = Graphs(model)
    _KEPT.append((structure, graphs))
    return graphs, graphs.shared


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
        inputs = [_with_values(model, rv.owner.inputs) for rv in self.observed]
        noisy = list(map(_redrawn, self.observed, inputs))
        self._parameters = [own[2:] for own in inputs]
        self._pointwise, self._named = terms[len(self.free) :], rest[: len(named)]
        self.logp = pt.sum([term.sum() for term in terms + rest[len(named) :]])
        self._noisy, self._prior_terms = noisy, terms[: len(self.free)] + rest[len(named) :]
        self._start = make_initial_point_expression(
            free_rvs=self.free,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=model.rvs_to_initial_values,
            return_transformed=True,
        )
        self._drawn = self._unconstrained(self.free)
        outputs = [self.logp, *self._named, *noisy, *self._start, *self._drawn]
        self.shared = [v for v in graph_inputs(outputs) if isinstance(v, SharedVariable)]
        self.is_random = [isinstance(variable.type, RandomType) for variable in self.shared]

    @cached_property
    def _cuts(self) -> list[list[Any]]:
        """For each call of an operator that the density uses, every copy of its prices.

        PyMC copies and rewrites graphs, but each call has a data variable of its own. An operator
        that is fed by another stays in the graph.
        """
        groups: dict[Any, list[Any]] = {}
        for graphs, in_density in ([self.logp], True), ([*self._named, *self._noisy], False):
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
        return jitted(inputs + [arguments[i] for i in used], outputs), used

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
        prices, outputs = self._cut([self.logp])
        point, lengths, (logp,) = self._from_point(outputs)
        logp = rewrite_graph(logp, include=("canonicalize", "stabilize"), clone=True)
        slopes = pt.grad(logp, [point, *prices], disconnected_inputs="ignore")
        return self._compile([point, lengths, *prices], [logp, *slopes], native=True)

    def at(self, logp: Tensor, point: Tensor, lengths: Tensor, data: Sequence[Any]) -> Tensor:
        """A graph of this model at a symbolic flat `point`, with `data` in place of `shared`."""
        own_point, own_lengths, (logp,) = self._from_point([logp])
        swaps = {own_point: point, own_lengths: lengths}
        for variable, value in zip(self.shared, data, strict=True):
            swaps[variable] = pytensor.shared(value, borrow=True, **_shape_of(variable))
        return graph_replace(logp, swaps, strict=False)

    @cached_property
    def _gaussian(self) -> tuple[Tensor, Tensor] | None:
        """The parameters and the deviations, if one operator is used only as a Normal's mean."""
        if len(self._cuts) != 1 or len(self._noisy) != 1:
            return None
        node = self._noisy[0].owner
        if not isinstance(node.op, NormalRV):
            return None
        mean, deviation = self._parameters[0]
        alone = not any(map(_is_solve, ancestors([deviation, *self._prior_terms])))
        return (mean.owner.inputs[0], deviation) if mean in self._cuts[0] and alone else None

    @cached_property
    def deviations(self) -> Callable[..., Any] | None:
        """``(*rows of each value) -> [rows of the noise's deviations]``, if `reduced` applies."""
        return self._gaussian and self._batched(self._gaussian[1:], cut=False)

    def reduced_logp(self, kernel: str, head: Tensor, constants: Tensor) -> Tensor:
        """The log-probability when the operator `head` gives the misfit in a short basis.

        The noise is taken to be its first deviation times fixed ratios. `constants` are the number
        of observations, the misfit outside that basis, and the log of the normaliser.
        """
        assert self._gaussian is not None
        theta, deviation = self._gaussian[0], self._gaussian[1].ravel()[0]
        squares = (Solve(kernel)(theta, head)[0] ** 2).sum() + constants[1]
        logp = constants[2] - constants[0] * pt.log(deviation) - 0.5 * squares / deviation**2
        return pt.add(logp, *(term.sum() for term in self._prior_terms))

    @cached_property
    def reduced(self) -> tuple[Callable[..., Any], list[int]]:
        """``(point, lengths, head, constants) -> (logp, gradient)``, with the solve inside."""
        head, constants = pt.lvector(), pt.dvector()
        point, lengths, (logp,) = self._from_point(
            [self.reduced_logp(self.operators[0][0], head, constants)]
        )
        logp = rewrite_graph(logp, include=("canonicalize", "stabilize"), clone=True)
        inputs = [point, lengths, head, constants]
        return self._compile(inputs, [logp, pt.grad(logp, point)], native=True)

    @property
    def _independent(self) -> bool:
        return not any(set(self.free) & set(ancestors(rv.owner.inputs)) for rv in self.free)

    @cached_property
    def quantiles(self) -> Callable[..., Any] | None:
        """``(*rows of probabilities) -> rows of each value``, if the priors allow it."""
        if not self._independent:
            return None
        try:
            values = [icdf(rv, share) for rv, share in zip(self.free, self.values, strict=True)]
        except (NotImplementedError, TypeError, ValueError):
            return None
        return self._batched(self._unconstrained(values), cut=False)

    def _unconstrained(self, values: Sequence[Tensor]) -> list[Tensor]:
        return [
            transform.forward(value, *rv.owner.inputs) if transform else value
            for rv, value, transform in zip(self.free, values, self.transforms, strict=True)
        ]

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

    @cached_property
    def prior_draws(self) -> Callable[..., Any] | None:
        """``(count) -> rows of each value``, if the priors are plain enough to draw together."""
        if not (self._independent and all(_is_elementwise(rv.owner.op) for rv in self.free)):
            return None
        count, drawn = pt.lscalar(), []
        for rv in self.free:
            rng, _, *parameters = rv.owner.inputs
            drawn.append(rv.owner.op.make_node(rng, (count, *rv.shape), *parameters).outputs[1])
        return self._compile([count], self._unconstrained(drawn), native=False)


def _shape_of(variable: SharedVariable) -> dict[str, Any]:
    return {"shape": variable.type.shape} if hasattr(variable.type, "shape") else {}


def _is_elementwise(op: Any) -> bool:
    return isinstance(op, RandomVariable) and not any([*op.ndims_params, op.ndim_supp])


def _is_solve(variable: Tensor) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, Solve)


def _with_values(model: Any, inputs: list[Any]) -> list[Any]:
    """`inputs`, with the free random variables that they depend on set to their values."""
    parents = [v for v in inputs if isinstance(v, pt.TensorVariable)]
    swaps = dict(zip(parents, model.replace_rvs_by_values(parents), strict=True))
    return [swaps.get(v, v) for v in inputs]


def _redrawn(observed: Tensor, inputs: list[Any]) -> Tensor:
    """The observed random variable with other `inputs`, in a form that can be batched."""
    node = observed.owner
    if _is_elementwise(node.op):
        # PyTensor extends a size to a batch only if the first parameter is batched, so the size
        # goes into the parameters.
        rng, size, *parameters = inputs
        if isinstance(size, pt.TensorVariable):
            parameters = [pt.broadcast_to(parameter, tuple(size)) for parameter in parameters]
        return node.op.make_node(rng, None, *parameters).outputs[observed.index]
    return node.clone_with_new_inputs(inputs, strict=False).outputs[observed.index]

"""What a PyMC model declares, in a form that is quick to compare with another's.

Deriving a model's density takes many times longer than declaring it. Two models whose declared
graphs are equal but for their data have the same density, so the second needs no derivation.
"""

from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Variable, graph_inputs
from pytensor.graph.basic import equal_computations


class Structure:
    """A model's variables, observations, potentials, transforms and initial values.

    Attributes
    ----------
    data
        The shared variables among their inputs, in an order that equal structures have in common.
    """

    def __init__(self, model: Any) -> None:
        groups = model.free_RVs, model.observed_RVs, model.deterministics, model.potentials
        self._values = list(model.value_vars)
        self._graphs = [variable for group in groups for variable in group]
        self._graphs += [model.rvs_to_values[rv] for rv in model.observed_RVs]
        self._facts: list[Any] = [[variable.name for variable in group] for group in groups]
        for rv, value in zip(model.free_RVs, self._values, strict=True):
            transform, start = model.rvs_to_transforms[rv], model.rvs_to_initial_values[rv]
            self._graphs.append(transform.backward(value, *rv.owner.inputs) if transform else value)
            if isinstance(start, Variable):
                self._graphs.append(start)
                start = "symbolic"
            self._facts.append((type(transform), np.asarray(start).tolist()))
        self.data = [v for v in graph_inputs(self._graphs) if isinstance(v, SharedVariable)]

    def matches(self, other: "Structure") -> bool:
        """Whether the two differ in their data alone."""
        if self._facts != other._facts or len(self.data) != len(other.data):
            return False
        return equal_computations(
            self._graphs, other._graphs, self._values + self.data, other._values + other.data
        )

    def counterparts(self, variables: list[Any], other: "Structure") -> list[Any]:
        """The data of a matching structure that stand for these, which may be copies of ours."""
        theirs = {id(own.container): new for own, new in zip(self.data, other.data, strict=True)}
        return [theirs.get(id(variable.container), variable) for variable in variables]

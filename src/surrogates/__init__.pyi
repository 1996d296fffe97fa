from ._paper import PaperNetwork as PaperNetwork
from ._recipe import Recipe as Recipe
from ._reduced_basis import ReducedBasis as ReducedBasis
from ._surrogate import Surrogate as Surrogate
from ._surrogate import load as load

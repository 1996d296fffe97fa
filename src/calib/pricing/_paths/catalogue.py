"""The time step of each process that comes with a characteristic function."""

from calib.runtime import InputError

from .._fourier.bates import BATES
from .._fourier.black_scholes import BLACK_SCHOLES
from .._fourier.heston import HESTON
from .._fourier.merton import MERTON
from .._fourier.process import Process
from .._fourier.variance_gamma import VARIANCE_GAMMA
from .._surface import HasSurface
from .diffusion import SurfaceDynamics
from .dynamics import Dynamics
from .heston import HestonDynamics
from .jumps import ConstantDynamics, JumpDynamics
from .variance_gamma import VarianceGammaDynamics

_KNOWN = (
    (BLACK_SCHOLES, ConstantDynamics(BLACK_SCHOLES)),
    (MERTON, JumpDynamics(ConstantDynamics(BLACK_SCHOLES), MERTON)),
    (HESTON, HestonDynamics()),
    (BATES, JumpDynamics(HestonDynamics(), BATES)),
    (VARIANCE_GAMMA, VarianceGammaDynamics()),
)


class NoDynamicsError(InputError):
    """The model says where the price may end, but not how it gets there."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"The {name} model has no time step, so it has no paths, checks or lookback prices. "
            "A characteristic function does not say how the price moves between dates: give the "
            "model a `dynamics` method that returns a calib.pricing.Dynamics."
        )


def as_dynamics(model: Dynamics | Process | HasSurface) -> Dynamics:
    """The time step of a built-in process or of a volatility surface."""
    if isinstance(model, Dynamics):
        return model
    if not isinstance(model, Process):
        return SurfaceDynamics(model.surface)
    for process, dynamics in _KNOWN:
        if process is model:
            return dynamics
    raise NoDynamicsError(model.name)

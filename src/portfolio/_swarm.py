"""Particle swarm search on pyswarms' backend, without its effects on the rest of the process."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike

from calib.pricing import Floats
from calib.runtime import InputError, require, require_count

from ._trainers import Loss, Search, Seed, first_positions

_PROCESS_STATE = threading.RLock()


@contextmanager
def _pyswarms(rng: np.random.Generator) -> Iterator[ModuleType]:
    """Lend pyswarms' backend the two globals that it insists on, and give them back.

    It draws from NumPy's global generator. On import and in every constructor, it configures
    logging from the file $LOG_CFG; without one that changes nothing, it replaces the root logger's
    handlers and opens report.log in the working folder.
    """
    with _PROCESS_STATE:
        setting = os.environ.get("LOG_CFG")
        state = np.random.get_state(legacy=False)  # noqa: NPY002
        try:
            os.environ["LOG_CFG"] = str(Path(__file__).with_name("quiet_logging.yaml"))
            np.random.seed(rng.integers(2**32))  # noqa: NPY002
            from pyswarms import backend

            yield backend
        finally:
            np.random.set_state(state)  # noqa: NPY002
            del os.environ["LOG_CFG"]
            if setting is not None:
                os.environ["LOG_CFG"] = setting


@dataclass(frozen=True)
class Swarm:
    """A global-best particle swarm:  v ← w v + c₁ r₁ (own best − x) + c₂ r₂ (swarm's best − x).

    The inertia and the pulls default to those of Huang, Ying, Yu, Xiao and Luo. They are unstable
    without the clamp.

    Parameters
    ----------
    steps
        How often all the particles are evaluated.
    inertia
        w, or its first and last values.
    cognitive, social
        c₁ and c₂.
    clamp
        The highest speed, as a share of the distance between the bounds.
    """

    particles: int = 60
    steps: int = 200
    inertia: float | tuple[float, float] = (0.9, 0.1)
    cognitive: float = 2.0
    social: float = 2.0
    clamp: float = 0.1

    def __post_init__(self) -> None:
        require_count("particles", self.particles, least=2)
        require_count("steps", self.steps)
        pulls = np.hstack([self.inertia, self.cognitive, self.social])
        message = "The inertia and the two pulls must be finite and not negative, not {}."
        require(np.isfinite(pulls) & (pulls >= 0), message, pulls)
        require(0 < self.clamp <= 1, "The clamp must lie in (0, 1], not {}.", self.clamp)

    def minimize(
        self,
        costs: Callable[[Floats], ArrayLike],
        lower: ArrayLike,
        upper: ArrayLike,
        seed: Seed = None,
        start: Floats | None = None,
    ) -> Search:
        """Search the box from `lower` to `upper`.

        `costs` maps positions (particles, dimensions) to one cost each; NaN marks a point to
        avoid. The particles begin at `start`, or anywhere in the box.
        """
        low, high = np.broadcast_arrays(*(np.atleast_1d(b).astype(float) for b in (lower, upper)))
        message = "The bounds must be finite and in order, not {} and {}."
        require(np.isfinite(high - low) & (low <= high), message, low, high)
        rng = np.random.default_rng(seed)
        if start is None:
            start = rng.uniform(low, high, (self.particles, len(low)))
        fastest = self.clamp * (high - low)
        first, last = np.broadcast_to(self.inertia, 2)
        history = []
        with _pyswarms(rng) as backend:
            swarm = backend.Swarm(
                position=np.clip(start, low, high),
                velocity=np.zeros(start.shape),
                options={"c1": self.cognitive, "c2": self.social},
                pbest_cost=np.full(len(start), np.inf),
            )
            walls = backend.BoundaryHandler("intermediate")
            walls.memory = swarm.best_pos = swarm.position
            brake = backend.VelocityHandler("unmodified")
            star = backend.topology.Star()
            for swarm.options["w"] in np.linspace(first, last, self.steps):
                swarm.current_cost = _checked(costs(swarm.position), len(start))
                swarm.pbest_pos, swarm.pbest_cost = backend.compute_pbest(swarm)
                swarm.best_pos, swarm.best_cost = star.compute_gbest(swarm)
                history.append(swarm.best_cost)
                if swarm.best_cost == np.inf:
                    swarm.position = swarm.pbest_pos = rng.uniform(low, high, start.shape)
                    continue
                swarm.velocity = star.compute_velocity(swarm, (-fastest, fastest), brake)
                swarm.position = star.compute_position(swarm, (low, high), walls)
        if swarm.best_cost == np.inf:
            raise InputError(
                f"The cost was NaN or infinite at all {self.steps * len(start):,} points tried. "
                "Check the cost function and the bounds."
            )
        return Search.of(swarm.best_pos, history, len(start))

    def train(self, loss: Loss, rng: np.random.Generator) -> Search:
        """Search a network's weights. One particle starts at zero, where it outputs nothing."""
        start = first_positions(loss, self.particles, rng)
        start[0] = 0
        reach = np.full(loss.size, loss.reach)
        return self.minimize(loss.costs, -reach, reach, rng, start)


def _checked(costs: ArrayLike, count: int) -> Floats:
    values = np.asarray(costs, dtype=float)
    if values.shape != (count,):
        raise InputError(
            f"The cost must have one value a particle, ({count},), not {values.shape}."
        )
    return np.where(np.isfinite(values), values, np.inf)

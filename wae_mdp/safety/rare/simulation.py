"""What every stage of a search plays with, and the budget that they share."""

import dataclasses
import enum
from collections.abc import Callable

import numpy as np

from policies.spaces.policy import Context, Policy
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.rollout import Episodes
from reinforcement_learning.simulation.seeds import Purpose, episode_seeds
from verification.statistical.traces import Traces
from wae_mdp.inputs.traces import make_traces
from wae_mdp.safety.failure import Failure
from wae_mdp.safety.rare import paths
from wae_mdp.safety.rare.paths import SEEDS, Path

MAX_COLUMNS = 32  # of an observation; more are projected at random onto so many
RARE_SEEDS = 2**25  # in the range of `Purpose.RARE`


class Method(enum.Enum):
    CLONING = "cloning"  # a particle that is split off gets a copy of the simulator
    REPLAY = "replay"  # it plays its prefix again
    SCREENING = "screening"  # none is split off: roulette alone chooses among the seeds


class Unfaithful(Exception):
    """The simulator did not do what a method takes for granted."""


@dataclasses.dataclass
class Budget:
    """In steps of the environment, of which a reset is one."""

    limit: int
    on_steps: Callable[[int], object] = lambda _: None
    spent: int = 0

    @property
    def left(self) -> int:
        return self.limit - self.spent

    def spend(self, steps: int) -> None:
        self.spent += steps
        self.on_steps(steps)


class Simulation:
    """`encode` gives the states [B] of the run's encoder, if it has one."""

    def __init__(
        self,
        pool: EnvPool,
        teacher: Policy,
        failure: Failure,
        budget: Budget,
        seed: int,
        encode: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self.pool, self.teacher, self.failure, self.budget = pool, teacher, failure, budget
        self.encode = encode or (lambda values: np.zeros(len(values), np.int64))
        self.rng = np.random.default_rng([seed, Purpose.RARE])
        self.label_names = tuple(n for n in pool.labels.names if n in failure.prop.labels)
        self.longest = pool.horizon + 1  # the steps that an episode may take, with its reset
        self._seed, self._drawn, self._projection = seed, 0, None
        if (size := pool.observations.size) > MAX_COLUMNS:
            self._projection = self.rng.standard_normal((size, MAX_COLUMNS), np.float32)

    @property
    def room(self) -> int:
        """For so many episodes at their longest."""
        return self.budget.left // self.longest

    def roots(self, count: int) -> list[Path]:
        """With new seeds. Past the end of their range they are those of another run."""
        lap, first = divmod(self._drawn, RARE_SEEDS)
        self._drawn += count
        seeds = episode_seeds(self._seed + lap * SEEDS, Purpose.RARE, count, first)
        return [Path(seed) for seed in seeds.tolist()]

    def points(self, values: np.ndarray) -> np.ndarray:
        """[B, D] observations -> float32 [B, at most MAX_COLUMNS]."""
        points = np.asarray(values, np.float32)
        return points if self._projection is None else points @ self._projection

    def play(self, path: Path, policy: Policy | None = None) -> Episodes:
        """Alone and from its reset, as `wae_mdp.replay` does. By default the teacher plays."""
        episode = paths.play(self.pool, policy or self.teacher, path)
        self.budget.spend(1 + int(episode.lengths[0]))
        return episode

    def taking(self, actions: np.ndarray) -> Policy:
        """These actions and then the teacher's. A network rounds otherwise in another batch."""

        def act(observations: np.ndarray, context: Context) -> np.ndarray:
            own = self.teacher(observations, context)
            return actions[context.step] if context.step[0] < len(actions) else own

        return act

    def traces(self, episodes: Episodes) -> Traces:
        return make_traces(episodes, self.pool.labels.names)

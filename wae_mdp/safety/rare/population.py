"""Weighted particles in the slots of a pool, under splitting and Russian roulette.

A particle is an episode in progress. At each observation it goes on as a random number of
particles, whose expected weight in all is its own. So the weight that fails is unbiased, whatever
sets those numbers from the past.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from tf_agents.environments import wrappers
from tf_agents.trajectories.time_step import StepType, TimeStep

from policies.spaces.policy import Context
from reinforcement_learning import rollout
from reinforcement_learning.pool import IDLE
from reinforcement_learning.simulation.seeds import draws
from wae_mdp.safety.rare.paths import SEEDS, Path
from wae_mdp.safety.rare.simulation import Method, Simulation, Unfaithful
from wae_support.errors import RunError

MAX_WAITING = 2048  # particles without a slot; none is split while there are more
BATCHES = 8  # steps of the pool between two looks at whether all is played


class Particle(NamedTuple):
    """As it begins: a root at its reset, any other at the step of its last reseeding."""

    path: Path
    repeat: int = 0  # the estimate that it adds to
    share: float = 1.0  # of its root in that estimate
    weight: float = 1.0
    memory: int = 0  # of `Failure`, before it reads the labels there
    actions: np.ndarray = np.zeros(0)  # those that led there
    start: Any = None  # the pool's copy, or else the observation that the prefix must lead to
    end: Any = None  # its last observation, once it has ended


class Observed(NamedTuple):
    """B particles, none of them within its prefix."""

    slot: np.ndarray
    repeat: np.ndarray
    values: np.ndarray  # [B, D]
    labels: np.ndarray  # [B, L]
    terminated: np.ndarray
    truncated: np.ndarray
    step: np.ndarray
    memory: np.ndarray  # before these labels
    weight: np.ndarray
    is_new: np.ndarray  # it was split off here, so its parent has seen this observation
    goes_on: np.ndarray  # neither its episode nor its property has come to an end
    failed: np.ndarray


class Steering(Protocol):
    def roots(self, count: int, room: int, is_idle: bool) -> list[Particle]:
        """At most `count` new episodes. The budget has `room` for so many at their longest."""

    def owed(self) -> int:
        """The episodes for which the budget must keep room."""

    def offspring(self, observed: Observed) -> np.ndarray:
        """[B] the expected number of particles that each goes on as."""

    def ended(self, slot: int, particle: Particle, failed: bool) -> None:
        """`particle` has its final weight and all its actions."""


class Population(wrappers.PyEnvironmentBaseWrapper):
    """Whatever starts has room in the budget to reach the time limit, so nothing is cut short."""

    def __init__(self, simulation: Simulation, method: Method, may_wait: int) -> None:
        """The particles without a slot `may_wait` for so many steps in all."""
        super().__init__(simulation.pool)
        self._pool, self._teacher = simulation.pool, simulation.teacher
        self._failure, self._budget = simulation.failure, simulation.budget
        self._method, self._may_wait, self._rng = method, may_wait, simulation.rng
        self._waiting: list[Particle] = []
        self._promised = 0  # steps, to the waiting particles
        self._begun = 0

    def play(self, steering: Steering, slots: int) -> None:
        """Until `steering` gives no more roots and every particle has ended."""
        self._steering, pool = steering, self._pool
        pool.load((), slots)
        pool.reset()
        size, spec = pool.batch_size, pool.action_spec()
        self._particles: list[Any] = [None] * size
        self._busy, self._weight = np.zeros(size, bool), np.ones(size)
        self._number, self._repeat, self._seed, self._memory = np.zeros((4, size), np.int64)
        self._first, self._next_reseed = np.zeros((2, size), np.int64)  # steps, or -1
        self._actions = np.zeros((size, pool.horizon, *spec.shape), spec.dtype)
        self._is_over = False
        self._current_time_step = self._shown()
        while not self._is_over:
            rollout.drive(self, self._act, max_steps=BATCHES * size)

    def _act(self, observations: np.ndarray, context: Context) -> np.ndarray:
        """The teacher sees a prefix too, for its memory, but rounding must not change it."""
        slots, step = np.flatnonzero(self._busy), context.step
        own = self._teacher(observations, context._replace(draw=draws(self._seed[slots], step)))
        is_free = step >= self._first[slots]
        self._actions[slots[is_free], step[is_free]] = own[is_free]
        return self._actions[slots, step]

    def _step(self, action: np.ndarray) -> TimeStep:
        if not self._is_over:
            self._budget.spend(int(self._busy.sum()))
            self._advance(action)
            self._fill(np.flatnonzero(~self._busy))
            self._is_over = not self._busy.any()
        if not self._is_over:
            self._reseed()
            self._observe()
        return self._shown()

    def _advance(self, action: np.ndarray) -> None:
        try:
            self._pool.advance(action, paused=~self._busy)
        except RunError as error:
            if self._method is Method.CLONING:  # if the copy is not to blame, the fault will recur
                raise Unfaithful(f"while copies were in play, {error}") from error
            if self._method is Method.REPLAY:
                raise RunError(f"{error} (the episode may have been reseeded)") from error
            raise

    def _shown(self) -> TimeStep:
        """In place of its seed each particle has a number of its own, for a teacher's memory."""
        now = self._pool.current_time_step()
        slots = now.observation._replace(seed=np.where(self._busy, self._number, IDLE))
        return now._replace(step_type=np.full(len(self._busy), StepType.MID), observation=slots)

    def _room(self) -> int:
        """The steps that remain if every particle reaches the time limit."""
        steps = self._pool.current_time_step().observation.step[self._busy]
        return self._budget.left - self._promised - int((self._pool.horizon - steps).sum())

    def _cost(self, step: Any) -> Any:
        """At most, of a particle that is split off at `step`."""
        horizon = self._pool.horizon
        return horizon - step if self._method is Method.CLONING else np.full_like(step, horizon + 1)

    def _fill(self, free: np.ndarray) -> None:
        """The latest of the waiting particles go first, so that few wait."""
        room = self._room() // (self._pool.horizon + 1)
        branches = [self._waiting.pop() for _ in free[: len(self._waiting)]]
        is_idle = not (branches or self._busy.any())
        particles = branches + self._steering.roots(len(free) - len(branches), room, is_idle)
        if not particles:
            return
        slots = free[: len(particles)]
        self._place(slots, particles)
        self._promised -= int(self._cost(self._first[slots[: len(branches)]]).sum())
        cloned = len(branches) if self._method is Method.CLONING else 0
        if cloned:
            self._pool.restore(slots[:cloned], [particle.start for particle in branches])
        self._budget.spend(len(slots) - cloned)
        self._pool.start(slots[cloned:], self._seed[slots[cloned:]])

    def _place(self, slots: np.ndarray, particles: list[Particle]) -> None:
        self._busy[slots], self._first[slots], self._next_reseed[slots] = True, -1, -1
        self._number[slots] = (self._begun + np.arange(len(slots))) % SEEDS
        self._begun += len(slots)
        self._seed[slots] = [particle.path.seed for particle in particles]
        self._weight[slots] = [particle.weight for particle in particles]
        self._repeat[slots] = [particle.repeat for particle in particles]
        self._memory[slots] = [particle.memory for particle in particles]
        for slot, particle in zip(slots.tolist(), particles, strict=True):
            self._particles[slot] = particle
            if reseeds := particle.path.reseeds:
                self._first[slot] = first = reseeds[-1][0]
                self._next_reseed[slot] = first if self._method is Method.CLONING else reseeds[0][0]
                self._actions[slot, :first] = particle.actions

    def _reseed(self) -> None:
        now = self._pool.current_time_step()
        steps, values = now.observation.step, now.observation.values
        if np.any(self._busy & (now.step_type == StepType.LAST) & (steps <= self._first)):
            raise Unfaithful("a prefix ended early when it was played again")
        due = np.flatnonzero(self._busy & (steps == self._next_reseed))
        for slot, step in zip(due.tolist(), steps[due].tolist(), strict=True):
            particle = self._particles[slot]
            (_, self._seed[slot]), *later = (p for p in particle.path.reseeds if p[0] >= step)
            self._next_reseed[slot] = later[0][0] if later else -1
            is_replayed = self._method is Method.REPLAY and not later
            if is_replayed and not np.array_equal(values[slot], particle.start):
                raise Unfaithful("a prefix led elsewhere when it was played again")
        if len(due):
            self._pool.reseed(due, self._seed[due])

    def _observe(self) -> None:
        steps = self._pool.current_time_step().observation.step
        if not len(slots := np.flatnonzero(self._busy & (steps >= self._first))):
            return
        observed, memory = self._read(slots)
        expected = self._steering.offspring(observed)
        self._memory[slots], self._busy[slots] = memory, observed.goes_on
        for row in np.flatnonzero(~observed.goes_on).tolist():
            slot = int(slots[row])
            particle = self._as_now(slot, steps[slot])._replace(end=observed.values[row].copy())
            self._steering.ended(slot, particle, bool(observed.failed[row]))
        self._branch(observed, np.where(observed.goes_on & ~observed.is_new, expected, 1))

    def _read(self, slots: np.ndarray) -> tuple[Observed, np.ndarray]:
        """With the memory after the labels."""
        now, names, failure = self._pool.current_time_step(), self._pool.labels.names, self._failure
        shown, before = now.observation, self._memory[slots]
        step, labels = shown.step[slots], shown.labels[slots]
        terminated, truncated = now.discount[slots] == 0, shown.truncated[slots]
        after = failure.read(before, step, dict(zip(names, labels.T, strict=True)))
        failed = failure.has_failed(after)
        if (last := now.step_type[slots] == StepType.LAST).any():
            held = dict(zip(names, labels[last].T, strict=True))
            endings = terminated[last], truncated[last]
            failed[last] = failure.finish(before[last], step[last], held, *endings)
        observed = Observed(
            slot=slots,
            repeat=self._repeat[slots],
            values=shown.values[slots],
            labels=labels,
            terminated=terminated,
            truncated=truncated,
            step=step,
            memory=before,
            weight=self._weight[slots],
            is_new=step == self._first[slots],
            goes_on=~last & ~failure.is_settled(after),
            failed=failed,
        )
        return observed, after

    def _as_now(self, slot: int, step: int) -> Particle:
        path, repeat, share, *_ = self._particles[slot]
        actions = self._actions[slot, :step].copy()
        return Particle(path, repeat, share, float(self._weight[slot]), actions=actions)

    def _branch(self, observed: Observed, expected: np.ndarray) -> None:
        """Roulette below 1, and above it a split into the nearest whole number."""
        slots, survival = observed.slot, np.minimum(expected, 1)
        lost = self._rng.random(len(slots)) >= survival
        self._busy[slots[lost]] = False
        self._weight[slots[~lost]] /= survival[~lost]
        rows = np.flatnonzero(expected > 1.5)
        if len(rows) and self._method is not Method.SCREENING and len(self._waiting) < MAX_WAITING:
            rows = np.repeat(rows, np.rint(expected[rows]).astype(int) - 1)
            room = self._room() - self._steering.owed() * (self._pool.horizon + 1)
            room = min(room, self._may_wait - self._promised)
            self._split(observed, rows[np.cumsum(self._cost(observed.step[rows])) <= room])

    def _split(self, observed: Observed, rows: np.ndarray) -> None:
        """Each of `rows` gives one more particle. Its parent keeps its generators."""
        slots, steps = observed.slot[rows], observed.step[rows]
        self._weight /= 1 + np.bincount(slots, minlength=len(self._weight))
        self._promised += int(self._cost(steps).sum())
        starts = self._copies(slots) if self._method is Method.CLONING else observed.values[rows]
        seeds, memories = self._rng.integers(SEEDS, size=len(rows)), observed.memory[rows]
        columns = (column.tolist() for column in (slots, steps, seeds, memories))
        for slot, step, seed, memory, start in zip(*columns, starts, strict=True):
            path, repeat, share, weight, _, actions, *_ = self._as_now(slot, step)
            branch = path.branch(step, seed)
            self._waiting.append(Particle(branch, repeat, share, weight, memory, actions, start))

    def _copies(self, slots: np.ndarray) -> list[Any]:
        try:
            return self._pool.copy(slots)
        except RunError as error:
            raise Unfaithful(str(error)) from error

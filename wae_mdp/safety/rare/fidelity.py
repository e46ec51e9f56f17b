"""Trials that show which methods a simulator allows, and whether splitting can help at all."""

from typing import NamedTuple

import numpy as np

from policies.spaces.policy import Context
from wae_mdp.safety.rare.cells import Features, Sample
from wae_mdp.safety.rare.paths import SEEDS
from wae_mdp.safety.rare.population import Observed, Particle, Population
from wae_mdp.safety.rare.simulation import Method, Simulation, Unfaithful

MIN_ROOTS, MAX_ROOTS, SHARE = 3, 6, 0.04  # of a trial, and its share of the budget
EPISODES_A_ROOT = 8  # it is split twice, and each of the four paths is played again
SLIGHT = 0.1  # of the variance among episodes; reseeding that causes less is not worth splitting
_OTHERWISE = "an episode that was split went on otherwise when it was played alone"


class Survey(NamedTuple):
    """What a few whole episodes show."""

    length: float  # their mean number of steps, until the property is decided
    draws: bool  # whether their steps draw from a generator that can be reseeded
    is_scripted: bool  # whether one of those starts alike under different seeds


def survey(simulation: Simulation, count: int) -> Survey:
    lengths, starts, used = zip(*(_watched(simulation) for _ in range(count)), strict=True)
    is_used = [any(column) for column in zip(*used, strict=False)]
    repeated = [len(set(column)) < count for column in zip(*starts, strict=False)]
    is_scripted = any(map(all, zip(is_used, repeated, strict=False)))
    return Survey(max(float(np.mean(lengths)), 1.0), any(map(any, used)), is_scripted)


def _watched(simulation: Simulation) -> tuple[int, list[int], list[bool]]:
    """An episode's length, each generator's next draw after its reset, and whether it was used."""
    pool, draws = simulation.pool, list[list[int]]()
    reseeding = np.zeros(1, int), simulation.rng.integers(SEEDS, size=1)

    def act(observations: np.ndarray, context: Context) -> np.ndarray:
        if not draws:
            draws.extend(pool.reseed(*reseeding) + pool.reseed(*reseeding))
        return simulation.teacher(observations, context)

    episode = simulation.play(simulation.roots(1)[0], act)
    (at_reset, unused), (at_end,) = draws, pool.reseed(*reseeding)
    length = int(simulation.failure.settled_at(simulation.traces(episode))[0])
    return length, at_reset, [a != b for a, b in zip(unused, at_end, strict=False)]


class _Trial:
    """Splits each root at its start and both halves later, and keeps what they observe."""

    def __init__(self, simulation: Simulation, count: int, length: float) -> None:
        self._roots = [Particle(path, n) for n, path in enumerate(simulation.roots(count))]
        self._splits = (simulation.rng.random(count) * length).astype(int)
        self._seen: dict[int, list[np.ndarray]] = {}  # by the slot
        self.finished: list[tuple[Particle, np.ndarray]] = []

    def roots(self, count: int, room: int, is_idle: bool) -> list[Particle]:
        given, self._roots = self._roots[:count], self._roots[count:]
        return given

    def owed(self) -> int:
        return len(self._roots)

    def offspring(self, observed: Observed) -> np.ndarray:
        begins = observed.is_new | (observed.step == 0)
        rows = np.hstack([observed.values, observed.labels])
        for slot, is_first, row in zip(observed.slot, begins, rows, strict=True):
            self._seen[slot] = [] if is_first else self._seen[slot]
            self._seen[slot].append(row)
        return 1 + ((observed.step == 0) | (observed.step == self._splits[observed.repeat]))

    def ended(self, slot: int, particle: Particle, failed: bool) -> None:
        self.finished.append((particle, np.array(self._seen[slot], np.float32)))


def trial_roots(simulation: Simulation, length: float) -> int:
    affordable = SHARE * simulation.budget.limit / (EPISODES_A_ROOT * length)
    sure = simulation.room // (4 * EPISODES_A_ROOT)
    return max(MIN_ROOTS, int(min(affordable, sure, MAX_ROOTS)))


def tried(simulation: Simulation, method: Method, length: float) -> list[list[np.ndarray]]:
    """Particles that share a pool must observe what their paths do alone, or it is `Unfaithful`.

    Returns the observations along each path, by root.
    """
    count = trial_roots(simulation, length)
    trial, families = _Trial(simulation, count, length), [list[np.ndarray]() for _ in range(count)]
    Population(simulation, method, may_wait=simulation.budget.limit).play(trial, 2 * count)
    for particle, seen in trial.finished:
        episode = simulation.play(particle.path, simulation.taking(particle.actions))
        values, stop = episode.observations()[:], len(particle.actions) + 1
        again = np.hstack([values, episode.labels()])[stop - len(seen) : stop]
        if not np.array_equal(again.astype(np.float32), seen):
            raise Unfaithful(_OTHERWISE)
        families[particle.repeat].append(simulation.points(values[:stop]))
    return families


def confirm(simulation: Simulation, particle: Particle) -> None:
    """The same for one particle of a search, which may have gone where no trial went."""
    episode = simulation.play(particle.path, simulation.taking(particle.actions))
    step, values = len(particle.actions), episode.observations()
    if len(values) <= step or not np.array_equal(
        np.float32(particle.end), np.float32(values[step])
    ):
        raise Unfaithful(_OTHERWISE)


def are_alike(paths: list[np.ndarray]) -> bool:
    return all(np.array_equal(path, paths[0]) for path in paths)


def start_decides(families: list[list[np.ndarray]]) -> bool:
    """Whether paths with one root stay much closer than others do, noise aside."""
    paths = [path for family in families for path in family]
    before, after = (np.concatenate([path[part] for path in paths]) for part in np.s_[:-1, 1:])
    forecast = Features.forecast(Sample(before, np.ones(len(before))), after)
    steps = np.arange(max(map(len, paths)))  # a path that has ended stays where it is
    courses = [
        np.stack([forecast(path).take(steps, 0, mode="clip") for path in family])
        for family in families
    ]
    within = np.mean([family.var(0).sum() for family in courses])
    return bool(within < SLIGHT * np.concatenate(courses).var(0).sum())

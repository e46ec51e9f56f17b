"""A batch of real environments that plays a list of seeds, as one TF-Agents environment."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from tf_agents.environments import py_environment
from tf_agents.specs import ArraySpec, tensor_spec
from tf_agents.trajectories.time_step import StepType, TimeStep

from policies.spaces.actions import ActionLayout
from policies.spaces.observations import ObservationLayout
from reinforcement_learning.labelling.labels import Labels
from reinforcement_learning.labelling.readings import MAX_NAMES
from reinforcement_learning.settings import EnvSettings
from reinforcement_learning.simulation import batch
from reinforcement_learning.simulation.batch import OUTSIDE, Results, Simulators, Wanted
from wae_support.errors import InputError, RunError
from wae_support.processes.hosts import Host

IDLE = -1  # the seed of a slot that has no episode to play


class Slots(NamedTuple):
    """What the batch observes."""

    values: np.ndarray  # [B, D]
    raw: np.ndarray  # [B] objects: the same, as the environment gave them; None in lockstep
    labels: np.ndarray  # [B, L]
    checksum: np.ndarray  # [B] of what the labels read from `info`
    seed: np.ndarray  # [B]
    step: np.ndarray  # [B] steps since the episode began
    reset: np.ndarray  # [B] in the ε-reset wrapper's extra state
    info: np.ndarray  # [B] objects: each `Kept` by the host, if the pool `keeps_info`


class EnvPool(py_environment.PyEnvironment):
    """Each slot plays its episode to the end, then takes the next seed, or idles if none is left.

    No episode that starts is cut short, so whole-episode statistics do not favour short ones.
    The discount is 0 where the environment ended the episode, and 1 where the time limit did.
    `labels` are evaluated here, where nothing has been rounded yet.
    """

    lockstep = False  # whether all slots start together, and play one episode each

    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(handle_auto_reset=False)
        self.host = Host()
        self.simulators = self._simulators(settings)
        first = self.simulators.describe()
        horizon = settings.max_episode_steps or first.time_limit
        if not horizon:
            raise InputError(f"{settings.env_name} has no time limit: give --max_episode_steps")
        self.settings, self.horizon = settings, int(horizon)
        self.observations = ObservationLayout(first.observation_space)
        clean = first.undistracted_space
        self.undistracted = None if clean is None else ObservationLayout(clean)
        self.actions = ActionLayout(first.action_space)
        self.library, self.steps_taken = first.library, 0
        self._timed_steps, self._seconds = 0, 0.0
        self.labels, self._wanted = Labels({}, self.observations), Wanted()
        self.keeps_info = False  # for a teacher that asks for it
        self._seeds: Iterator[int] = iter(())
        self._size = 0

    def _simulators(self, settings: EnvSettings) -> Any:
        return self.host.create(Simulators, settings)

    @property
    def seconds_a_step(self) -> float:
        """In the simulator, as measured so far."""
        return self._seconds / max(self._timed_steps, 1)

    def load(self, seeds: Iterable[int], slots: int) -> None:
        """Sets the episodes that the next `reset` begins to play, at most `slots` at a time."""
        self._size = min(slots, self.settings.num_envs)
        self._seeds = map(int, seeds)
        self.simulators.grow(self._size)

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return self._size

    def observation_spec(self) -> Slots:
        return Slots(
            ArraySpec([self.observations.size], self.observations.dtype),
            ArraySpec([], object),
            ArraySpec([len(self.labels.names)], bool),
            ArraySpec([], np.uint64),
            ArraySpec([], np.int64),
            ArraySpec([], np.int64),
            ArraySpec([], bool),
            ArraySpec([], object),
        )

    def action_spec(self) -> Any:
        return tensor_spec.to_array_spec(self.actions.spec())

    def close(self) -> None:
        with contextlib.closing(self.host):
            self.simulators.close()

    def _reset(self) -> TimeStep:
        size = self._size
        slots = Slots(*(np.zeros((size, *s.shape), s.dtype) for s in self.observation_spec()))
        now = TimeStep(np.full(size, StepType.FIRST), np.zeros(size), np.ones(size), slots)
        self._begin(now, np.arange(size), self._seeds)
        return now

    def _step(self, action: np.ndarray) -> TimeStep:
        return self.advance(action, paused=np.zeros(self._size, bool))

    def advance(self, action: np.ndarray, paused: np.ndarray) -> TimeStep:
        """Steps every slot that is not `paused`. One whose episode is over starts the next."""
        last = self.current_time_step()
        slots = Slots(*(array.copy() for array in last.observation))
        now = TimeStep(last.step_type.copy(), np.zeros(self._size), np.ones(self._size), slots)
        moving, over = ~paused & (slots.seed != IDLE), last.step_type == StepType.LAST
        self._play(now, np.flatnonzero(moving & ~over), action)
        self._begin(now, np.flatnonzero(moving & over), self._seeds)
        self._current_time_step = now
        return now

    def start(self, slots: np.ndarray, seeds: np.ndarray) -> None:
        """Resets these slots now, whatever they were doing. The seed IDLE idles one."""
        now = self.current_time_step()
        now.reward[slots], now.discount[slots] = 0, 1
        self._begin(now, np.asarray(slots), map(int, seeds))

    def reseed(self, slots: np.ndarray, seeds: np.ndarray) -> None:
        """Seeds the generators of these slots' simulators, in mid-episode."""
        self.simulators.reseed(np.asarray(slots).tolist(), np.asarray(seeds).tolist())

    def copy(self, slots: np.ndarray) -> list[Any]:
        """Of each slot's simulator and its row of the time step, for one `restore`."""
        rows = zip(*(column[slots] for column in self._columns()), strict=True)
        return list(zip(self.simulators.copy(np.asarray(slots).tolist()), rows, strict=True))

    def restore(self, slots: np.ndarray, copies: Sequence[Any]) -> None:
        self.simulators.restore(np.asarray(slots).tolist(), [kept for kept, _ in copies])
        columns = self._columns()
        for slot, (_, row) in zip(slots, copies, strict=True):
            for column, value in zip(columns, row, strict=True):
                column[slot] = value

    def _columns(self) -> list[np.ndarray]:
        now = self.current_time_step()
        return [now.step_type, now.reward, now.discount, *now.observation]

    def _begin(self, now: TimeStep, chosen: np.ndarray, seeds: Iterator[int]) -> None:
        if not len(chosen):
            return
        slots = now.observation
        now.step_type[chosen], slots.step[chosen] = StepType.FIRST, 0
        slots.seed[chosen] = [next(seeds, IDLE) for _ in chosen]
        if len(started := chosen[slots.seed[chosen] != IDLE]):
            self._say_what_is_wanted()
            results = self.simulators.reset(started.tolist(), slots.seed[started].tolist())
            self._observe(now, started, results, None)

    def _play(self, now: TimeStep, chosen: np.ndarray, action: np.ndarray) -> None:
        if not len(chosen):
            return
        slots = now.observation
        slots.step[chosen] += 1
        actions = action[chosen].tolist() if self.actions.discrete else action[chosen]
        results = self.simulators.step(chosen.tolist(), actions)
        self._count(len(chosen), results.seconds)
        ended, at_limit = np.array(results.terminated), slots.step[chosen] >= self.horizon
        now.reward[chosen], now.discount[chosen] = results.rewards, ~ended
        now.step_type[chosen] = np.where(ended | at_limit, StepType.LAST, StepType.MID)
        self._refuse_truncation(slots, chosen[np.array(results.truncated) & ~ended & ~at_limit])
        self._observe(now, chosen, results, now.reward[chosen])

    def _say_what_is_wanted(self) -> None:
        readings = self.labels.readings
        keys = len(self.labels._keys) < MAX_NAMES and not all(r.seen for r in readings)
        wanted = Wanted(tuple(r.path for r in readings), keys, infos=self.keeps_info)
        if wanted != self._wanted:
            self.simulators.want(wanted)
            self._wanted = wanted

    def _entries(self, results: Results, at_start: bool) -> list[Any]:
        """A column for each of the labels' readings."""
        self.labels._keys.update(results.keys)
        return [
            np.full(len(column), None) if at_start and not reading.at_start else column
            for reading, column in zip(self.labels.readings, results.entries, strict=True)
        ]

    def _count(self, steps: int, seconds: float) -> None:
        self.steps_taken += steps
        self._timed_steps += steps
        self._seconds += seconds

    def _refuse_truncation(self, slots: Slots, early: np.ndarray) -> None:
        for i in early:
            advice = (
                f"if it keeps its own clock, give that limit as --max_episode_steps, which is now "
                f"{self.horizon}; any other early end must be reported as terminated"
            )
            raise fault(slots, i, "truncated the episode", advice)

    def _observe(
        self, now: TimeStep, chosen: np.ndarray, results: Results, rewards: np.ndarray | None
    ) -> None:
        slots, raws = now.observation, results.observations
        try:
            parts = self.observations.parts(raws)
            slots.values[chosen] = rows = self.observations.join(parts)
        except (TypeError, ValueError, LookupError) as error:
            raise fault(slots, chosen[0], OUTSIDE) from error
        for i in chosen[~(np.isfinite(rows).all(axis=1) & np.isfinite(now.reward[chosen]))]:
            raise fault(slots, i, "returned NaN or infinity")
        slots.raw[chosen] = np.fromiter(raws, object, len(raws))
        if results.infos:
            slots.info[chosen] = np.fromiter(results.infos, object, len(raws))
        if self.labels.names:
            slots.labels[chosen], slots.checksum[chosen] = self.labels.evaluate(
                parts, rewards, self._entries(results, rewards is None)
            )
        if self._wanted.keys:
            self._say_what_is_wanted()


def fault(slots: Slots, i: int, what: str, advice: str = "") -> RunError:
    return batch.fault(slots.seed[i], slots.step[i], what + (f"; {advice}" if advice else ""))

"""A pool whose slots are the lanes of one batched simulator."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from tf_agents.trajectories.time_step import StepType, TimeStep

from reinforcement_learning.pool import IDLE, OUTSIDE, EnvPool, Slots, fault
from reinforcement_learning.settings import EnvSettings
from reinforcement_learning.simulation.batch import Lanes, Results
from reinforcement_learning.simulation.seeds import episode_number

MAX_NUMBERS = 2**24  # observed in one batch of episodes


def make_pool(settings: EnvSettings) -> EnvPool:
    return VectorPool(settings) if settings.vectorized else EnvPool(settings)


class VectorPool(EnvPool):
    """All lanes start together, and each plays one episode to its end.

    So short episodes are not favoured. Lanes may share a generator: an episode follows from its
    whole batch of seeds, and replays with that batch.
    """

    lockstep = True

    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings)
        self._most_lanes = settings.num_envs
        self.set_horizon(self.horizon, self.own_clock)
        self._batch = np.zeros(0, np.int64)
        self._idle_action = np.clip(
            np.zeros(self.actions.shape), self.actions.low, self.actions.high
        )

    def _simulators(self, settings: EnvSettings) -> Any:
        return self.host.create(Lanes, settings)

    def set_horizon(self, horizon: int, own_clock: bool) -> None:
        super().set_horizon(horizon, own_clock)
        most = max(1, MAX_NUMBERS // (horizon * self.observations.leaves[-1].columns.stop))
        self.settings = dataclasses.replace(self.settings, num_envs=min(self._most_lanes, most))

    def load(self, seeds: Iterable[int], slots: int) -> None:
        """One batch. Simulators come in powers of two, so that few are made."""
        seeds = np.asarray(seeds, np.int64)
        self._size = min(2 ** (len(seeds) - 1).bit_length(), self.settings.num_envs)
        self._batch = np.pad(seeds, (0, self._size - len(seeds)), constant_values=IDLE)
        self.simulators.resize(self._size)

    def _reset(self) -> TimeStep:
        size, first = self._size, int(episode_number(self._batch[0]))
        empty = (np.zeros((size, *spec.shape), spec.dtype) for spec in self.observation_spec())
        slots = Slots(*empty)._replace(seed=self._batch, raw=None)  # type: ignore[arg-type]
        self._say_what_is_wanted()
        # Many simulators give lane i the seed + i, so no two batches may share those.
        slots = self._observed(slots, self.simulators.reset(first, int(self._batch[0])))
        return TimeStep(np.full(size, StepType.FIRST), np.zeros(size), np.ones(size), slots)

    def advance(self, action: np.ndarray, paused: np.ndarray) -> TimeStep:
        """All lanes pause together. One whose episode is over idles."""
        last, size = self.current_time_step(), self._size
        slots, over = last.observation, last.step_type == StepType.LAST
        slots = slots._replace(
            seed=np.where(over, IDLE, slots.seed), truncated=np.zeros(size, bool)
        )
        live, kinds = slots.seed != IDLE, np.where(over, StepType.FIRST, last.step_type)
        self._current_time_step = TimeStep(kinds, np.zeros(size), np.ones(size), slots)
        if live.any() and not paused[live].any():
            self._current_time_step = self._stepped(
                slots._replace(step=slots.step + 1), live, action
            )
        return self._current_time_step

    def _stepped(self, slots: Slots, live: np.ndarray, action: np.ndarray) -> TimeStep:
        if not live.all():
            action = action.copy()
            action[~live] = self._idle_action
        first = int(live.argmax())
        results = self.simulators.step(action, int(slots.seed[first]), int(slots.step[first]))
        self._count(int(live.sum()), results.seconds)
        kinds, slots = np.full(self._size, StepType.FIRST), self._observed(slots, results)
        now = TimeStep(kinds, results.rewards, np.ones(self._size), slots)
        self._end(now, np.flatnonzero(live), results.terminated[live], results.truncated[live])
        return now

    def _observed(self, slots: Slots, results: Results) -> Slots:
        live, rewards = slots.seed != IDLE, results.rewards
        try:
            parts = self.observations.parts_of_batch(results.observations, self._size)
            values = self.observations.join(parts, self._masks(results))
        except (TypeError, ValueError, LookupError) as error:
            raise fault(slots, int(live.argmax()), OUTSIDE) from error
        earned = np.zeros(self._size) if rewards is None else rewards
        if not (np.isfinite(values).all() and np.isfinite(earned).all()):
            for i in np.flatnonzero(live & ~(np.isfinite(values).all(1) & np.isfinite(earned))):
                raise fault(slots, int(i), "returned NaN or infinity")
        lanes = slice(None) if live.all() else live
        columns = [column[lanes] for column in results.entries]
        self.labels.note_keys(results.keys)
        labels, checksum = np.zeros_like(slots.labels), np.zeros_like(slots.checksum)
        labels[lanes], checksum[lanes] = self.labels.evaluate(
            [part[lanes] for part in parts], None if rewards is None else rewards[lanes], columns
        )
        self._say_what_is_wanted()
        if results.infos:
            slots = slots._replace(info=np.fromiter(results.infos, object, self._size))
        return slots._replace(values=values, labels=labels, checksum=checksum)

"""A batch of real environments that plays a list of seeds, as one TF-Agents environment."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tf_agents.environments import py_environment
from tf_agents.specs import ArraySpec, tensor_spec
from tf_agents.trajectories.time_step import StepType, TimeStep

from policies.spaces.actions import ActionLayout
from policies.spaces.observations import ObservationLayout
from reinforcement_learning.labelling.labels import Labels
from reinforcement_learning.settings import MAX_EPISODE_STEPS, EnvSettings
from reinforcement_learning.simulation import batch
from reinforcement_learning.simulation.batch import OUTSIDE, Results, Simulators, Wanted
from wae_support.errors import InputError, RunError
from wae_support.processes.choosing import host_for

IDLE = -1  # the seed of a slot that has no episode to play
MASK_SEED = 0  # of the episode that shows whether there is an action mask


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
    truncated: np.ndarray  # [B] the environment has just truncated the episode, before the horizon


class EnvPool(py_environment.PyEnvironment):
    """Each slot plays its episode to the end, then takes the next seed, or idles if none is left.

    No episode that starts is cut short, so whole-episode statistics do not favour short ones.
    The discount is 0 where the episode terminated, and 1 where it was truncated or timed out.
    `labels` are evaluated here, where nothing has been rounded yet.
    """

    lockstep = False  # whether all slots start together, and play one episode each

    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(handle_auto_reset=False)
        self.host = host_for(settings.host)
        self.simulators = self._simulators(settings)
        first = self.simulators.describe()
        self.time_limit = settings.max_episode_steps or first.time_limit
        self.settings, self.horizon = settings, int(self.time_limit or MAX_EPISODE_STEPS)
        self.own_clock = not self.time_limit  # then the environment must end at the horizon itself
        self.observations = ObservationLayout(first.observation_space)
        clean = first.undistracted_space
        self.undistracted = None if clean is None else ObservationLayout(clean)
        self.actions = ActionLayout(first.action_space)
        self.library, self.steps_taken = first.library, 0
        self._timed_steps, self._seconds = 0, 0.0
        self.labels, self._wanted = Labels({}, self.observations), Wanted()
        self.keeps_info = False  # for a teacher that asks for it
        self._finds_mask = False  # until one has come
        self._seeds: Iterator[int] = iter(())
        self._size = 0

    def _simulators(self, settings: EnvSettings) -> Any:
        return self.host.create(Simulators, settings)

    def set_horizon(self, horizon: int, own_clock: bool) -> None:
        self.horizon, self.own_clock = horizon, own_clock

    @contextlib.contextmanager
    def uncounted(self) -> Iterator[None]:
        """For trial steps, which count towards neither the budget nor `seconds_a_step`."""
        counts = self.steps_taken, self._timed_steps, self._seconds
        yield
        self.steps_taken, self._timed_steps, self._seconds = counts

    def use_masks(self) -> None:
        """From now on each row ends in the action mask, if the environment gives one."""
        if self.observations.mask or not self.actions.categorical:
            return
        self._finds_mask = True
        with self.uncounted():
            self.load([MASK_SEED], 1)
            self.reset()
            if self._finds_mask:  # before gym 0.26, `reset` has no `info`
                self.step(self.actions.uniform(np.zeros(1)))
        if not self._finds_mask:
            self.observations.add_mask(int(self.actions.mask_sizes.sum()))
        self._finds_mask = False

    @property
    def findings(self) -> dict[str, bool]:
        """What playing has shown, and a later command must know to play the same episodes."""
        found = {"own_clock": self.own_clock, "action_masks": bool(self.observations.mask)}
        return {name: True for name, held in found.items() if held}

    def recall(self, findings: Mapping[str, Any]) -> None:
        self.own_clock = bool(findings.get("own_clock"))
        if findings.get("action_masks"):
            self.use_masks()
            if not self.observations.mask:
                raise InputError("the run's policies need an action mask, and there is none now")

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
            ArraySpec([], bool),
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
        moving, over = ~paused & (last.observation.seed != IDLE), last.step_type == StepType.LAST
        if len(chosen := np.flatnonzero(moving & ~over)):  # another interpreter steps meanwhile
            actions = action[chosen].tolist() if self.actions.discrete else action[chosen]
            stepped = self.host.begin(self.simulators, "step", chosen.tolist(), actions)
        slots = Slots(*(array.copy() for array in last.observation))
        now = TimeStep(last.step_type.copy(), np.zeros(self._size), np.ones(self._size), slots)
        slots.step[chosen] += 1
        ended = np.flatnonzero(moving & over)
        if len(chosen):
            self._take(now, chosen, stepped())
        self._begin(now, ended, self._seeds)
        self._current_time_step = now
        return now

    def start(self, slots: np.ndarray, seeds: np.ndarray) -> None:
        """Resets these slots now, whatever they were doing. The seed IDLE idles one."""
        now = self.current_time_step()
        now.reward[slots], now.discount[slots] = 0, 1
        self._begin(now, np.asarray(slots), map(int, seeds))

    def reseed(self, slots: np.ndarray, seeds: np.ndarray) -> list[list[int]]:
        """Seeds these slots' generators in mid-episode. Returns what each would have drawn next."""
        return self.simulators.reseed(np.asarray(slots).tolist(), np.asarray(seeds).tolist())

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
        slots.truncated[chosen] = False
        slots.seed[chosen] = [next(seeds, IDLE) for _ in chosen]
        if len(started := chosen[slots.seed[chosen] != IDLE]):
            self._say_what_is_wanted()
            results = self.simulators.reset(started.tolist(), slots.seed[started].tolist())
            self._count(0, results.seconds)
            self._observe(now, started, results, None)

    def _take(self, now: TimeStep, chosen: np.ndarray, results: Results) -> None:
        self._count(len(chosen), results.seconds)
        now.reward[chosen] = results.rewards
        self._end(now, chosen, np.array(results.terminated), np.array(results.truncated))
        self._observe(now, chosen, results, now.reward[chosen])

    def _end(
        self, now: TimeStep, chosen: np.ndarray, terminated: np.ndarray, truncated: np.ndarray
    ) -> None:
        """Marks the episodes that are over, among those that have just taken a step."""
        slots, ended = now.observation, terminated | truncated
        at_limit = slots.step[chosen] >= self.horizon
        for i in chosen[at_limit & ~ended] if self.own_clock else ():
            raise InputError(
                f"the episode with seed {slots.seed[i]} goes on past step {self.horizon}, which "
                "was taken for the environment's own time limit; give one with --max_episode_steps"
            )
        now.step_type[chosen] = np.where(ended | at_limit, StepType.LAST, StepType.MID)
        now.discount[chosen], slots.truncated[chosen] = ~terminated, ended & ~terminated & ~at_limit

    def _say_what_is_wanted(self) -> None:
        paths = tuple(reading.path for reading in self.labels.readings)
        masks = self._finds_mask or bool(self.observations.mask)
        wanted = Wanted(paths, self.labels.wants_keys, masks, self.keeps_info)
        if wanted != self._wanted:
            self.simulators.want(wanted)
            self._wanted = wanted

    def _masks(self, results: Results) -> np.ndarray | None:
        self._finds_mask &= all(mask is None for mask in results.masks)
        return self.actions.stack_masks(results.masks) if self.observations.mask else None

    def _count(self, steps: int, seconds: float) -> None:
        self.steps_taken += steps
        self._timed_steps += steps
        self._seconds += seconds

    def _observe(
        self, now: TimeStep, chosen: np.ndarray, results: Results, rewards: np.ndarray | None
    ) -> None:
        slots, raws = now.observation, results.observations
        try:
            parts = self.observations.parts(raws)
            slots.values[chosen] = rows = self.observations.join(parts, self._masks(results))
        except (TypeError, ValueError, LookupError) as error:
            raise fault(slots, chosen[0], OUTSIDE) from error
        for i in chosen[~(np.isfinite(rows).all(axis=1) & np.isfinite(now.reward[chosen]))]:
            raise fault(slots, i, "returned NaN or infinity")
        slots.raw[chosen] = np.fromiter(raws, object, len(raws))
        if results.infos:
            slots.info[chosen] = np.fromiter(results.infos, object, len(raws))
        if self.labels.names:
            self.labels.note_keys(results.keys)
            slots.labels[chosen], slots.checksum[chosen] = self.labels.evaluate(
                parts, rewards, results.entries
            )
        if self._wanted.keys:
            self._say_what_is_wanted()


def fault(slots: Slots, i: int, what: str) -> RunError:
    return batch.fault(slots.seed[i], slots.step[i], what)

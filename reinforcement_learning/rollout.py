"""The one rollout loop: a TF-Agents driver over a pool, each episode with its own seed."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tf_agents.drivers import py_driver
from tf_agents.policies import py_policy
from tf_agents.trajectories import policy_step
from tf_agents.trajectories.time_step import StepType, TimeStep

from policies.spaces.packing import PackedRows, joined_rows, some_rows
from policies.spaces.policy import Context, Policy
from reinforcement_learning.pool import IDLE, EnvPool, Slots
from reinforcement_learning.simulation.epsilon_reset import EpsilonReset
from reinforcement_learning.simulation.seeds import draws


class Transitions(NamedTuple):
    """N steps between V observations, each of which is kept once.

    The steps of one episode are in order, but episodes are interleaved.
    """

    rows: Any  # [V, D] an array of the layout's `row_dtype`, or `PackedRows`
    source: np.ndarray  # [N] the row that each step leaves
    target: np.ndarray  # [N] the row that it enters
    action: np.ndarray  # [N, ...]
    reward: np.ndarray  # [N]
    terminated: np.ndarray  # [N] the environment ended the episode here, in a terminal state
    truncated: np.ndarray  # [N] it ended the episode here in another, before the time limit
    labels: np.ndarray  # [N, L] of `observation`
    next_labels: np.ndarray  # [N, L]
    checksum: np.ndarray  # [N] of what the labels read from this step's info
    reset: np.ndarray  # [N] from the reset state
    next_reset: np.ndarray  # [N] into the reset state
    seed: np.ndarray  # [N] of the episode
    step: np.ndarray  # [N] of `observation` within its episode
    info: Any = None  # [N] objects: what came with `observation`, if the pool `keeps_info`

    @property
    def observation(self) -> np.ndarray:
        """[N, D], a copy."""
        return self.rows[self.source]

    @property
    def next_observation(self) -> np.ndarray:
        return self.rows[self.target]

    def take(self, index: Any) -> Transitions:
        """It shares all the rows."""
        columns: list[Any] = [None if column is None else column[index] for column in self[1:]]
        return Transitions(self.rows, *columns)

    @staticmethod
    def joined(parts: Sequence[Transitions]) -> Transitions:
        if len(parts) == 1:
            return parts[0]
        rows = [part.rows for part in parts]
        moved = [
            part._replace(source=part.source + first, target=part.target + first)[1:]
            for part, first in zip(parts, np.cumsum([0, *map(len, rows)]), strict=False)
        ]
        return Transitions(joined_rows(rows), *map(_concatenate, zip(*moved, strict=True)))

    @property
    def context(self) -> Context:
        return Context(
            self.seed, self.step, draws(self.seed, self.step), self.labels, None, self.info
        )


@dataclasses.dataclass(frozen=True)
class Episodes:
    """E whole episodes. `steps` holds them and their rows one after the other, as `seeds` does."""

    seeds: np.ndarray  # [E]
    lengths: np.ndarray  # [E]
    steps: Transitions

    @property
    def starts(self) -> np.ndarray:
        """[E] the index in `steps` of each episode's first step."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def terminated(self) -> np.ndarray:
        return self.steps.terminated[self.starts + self.lengths - 1]

    @property
    def truncated(self) -> np.ndarray:
        return self.steps.truncated[self.starts + self.lengths - 1]

    @property
    def ended(self) -> np.ndarray:
        """[E] by the environment, and not by the time limit."""
        return self.terminated | self.truncated

    @property
    def draws(self) -> np.ndarray:
        """[N] what the policy was given at each step."""
        return draws(self.steps.seed, self.steps.step)

    def join(self, other: Episodes) -> Episodes:
        return Episodes.joined([self, other])

    @staticmethod
    def joined(parts: Sequence[Episodes]) -> Episodes:
        seeds, lengths, steps = zip(*((p.seeds, p.lengths, p.steps) for p in parts), strict=True)
        return Episodes(np.concatenate(seeds), np.concatenate(lengths), Transitions.joined(steps))

    def between(self, first: int, stop: int) -> Episodes:
        begin, end = np.r_[0, np.cumsum(self.lengths)][[first, stop]]
        steps, own = self.steps.take(slice(begin, end)), slice(begin + first, end + stop)
        steps = steps._replace(
            rows=some_rows(steps.rows, own),
            source=steps.source - own.start,
            target=steps.target - own.start,
        )
        return Episodes(self.seeds[first:stop], self.lengths[first:stop], steps)

    def returns(self, discount: float = 1.0) -> np.ndarray:
        return np.add.reduceat(self.steps.reward * discount**self.steps.step, self.starts)

    def observations(self) -> np.ndarray:
        """[N + E, D] each episode's, from the first to the final one. It is no copy."""
        return self.steps.rows

    def labels(self) -> np.ndarray:
        """[N + E, L] of `observations`."""
        return self.at_observations(self.steps.next_labels, self.steps.labels[self.starts])

    def at_observations(self, entered: np.ndarray, first: Any) -> np.ndarray:
        """[N + E, ...] from a value [N, ...] that each step enters, and one [E, ...] at each start.

        Like `np.insert`, which is several times slower on rows.
        """
        counts = np.ones(len(entered), np.int64)
        counts[self.starts] = 2
        rows = np.repeat(entered, counts, axis=0)
        rows[self.starts + np.arange(len(self.seeds))] = first
        return rows

    @property
    def sources(self) -> np.ndarray:
        """[N] the index in `observations` of each step's observation. The next one follows it."""
        return np.arange(self.lengths.sum()) + np.repeat(np.arange(len(self.seeds)), self.lengths)


def play(
    pool: EnvPool,
    policy: Policy,
    seeds: np.ndarray,
    on_episodes: Callable[[int], object] | None = None,
    slots: int | None = None,
) -> Episodes:
    """Plays one whole episode for each of the distinct `seeds`, at most `slots` at a time.

    `on_episodes` hears how many have just ended.
    """
    seeds = np.asarray(seeds, np.int64)
    if len(batches := _batches(pool, seeds)) > 1:
        return Episodes.joined([play(pool, policy, part, on_episodes) for part in batches])
    pool.load(seeds, slots or len(seeds))
    pool.reset()
    return _record(pool, policy, on_episodes, max_episodes=len(seeds)).episodes(seeds)


def perturbed(pool: EnvPool, policy: Policy, seeds: np.ndarray, epsilon: float) -> Transitions:
    """Whole episodes through the ε-reset wrapper: a sample of its stationary distribution."""
    recorded, env = [], EpsilonReset(pool, epsilon)
    for batch in _batches(pool, seeds):
        pool.load(batch, len(batch))
        env.reset()
        recorded.append(_record(env, policy, max_episodes=len(batch)).transitions())
    return Transitions.joined(recorded)


def stream(pool: EnvPool, policy: Policy, steps: int) -> Transitions:
    """About `steps` more steps, from where the pool stands after `load` and `reset`."""
    return _record(pool, policy, max_steps=steps).transitions()


def drive(env: Any, policy: Policy, observers: Sequence[Callable] = (), **limit: int) -> None:
    """From where `env` stands, for `max_steps` or `max_episodes`. Only the observers record."""
    actor = _Actor(env, policy)
    driver = py_driver.PyDriver(env, actor, [], observers, end_episode_on_boundary=False, **limit)
    driver.run(env.current_time_step())


def uniform(pool: EnvPool) -> Policy:
    return lambda rows, context: pool.actions.uniform(context.draw, pool.observations.masks(rows))


def mix(policy: Policy, other: Policy, epsilon: float) -> Policy:
    """Follows `other` with probability ε at each step. `policy` sees every step, for its memory."""

    def act(observations: np.ndarray, context: Context) -> np.ndarray:
        drawn, switched = context.draw, context.draw < epsilon
        rest = context._replace(draw=(drawn - epsilon) / (1 - epsilon) % 1)
        actions = np.array(policy(observations, rest))
        if switched.any():
            chosen = context._replace(draw=drawn / epsilon).take(switched)
            actions[switched] = other(observations[switched], chosen)
        return actions

    return other if epsilon >= 1 else act if epsilon > 0 else policy


def relabel(policy: Policy, steps: Transitions) -> np.ndarray:
    """What `policy` would do at each step of whole episodes, each of which it sees in order."""
    actions, context = steps.action.copy(), steps.context
    real = np.flatnonzero(~steps.reset)
    real = real[np.argsort(steps.step[real], kind="stable")]
    for rows in np.split(real, np.flatnonzero(np.diff(steps.step[real])) + 1):
        actions[rows] = policy(steps.rows[steps.source[rows]], context.take(rows))
    return actions


class _Actor(py_policy.PyPolicy):
    """Asks the policy once a step, about the slots that are in a real state."""

    def __init__(self, env: Any, policy: Policy) -> None:
        super().__init__(env.time_step_spec(), env.action_spec())
        self._policy, self._keeps_info = policy, env.keeps_info

    def _action(self, time_step: TimeStep, policy_state: Any) -> policy_step.PolicyStep:
        slots, spec = time_step.observation, self.action_spec
        live = (slots.seed != IDLE) & ~slots.reset
        actions, rows = (
            np.zeros((len(live), *spec.shape), spec.dtype),
            slice(None) if live.all() else live,
        )
        if live.any():
            seed, step, raw = slots.seed[rows], slots.step[rows], slots.raw
            context = Context(
                seed,
                step,
                draws(seed, step),
                slots.labels[rows],
                None if raw is None else raw[rows],
                slots.info[rows] if self._keeps_info else None,
            )
            actions[rows] = self._policy(slots.values[rows], context)
        return policy_step.PolicyStep(actions, policy_state)


def _batches(pool: EnvPool, seeds: np.ndarray) -> list[np.ndarray]:
    size = pool.settings.num_envs if pool.lockstep else len(seeds)
    return [seeds[first : first + size] for first in range(0, len(seeds), size)]


class _Recorder:
    """Keeps each observation once, as the layout packs it. Row 0 is that of every reset state."""

    def __init__(self, env: Any, start: Slots) -> None:
        self._layout = layout = env.observations
        self._keeps_info, self._batches = env.keeps_info, list[Transitions]()
        self._blocks, self._count = [layout.pack(np.zeros((1, layout.size)))], 1
        self._current = self._keep(start)

    def __call__(self, transition: tuple[TimeStep, policy_step.PolicyStep, TimeStep]) -> None:
        before, chosen, after = transition
        here, there = before.observation, after.observation
        batch = Transitions(
            rows=None,
            source=self._current,
            target=self._keep(there),
            action=chosen.action,
            reward=after.reward,
            terminated=after.discount == 0,
            truncated=there.truncated,
            labels=here.labels,
            next_labels=there.labels,
            checksum=there.checksum,
            reset=here.reset,
            next_reset=there.reset,
            seed=here.seed,
            step=here.step,
            info=here.info if self._keeps_info else None,
        )
        real = (here.seed != IDLE) & (after.step_type != StepType.FIRST)
        self._batches.append(batch if real.all() else batch.take(real))
        self._current = batch.target

    def _keep(self, slots: Slots) -> np.ndarray:
        """[B] the row of each slot."""
        observed, first = (slots.seed != IDLE) & ~slots.reset, self._count
        self._blocks.append(self._layout.pack(slots.values[observed]))
        self._count += len(self._blocks[-1])
        return (first - 1 + observed.cumsum()) * observed

    def transitions(self) -> Transitions:
        return self._steps(slice(None))._replace(rows=self._rows(np.arange(self._count)))

    def episodes(self, seeds: np.ndarray) -> Episodes:
        """Puts each step and each row in its place."""
        lengths, order = _order(self._batches, seeds)
        played = Episodes(seeds, lengths, steps := self._steps(order))
        rows = self._rows(played.at_observations(steps.target, steps.source[played.starts]))
        source = played.sources
        return Episodes(seeds, lengths, steps._replace(rows=rows, source=source, target=source + 1))

    def _steps(self, order: Any) -> Transitions:
        """What was recorded is let go on the way, here and in `_rows`, since it can be large."""
        columns = list(zip(*self._batches, strict=True))
        self._batches.clear()
        return Transitions(*(_concatenate(columns.pop(0), order) for _ in Transitions._fields))

    def _rows(self, wanted: np.ndarray) -> Any:
        """`wanted` holds every row once, or every row but row 0."""
        places, end = np.zeros(self._count, np.int64), self._count
        places[wanted] = np.arange(len(wanted))
        rows = np.zeros((len(wanted), self._blocks[0].shape[1]), self._blocks[0].dtype)
        while len(self._blocks) > 1:
            block = self._blocks.pop()
            rows[places[end - len(block) : end]], end = block, end - len(block)
        return PackedRows(rows, self._layout.packing) if self._layout.packing else rows


def _order(recorded: list[Transitions], seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The length of each episode, and the order that sorts the steps by episode."""
    by_value, episodes = np.argsort(seeds), list[np.ndarray]()
    lengths, playing = np.zeros(len(seeds), np.int64), seeds[:0]
    for batch in recorded:
        if not np.array_equal(batch.seed, playing):  # mostly, the same episodes as a step before
            playing, found = (
                batch.seed,
                by_value[np.searchsorted(seeds, batch.seed, sorter=by_value)],
            )
        episodes.append(found)
        lengths[found] += 1
    starts, total = np.cumsum(lengths) - lengths, int(lengths.sum())
    places = [starts[found] + batch.step for found, batch in zip(episodes, recorded, strict=True)]
    order = np.empty(total, np.int64)
    order[np.concatenate(places)] = np.arange(total)
    return lengths, order


def _concatenate(parts: Sequence[Any], order: Any = slice(None)) -> Any:
    return None if parts[0] is None else np.concatenate(parts)[order]


def _record(
    env: Any, policy: Policy, on_episodes: Callable[[int], object] | None = None, **limit: int
) -> _Recorder:
    def count(transition: tuple[TimeStep, policy_step.PolicyStep, TimeStep]) -> None:
        if on_episodes:
            on_episodes(int((transition[2].step_type == StepType.LAST).sum()))

    recorder = _Recorder(env, env.current_time_step().observation)
    drive(env, policy, [recorder, count], **limit)
    return recorder

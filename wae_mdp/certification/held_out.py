"""Plays held-out episodes with a run's policies, and measures its saved model on them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from policies.networks.devices import CPU
from policies.spaces.policy import Policy
from reinforcement_learning import rollout
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.rollout import Episodes
from reinforcement_learning.simulation.seeds import Purpose, episode_seeds
from verification.logic.parser import parse
from verification.statistical.terms import MODELS
from verification.statistical.traces import Traces
from wae_mdp.abstraction.histories import label_histories
from wae_mdp.certification import recording
from wae_mdp.certification.schedulers import SchedulerPolicy
from wae_mdp.inputs.columns import Columns
from wae_mdp.storage.loading import SavedModel
from wae_support.errors import unknown

AGREEMENT = 0.1  # continuous actions agree within this share of their range
SAMPLED_OBSERVATIONS, SAMPLED_COLUMNS = 20_000, 32


class Batch(NamedTuple):
    """A policy's held-out episodes, by their numbers."""

    policy: str
    first: int
    size: int


class Player:
    """`schedulers` maps the name of each one that may play to its property."""

    def __init__(
        self,
        run: Path,
        pool: EnvPool,
        teacher: Policy | None,
        seed: int,
        schedulers: Mapping[str, str] | None = None,
    ) -> None:
        self.pool, self._teacher, self._seed = pool, teacher, seed
        self._schedulers = schedulers or {}
        self.model = functools.cache(
            lambda whose: SavedModel(run / MODELS[whose], pool.observations)
        )
        self.policy = functools.cache(self._policy)
        self.played_ahead: Callable[[str], Episodes | None] = lambda _: None  # a policy's first

    def _policy(self, name: str) -> Policy:
        if name == "teacher":
            assert self._teacher is not None
            return self._teacher
        if name == "latent":
            return self.model("latent").act
        if name not in self._schedulers:
            raise unknown("policy", name, [*MODELS, *self._schedulers])
        prop = parse(self._schedulers[name], self.pool.labels.names)
        return SchedulerPolicy(self.model("latent"), self.pool.labels, prop)

    def episodes(self, policy: str, seeds: np.ndarray, on_episodes: Any = None) -> Episodes:
        with tf.device(CPU):
            return rollout.play(self.pool, self.policy(policy), seeds, on_episodes)

    def held_out(self, batch: Batch, on_episodes: Any = None) -> Episodes:
        ahead, stop = self.played_ahead(batch.policy), batch.first + batch.size
        if ahead and stop <= len(ahead.seeds):
            episodes = ahead.between(batch.first, stop)
            self.pool.steps_taken += int(episodes.lengths.sum())
            if on_episodes:
                on_episodes(batch.size)
            return episodes
        seeds = episode_seeds(self._seed, Purpose.HELD_OUT, batch.size, batch.first)
        return self.episodes(batch.policy, seeds, on_episodes)

    def play(self, batch: Batch, on_episodes: Any = None) -> Traces:
        return self.traces(batch, self.held_out(batch, on_episodes))

    def traces(self, batch: Batch, episodes: Episodes) -> Traces:
        """With what the certificate measures on each episode, and what a replay needs."""
        traces = recording.record(episodes, self.pool.labels.names)
        if batch.policy == "teacher" and not self.pool.lockstep:
            return recording.with_actions(traces, episodes, batch.first)
        if batch.policy != "latent":
            return traces
        with tf.device(CPU):
            per_step = self._per_step(episodes)
        sums = {
            name: np.add.reduceat(x.astype(float), episodes.starts) for name, x in per_step.items()
        }
        return dataclasses.replace(traces, measures=traces.measures | sums)

    def sample(self, whose: str, episodes: Episodes) -> dict[str, np.ndarray]:
        """For the report: the model's state at every observation, and some of the observations."""
        observations = episodes.observations()
        index = self._index(whose, episodes, self.model(whose).encode(observations))
        _, once = np.unique(index, return_index=True)
        at = np.union1d(
            once, np.random.default_rng(0).permutation(len(index))[:SAMPLED_OBSERVATIONS]
        )
        latent, states = self.model("latent"), self.model(whose).mdp.states
        columns, told = Columns(self.pool.observations), {}
        if latent.has("describe") and columns.names:
            typical = columns.of(latent("describe", state=states)["observation"])[
                :, :SAMPLED_COLUMNS
            ]
            told = {"typical": typical, **latent("unfamiliarity", state=states)}
        return told | {
            "policy": np.array(whose),
            "index": index.astype(np.int32),
            "at": at,
            "observations": columns.of(observations)[at, :SAMPLED_COLUMNS],
            "columns": np.array(columns.expressions[:SAMPLED_COLUMNS], str),
        }

    def _index(self, whose: str, episodes: Episodes, states: np.ndarray) -> np.ndarray:
        labels, steps = self.pool.labels, episodes.steps
        terminated = episodes.at_observations(steps.terminated, False)
        truncated = episodes.at_observations(steps.truncated, False)
        histories = label_histories(held := episodes.labels(), episodes.lengths)
        return self.model(whose).index(
            states, labels.events(held), terminated, histories, truncated
        )

    def _per_step(self, episodes: Episodes) -> dict[str, np.ndarray]:
        """[N] each of the certificate's per-step quantities."""
        here, steps, layout = episodes.sources, episodes.steps, self.pool.actions
        model = self.model("latent")
        states = model.encode(episodes.observations())
        columns = states[here], model.choose(states[here], episodes.draws), states[here + 1]
        (state, action, following), back = _distinct(columns)
        moves = {"state": state, "latent_action": action, "next_state": following}
        checked, network = model("step", **moves), model("network_step", **moves)
        taught = rollout.relabel(self.policy("teacher"), steps).astype(float)
        span = np.nan_to_num(layout.high.astype(float) - layout.low, posinf=1)
        close = abs(taught - steps.action) <= (0 if layout.categorical else AGREEMENT * span)
        return {
            "L_R": abs(checked["reward"][back] - steps.reward),
            "L_P": np.maximum(1 - checked["probability"][back], 0),
            "L_P_network": 1 - network["probability"][back].astype(float),
            "unknown_states": self._index("latent", episodes, states)[here] < 0,
            "unknown_transitions": checked["probability"][back] == 0,
            "agreement": close.reshape(len(close), -1).all(1),
        }


def _distinct(columns: tuple[np.ndarray, ...]) -> tuple[list[np.ndarray], np.ndarray]:
    """The distinct rows of integer columns, and where each row is among them."""
    key = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        values, rank = np.unique(column, return_inverse=True)
        key = key * len(values) + rank
    _, first, back = np.unique(key, return_index=True, return_inverse=True)
    return [column[first] for column in columns], back

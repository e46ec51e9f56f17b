"""Episodes of the shielded teacher, and what the shield learns from in them."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from policies.spaces.policy import Context, Policy
from reinforcement_learning import rollout
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.simulation.seeds import draws
from wae_mdp.inputs.traces import make_traces
from wae_mdp.safety.failure import Failure
from wae_mdp.safety.shielding.network import Shield
from wae_mdp.safety.shielding.saved import arguments

# An exploring episode deviates at a share of its steps between these, on a logarithmic scale.
LEAST_EXPLORATION, MOST_EXPLORATION = 0.02, 0.3
_OWN_DRAWS = 2**30  # added to a step, for draws that are independent of the teacher's


class Experience(NamedTuple):
    """N steps of whole episodes, in order."""

    features: np.ndarray  # [N, F]
    following: np.ndarray  # [N] the choice that follows the teacher
    allowed: np.ndarray  # bool [N, C]
    choice: np.ndarray  # [N] the one that was taken
    reward: np.ndarray  # [N]
    is_open: np.ndarray  # bool [N] the episode's outcome is not settled before this step
    settles: np.ndarray  # bool [N] this step settles it
    fails: np.ndarray  # bool [N] as a failure
    is_last: np.ndarray  # bool [N]

    @staticmethod
    def joined(parts: Sequence[Experience]) -> Experience:
        return Experience(*map(np.concatenate, zip(*parts, strict=True)))


class Outcomes(NamedTuple):
    """Of E episodes, each [E]."""

    failed: np.ndarray
    returns: np.ndarray
    overrides: np.ndarray
    lengths: np.ndarray

    @property
    def overridden(self) -> float:
        """The share of steps."""
        return self.overrides.sum() / self.lengths.sum()


class Collector:
    def __init__(self, pool: EnvPool, teacher: Policy, shield: Shield, failure: Failure) -> None:
        self._pool, self._teacher, self._shield, self._failure = pool, teacher, shield, failure
        traced = tf.function(shield.decide, autograph=False)
        self._decide = traced.get_concrete_function(*shield.specs())

    def play(self, seeds: np.ndarray, exploring: bool) -> tuple[Experience, Outcomes]:
        log = collections.defaultdict(list)

        def act(rows: np.ndarray, context: Context) -> np.ndarray:
            taught = np.asarray(self._teacher(rows, context), self._shield.actions.dtype)
            given = arguments(self._pool.observations, rows, context.step, taught)
            found = {name: column.numpy() for name, column in self._decide(*given).items()}
            if exploring:
                found["choice"] = _explored(found, context)
            for name, column in (found | {"seed": context.seed, "step": context.step}).items():
                log[name].append(np.array(column))
            return np.asarray(self._shield.actions_of(found["choice"], taught))

        episodes = rollout.play(self._pool, act, seeds)
        seen = {name: np.concatenate(log.pop(name)) for name in list(log)}
        return self._arranged(episodes, seen)

    def _arranged(
        self, episodes: rollout.Episodes, seen: dict[str, np.ndarray]
    ) -> tuple[Experience, Outcomes]:
        """`seen` is in the order of play, and holds the final observations too."""
        steps, lengths = episodes.steps, episodes.lengths
        keys = seen["seed"] << 32 | seen["step"]
        order = np.argsort(keys)
        places = order[np.searchsorted(keys, steps.seed << 32 | steps.step, sorter=order)]
        traces = make_traces(episodes, self._pool.labels.names)
        failed, settled = self._failure.happened(traces), self._failure.settled_at(traces)
        left = np.repeat(settled, lengths) - steps.step
        experience = Experience(
            **{name: seen[name][places] for name in Experience._fields[:4]},
            reward=steps.reward.astype(np.float32),
            is_open=left > 0,
            settles=left == 1,
            fails=(left == 1) & np.repeat(failed, lengths),
            is_last=steps.step + 1 == np.repeat(lengths, lengths),
        )
        overridden = (experience.choice != experience.following).astype(int)
        overrides = np.add.reduceat(overridden, episodes.starts)
        return experience, Outcomes(failed, episodes.returns(), overrides, lengths)


def _explored(found: dict[str, np.ndarray], context: Context) -> np.ndarray:
    """Half of the deviations reverse the decision to override, and half take any choice."""
    spread = MOST_EXPLORATION / LEAST_EXPLORATION
    rate = LEAST_EXPLORATION * spread ** draws(context.seed, _OWN_DRAWS - 1)
    draw, usual = draws(context.seed, context.step + _OWN_DRAWS) / rate, found["choice"]
    reverse = np.where(usual == found["following"], found["proposed"], found["following"])
    counts = found["allowed"].cumsum(1)
    uniform = (counts > (2 * draw % 1)[:, None] * counts[:, -1:]).argmax(1)
    chosen = np.select([draw < 0.5, draw < 1], [reverse, uniform], usual)
    return np.where(found["allowed"][np.arange(len(usual)), chosen], chosen, usual)

"""Exploration, and the n-step transitions that a teacher learns from."""

from typing import NamedTuple

import numpy as np

from policies.spaces.actions import ActionLayout
from policies.spaces.policy import Context, Policy
from reinforcement_learning.rollout import Transitions

DURATIONS = np.array([1, 2, 4, 8, 16, 32])  # steps for which a random action may be repeated


class Experience(NamedTuple):
    """The target of a row is `reward` + `discount` × the value of `next_observation`."""

    observation: np.ndarray  # [N, D]
    action: np.ndarray  # [N, ...]
    reward: np.ndarray  # [N]
    discount: np.ndarray  # [N]
    next_observation: np.ndarray  # [N, D]


def n_step(steps: Transitions, n: int, discount: float) -> Experience:
    """One row a step, which looks n steps ahead, or as far as `steps` shows of its episode.

    Only termination ends the sum of rewards: a time limit is no part of the state.
    """
    steps = steps.take(np.lexsort((steps.step, steps.seed)))
    goes_on = np.append(steps.seed[1:] == steps.seed[:-1], False)
    last = np.arange(len(goes_on))
    reward, weight = steps.reward.astype(np.float32), np.full(len(last), discount, np.float32)
    for _ in range(n - 1):
        more = goes_on[last]
        last = last + more
        reward[more] += weight[more] * steps.reward[last[more]]
        weight[more] *= discount
    weight[steps.terminated[last]] = 0
    return Experience(
        steps.observation, steps.action, reward, weight, steps.rows[steps.target[last]]
    )


class ExtendedEpsilonGreedy:
    """Temporally extended ε-greedy: a share ε of the steps repeat a random action.

    Independent random actions cancel out, and seldom reach a distant reward. The batch must keep
    its size and order from call to call.
    """

    def __init__(self, actions: ActionLayout, slots: int, rng: np.random.Generator) -> None:
        self._actions, self._rng = actions, rng
        self._repeated = np.zeros((slots, *actions.shape), actions.dtype)
        self._remaining = np.zeros(slots, int)

    def around(self, policy: Policy, epsilon: float) -> Policy:
        chance_to_start = epsilon / (epsilon + DURATIONS.mean() * (1 - epsilon))

        def act(observations: np.ndarray, context: Context) -> np.ndarray:
            starts = (self._remaining == 0) & (context.draw < chance_to_start)
            if count := int(starts.sum()):
                self._remaining[starts] = self._rng.choice(DURATIONS, count)
                self._repeated[starts] = self._actions.uniform(self._rng.random(count))
            repeating = self._remaining > 0
            self._remaining -= repeating
            chosen = np.array(policy(observations, context))
            chosen[repeating] = self._repeated[repeating]
            return chosen

        return act

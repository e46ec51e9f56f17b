"""Transitions in the form that the objectives read."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from reinforcement_learning.labelling.labels import Labels
from reinforcement_learning.rollout import Transitions
from wae_support.batching import in_chunks


class Samples(NamedTuple):
    """Arrays in the replay buffer, tensors inside an objective.

    Actions and observations have the types of their layouts, and all else is float32.
    """

    observation: Any  # [B, D]
    exact: Any  # [B, 1 + state labels], the reset bit first
    action: Any  # [B, ...] the one that was taken
    teacher_action: Any  # [B, ...]
    reward: Any  # [B]
    next_observation: Any
    next_exact: Any
    outcome: Any  # [B, 1 + event labels], `terminated` first
    weight: Any  # [B] corrects for sampling that is not uniform

    @property
    def real(self) -> Any:
        """[B] 1 for a step of the environment, 0 for one from or into the reset state."""
        return (1 - self.exact[:, 0]) * (1 - self.next_exact[:, 0])

    def with_observations(self, change: Callable[[Any], Any]) -> Samples:
        changed = change(self.observation), change(self.next_observation)
        return self._replace(observation=changed[0], next_observation=changed[1])


def make_samples(
    steps: Transitions,
    teacher_action: np.ndarray,
    labels: Labels,
    stored: Callable[[Any], np.ndarray] = np.asarray,
) -> Samples:
    """`stored` gives the observations the form in which they are kept."""
    rows, held = stored(steps.rows), in_chunks(labels.of_states, steps.rows)

    def exact(index: np.ndarray, reset: np.ndarray) -> np.ndarray:
        return np.column_stack([reset, held[index] & ~reset[:, None]]).astype(np.float32)

    events = steps.next_labels[:, labels.state_count :]
    return Samples(
        observation=rows[steps.source],
        exact=exact(steps.source, steps.reset),
        action=steps.action,
        teacher_action=teacher_action,
        reward=steps.reward.astype(np.float32),
        next_observation=rows[steps.target],
        next_exact=exact(steps.target, steps.next_reset),
        outcome=np.column_stack([steps.terminated, events]).astype(np.float32),
        weight=np.ones(len(steps.reward), np.float32),
    )

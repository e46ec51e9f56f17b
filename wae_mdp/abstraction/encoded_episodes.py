"""Episodes as the latent model sees them."""

import dataclasses
import functools

import numpy as np

from reinforcement_learning.labelling.labels import MAX_EVENT_LABELS
from reinforcement_learning.rollout import Episodes
from wae_mdp.abstraction.histories import label_histories
from wae_mdp.latent.distributions import pack
from wae_mdp.latent.policy import LatentPolicy
from wae_support.batching import in_chunks

TRUNCATED = 2 ** (1 + MAX_EVENT_LABELS)  # the highest bit of an outcome


@dataclasses.dataclass(frozen=True)
class EncodedEpisodes:
    """V observations, and the N steps between them."""

    episodes: Episodes
    observations: np.ndarray  # [V, D]
    codes: np.ndarray  # [V]
    labels: np.ndarray  # [V, L] bool
    outcomes: np.ndarray  # [V] bit 0 is `terminated`; the event labels follow, and `TRUNCATED`
    sources: np.ndarray  # [N] the observation that each step leaves
    latent_actions: np.ndarray  # [N]
    by_teacher: bool = False  # then there is one action, which is to follow the teacher

    @staticmethod
    def of(
        episodes: Episodes, policy: LatentPolicy, latent_actions: np.ndarray | None = None
    ) -> EncodedEpisodes:
        """Without `latent_actions`, the episodes must be those of `policy`."""
        labels, sources = policy.model.labels, episodes.sources
        observations = episodes.observations()
        codes = in_chunks(policy.encode, observations)
        events = episodes.labels()[:, labels.state_count :]
        outcomes = 2 * pack(events).numpy()
        outcomes[sources + 1] += episodes.steps.terminated + TRUNCATED * episodes.steps.truncated
        held = np.column_stack([in_chunks(labels.of_states, observations), events])
        if latent_actions is None:
            latent_actions = in_chunks(policy.choose, codes[sources], episodes.draws)
        return EncodedEpisodes(
            episodes, observations, codes, held, outcomes, sources, latent_actions
        )

    @staticmethod
    def of_teacher(episodes: Episodes, policy: LatentPolicy) -> EncodedEpisodes:
        """`policy` lends its encoder."""
        encoded = EncodedEpisodes.of(episodes, policy, np.zeros(episodes.lengths.sum(), np.int64))
        return dataclasses.replace(encoded, by_teacher=True)

    @property
    def firsts(self) -> np.ndarray:
        """[E] each episode's first observation."""
        return self.sources[self.episodes.starts]

    @property
    def lasts(self) -> np.ndarray:
        return self.firsts + self.episodes.lengths

    @functools.cached_property
    def histories(self) -> np.ndarray:
        """[V] which labels have changed so far."""
        return label_histories(self.labels, self.episodes.lengths)

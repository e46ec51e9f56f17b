"""The explicit latent MDP whose P̄ and R̄ are frequencies and means in fresh episodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from verification.models.latent import LatentMdp
from wae_mdp.abstraction.encoded_episodes import TRUNCATED, EncodedEpisodes
from wae_mdp.abstraction.histories import HISTORY_BITS
from wae_mdp.latent.policy import LatentPolicy
from wae_support.batching import in_chunks

OUTCOMES = 2 * TRUNCATED


class Transitions(NamedTuple):
    """N steps, as places in a model's tables."""

    rows: np.ndarray
    columns: np.ndarray
    rewards: np.ndarray


def state_keys(states: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """An explicit state is a state with an outcome. Tables list them in the order of this key."""
    return states * OUTCOMES + outcomes


def count(
    policy: LatentPolicy,
    horizon: int,
    samples: Sequence[EncodedEpisodes],
    states: Sequence[np.ndarray],
) -> LatentMdp:
    """`states` gives the state of each observation of each sample.

    The first sample is on-policy. Later ones explore, and fill only the rows that the policy left
    empty: they reach a state from other sides, and would bias the policy's rows.
    """
    return count_with_transitions(policy, horizon, samples, states)[0]


def count_with_transitions(
    policy: LatentPolicy,
    horizon: int,
    samples: Sequence[EncodedEpisodes],
    states: Sequence[np.ndarray],
    remembered: int = 0,
) -> tuple[LatentMdp, Transitions]:
    """The model of `count`, and the steps of the on-policy sample in it.

    States also differ in the history of the labels whose bits are `remembered`.
    """
    keys = state_keys(np.concatenate(states), np.concatenate([s.outcomes for s in samples]))
    histories = np.concatenate([s.histories for s in samples]) & remembered if remembered else None
    first, index = _numbered(keys, histories)
    known_keys, indices = keys[first], np.split(index, np.cumsum([len(x) for x in states])[:-1])
    choices = np.ones((len(known_keys), 1))
    if not samples[0].by_teacher:
        choices = in_chunks(policy.probabilities, known_keys // OUTCOMES)
    size, actions = choices.shape

    parts = [_transitions(s, at, actions) for s, at in zip(samples, indices, strict=True)]
    parts.insert(1, _self_loops(samples[0], indices[0], choices))
    visits, kept = np.zeros(size * actions), []
    for part in parts:
        kept.append([column[visits[part.rows] == 0] for column in part])
        visits += np.bincount(kept[-1][0], minlength=len(visits))
    rows, columns, rewards = map(np.concatenate, zip(*kept, strict=True))
    edges, counts = np.unique(rows * size + columns, return_counts=True)

    starts = indices[0][samples[0].firsts]
    mean_rewards = np.bincount(rows, rewards, len(visits)) / np.maximum(visits, 1)
    mdp = LatentMdp(
        states=known_keys // OUTCOMES,
        label_names=policy.model.labels.names,
        labels=np.concatenate([s.labels for s in samples])[first],
        terminated=known_keys % 2 == 1,
        truncated=known_keys & TRUNCATED > 0,
        initial=np.bincount(starts, minlength=size) / len(starts),
        horizon=horizon,
        policy=choices,
        rewards=mean_rewards.reshape(size, actions),
        known=(visits > 0).reshape(size, actions),
        rows=edges // size,
        columns=edges % size,
        probabilities=counts / visits[edges // size],
        reward_range=np.array([rewards.min(), rewards.max()]),
        histories=first[:0] if histories is None else histories[first],
    )
    return mdp, parts[0]


def _numbered(keys: np.ndarray, histories: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """One place of each distinct pair of these [V], in rising order, and each place's number."""
    index = np.searchsorted(np.unique(keys), keys)
    if histories is not None:
        pairs = index * 2**HISTORY_BITS + histories
        index = np.searchsorted(np.unique(pairs), pairs)
    first = np.empty(index.max() + 1, np.int64)
    first[index] = np.arange(len(index))
    return first, index


def _transitions(sample: EncodedEpisodes, index: np.ndarray, actions: int) -> Transitions:
    rows = index[sample.sources] * actions + sample.latent_actions
    return Transitions(rows, index[sample.sources + 1], sample.episodes.steps.reward)


def _self_loops(sample: EncodedEpisodes, index: np.ndarray, choices: np.ndarray) -> Transitions:
    """For the states that were seen only at the time limit, and so never left."""
    episodes, ends = sample.episodes, index[sample.lasts]
    never_left = ~episodes.ended & ~np.isin(ends, index[sample.sources])
    episode, action = np.nonzero(never_left[:, None] & (choices[ends] > 0))
    last_rewards = episodes.steps.reward[episodes.starts + episodes.lengths - 1]
    rows = ends[episode] * choices.shape[1] + action
    return Transitions(rows, ends[episode], last_rewards[episode])

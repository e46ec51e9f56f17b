"""Finer states than the codes: label histories first, then the leaves of decision trees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from verification.models.latent import LatentMdp
from wae_mdp.abstraction import counting
from wae_mdp.abstraction.criteria import Criteria
from wae_mdp.abstraction.encoded_episodes import EncodedEpisodes
from wae_mdp.abstraction.histories import remembered_labels
from wae_mdp.abstraction.partition import Forest, split_features
from wae_mdp.abstraction.splitting import best_splits
from wae_mdp.latent.policy import LatentPolicy
from wae_support.batching import in_chunks

MAX_ROUNDS, MAX_SPLITS = 8, 32  # the latter in one round
MIN_GAIN = 0.05  # of a split, as a share of the round's best


class Refined(NamedTuple):
    mdp: LatentMdp  # time-homogeneous
    taken: counting.Transitions
    forest: Forest | None


def refine(
    policy: LatentPolicy,
    horizon: int,
    samples: Sequence[EncodedEpisodes],
    criteria: Criteria,
    max_states: int,
) -> Refined:
    """Splits and counts again, until the criteria leave nothing to splitting or a limit is met."""
    codes, own = np.concatenate([sample.codes for sample in samples]), samples[0].sources
    ends = np.cumsum([len(sample.codes) for sample in samples])
    keys = counting.state_keys(codes, np.concatenate([sample.outcomes for sample in samples]))
    remembered = remembered_labels(keys, np.concatenate([s.histories for s in samples]), max_states)

    def counted(states: np.ndarray, forest: Forest | None) -> Refined:
        given = samples, np.split(states, ends[:-1]), remembered
        return Refined(*counting.count_with_transitions(policy, horizon, *given), forest)

    best = counted(codes, None)
    if len(best.mdp.states) >= max_states:
        return best
    if not (missed := criteria.left_to_splitting(best.mdp, best.taken)):
        return best
    roots, nodes = np.unique(codes, return_inverse=True)
    observations = (sample.observations for sample in samples)
    features = np.concatenate(
        [in_chunks(lambda rows: split_features(policy.model, rows), x) for x in observations]
    )
    forest, own_features = Forest.of_roots(roots), features[own].T.copy()
    while missed and forest.depth < MAX_ROUNDS:
        gain, feature, threshold = best_splits(nodes[own], len(forest.left), own_features, missed)
        leaves = np.argsort(-gain)[:MAX_SPLITS]
        gains, needed = gain[leaves], sum(residuals.error for residuals in missed)
        leaves = leaves[(gains > MIN_GAIN * gains[0]) & (np.cumsum(gains) - gains < needed)]
        if not len(leaves):
            break
        forest = forest.split(leaves, feature[leaves], threshold[leaves])
        nodes = forest.descend(nodes, features).numpy()
        finer = counted(forest.states(codes, nodes).numpy(), forest)
        if len(finer.mdp.states) > max_states:
            break
        best, missed = finer, criteria.left_to_splitting(finer.mdp, finer.taken)
    return best

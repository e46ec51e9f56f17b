"""The observations that each state of a model stands for."""

import itertools

import numpy as np

from verification.io.descriptions import Table, key_of
from wae_mdp.abstraction.criteria import means
from wae_mdp.abstraction.encoded_episodes import EncodedEpisodes
from wae_mdp.abstraction.histories import HISTORY_BITS, label_bits
from wae_mdp.abstraction.partition import Partition
from wae_mdp.inputs.columns import Columns
from wae_support.batching import MAX_NUMBERS, in_chunks

MAX_OBSERVATIONS, MAX_COLUMNS, MAX_LISTED = 30_000, 4, 3
MIN_EXPLAINED = 0.25  # of a column's variance by the states, as a share of the best column's
TAIL = 0.05  # of a state's observations may lie past each end of its range


def describe_states(columns: Columns, partition: Partition, sample: EncodedEpisodes) -> Table:
    """By the few columns that the states tell most about."""
    if not columns.names:
        return Table(np.zeros(0, str), np.zeros(0, str), np.zeros((0, 0), str))
    is_final = np.zeros(len(sample.codes), bool)
    is_final[sample.lasts] = sample.episodes.terminated | sample.episodes.truncated
    marks = 2 * label_bits(sample.labels) + is_final
    _, once = np.unique(sample.codes << HISTORY_BITS + 1 | marks, return_index=True)
    most = min(MAX_OBSERVATIONS, 4 * MAX_NUMBERS // sample.observations.shape[1])
    at = np.union1d(once, np.random.default_rng(0).permutation(len(is_final))[:most])
    rows = sample.observations[at]
    states, values = in_chunks(partition, rows, sample.codes[at]), columns.of(rows)
    kinds = np.column_stack([states, marks[at]])
    _, first, group = np.unique(kinds, axis=0, return_index=True, return_inverse=True)
    held = (
        itertools.compress(partition.model.labels.names, row) for row in sample.labels[at[first]]
    )
    keys = list(
        map(key_of, states[first].tolist(), held, is_final[at[first]].tolist(), strict=True)
    )
    shares = explained(group, values)
    best = np.argsort(-shares, kind="stable")[:MAX_COLUMNS]
    shown = np.sort(best[shares[best] >= MIN_EXPLAINED * shares.max()])
    members = np.split(np.argsort(group), np.cumsum(np.bincount(group))[:-1])
    texts = [
        [(_listed if columns.is_discrete[c] else _range)(values[own, c]) for c in shown]
        for own in members
    ]
    return Table(np.array(keys), np.array(columns.expressions, str)[shown], np.array(texts, str))


def explained(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[C] the share of the variance of each column of `values` [N, C] that lies between groups."""
    between = [means(groups, column)[groups].var() for column in values.T]
    return np.array(between) / (values.var(0, np.float64) + 1e-12)


def _range(values: np.ndarray) -> str:
    ordered, cut = np.sort(values), int(TAIL * len(values))
    low, high = (f"{end + 0:.3g}" for end in (ordered[cut], ordered[-1 - cut]))
    return f"= {low}" if low == high else f"{low} to {high}"


def _listed(values: np.ndarray) -> str:
    seen, counts = np.unique(values, return_counts=True)
    common = [f"{value:.10g}" for value in np.sort(seen[np.argsort(-counts)[:MAX_LISTED]])]
    return "= " + " or ".join(
        common + [f"{len(seen) - MAX_LISTED} more"] * (len(seen) > MAX_LISTED)
    )

"""The flow smooths the policy's rows that have few counts.

It is the mean of a Dirichlet prior, but only among successors that no property can tell apart in
one step. So each row keeps its counted chance of every combination of labels, and of termination.
It adds no state, and leaves the other actions as they are: counted or unknown.
"""

import dataclasses

import numpy as np
from scipy import sparse

from verification.models.latent import LatentMdp
from wae_mdp.abstraction.counting import Transitions
from wae_mdp.abstraction.histories import label_bits
from wae_mdp.abstraction.partition import CODE_BITS
from wae_mdp.latent.policy import LatentPolicy
from wae_support.batching import in_chunks

PRIOR_COUNT = 3.0  # how many transitions the flow is worth
FEW_COUNTS = 30  # a row with more stays as it is
MAX_CANDIDATES = 64  # the most visited states of a block, which the flow is asked about
MIN_PROBABILITY = 2e-3  # of a transition that only the flow supports


def smoothed(mdp: LatentMdp, taken: Transitions, policy: LatentPolicy) -> LatentMdp:
    """`taken` are the on-policy transitions that `mdp` was counted from."""
    size, actions = mdp.policy.shape
    visits = np.bincount(taken.rows, minlength=size * actions)
    entered = np.bincount(taken.columns, minlength=size)
    blocks = _blocks(mdp)
    few = (visits[mdp.rows] > 0) & (visits[mdp.rows] <= FEW_COUNTS)
    if not few.any():
        return mdp
    # A cell is a row with a block of successors.
    keys, cell = np.unique(mdp.rows[few] * size + blocks[mdp.columns[few]], return_inverse=True)
    cell_rows, mass = keys // size, np.bincount(cell, mdp.probabilities[few])
    share = PRIOR_COUNT / (mass * visits[cell_rows] + PRIOR_COUNT)

    cells, columns = _candidates(blocks, entered)[keys % size].nonzero()
    rows, codes = cell_rows[cells], mdp.states % 2**CODE_BITS
    moves = codes[rows // actions], rows % actions, codes[columns]
    prior = (
        in_chunks(policy.network_step, *moves)["probability"]
        * _shares(blocks, codes, entered)[columns]
    )
    added = (mass * share / np.maximum(np.bincount(cells, prior, len(keys)), 1e-300))[cells] * prior
    kept = added >= MIN_PROBABILITY
    counted = mdp.probabilities.copy()
    counted[few] *= (1 - np.bincount(cells[kept], added[kept], len(keys)) / mass)[cell]

    places = np.r_[mdp.rows, rows[kept]] * size + np.r_[mdp.columns, columns[kept]]
    edges, edge = np.unique(places, return_inverse=True)
    probabilities = np.bincount(edge, np.r_[counted, added[kept]])
    return dataclasses.replace(
        mdp, rows=edges // size, columns=edges % size, probabilities=probabilities
    )


def _blocks(mdp: LatentMdp) -> np.ndarray:
    """[S], equal for states with the same labels, history and ending."""
    histories = mdp.histories if len(mdp.histories) else 0 * mdp.states
    marks = np.column_stack([label_bits(mdp.labels), histories, mdp.terminated, mdp.truncated])
    return np.unique(marks, axis=0, return_inverse=True)[1]


def _candidates(blocks: np.ndarray, entered: np.ndarray) -> sparse.csr_array:
    """bool [blocks, S], the states that the policy's episodes entered most often."""
    order = np.lexsort((-entered, blocks))
    rank = np.arange(len(order)) - np.searchsorted(blocks[order], blocks[order])
    chosen = order[(rank < MAX_CANDIDATES) & (entered[order] > 0)]
    shape = (blocks.max() + 1, len(blocks))
    return sparse.csr_array((np.ones(len(chosen), bool), (blocks[chosen], chosen)), shape)


def _shares(blocks: np.ndarray, codes: np.ndarray, entered: np.ndarray) -> np.ndarray:
    """[S] of the entries into each state's code in its block, since the flow knows only codes."""
    group = np.unique(blocks * 2**CODE_BITS + codes, return_inverse=True)[1]
    return entered / np.maximum(np.bincount(group, entered), 1)[group]

"""A Markov chain of the teacher whose states are fine where the risk varies.

Its cells are the leaves of decision trees. Each round counts the chain, solves it for the risk, and
splits the cells in which a feature predicts the error of that risk. The error is the λ-return's,
since a one-step error shows only at the border of a cell.
"""

import dataclasses

import numpy as np
import tensorflow as tf
from scipy import sparse, special

from wae_mdp.abstraction.criteria import Residuals, means
from wae_mdp.abstraction.partition import Forest, find
from wae_mdp.abstraction.splitting import best_splits
from wae_mdp.safety import counting
from wae_mdp.safety.monitoring.outcomes import Outcomes
from wae_mdp.safety.risk import Risk

MAX_ROUNDS, MAX_SPLITS = 12, 32  # the latter in one round
MAX_TABLE = 4_000_000  # steps times cells
MAX_SEARCHED_STEPS, MIN_VISITS = 80_000, 15  # for a split; on each of its sides
MIN_SIGNIFICANCE = 20  # a split's gain over the variance of the error in its cell
MIN_GAIN = 1e-3  # as a share of the round's best
NEWTON_STEPS, MAX_CHANGE, PRIOR_WEIGHT = 12, 0.5, 1.0  # of the scaling; the prior is on none
FINAL_WEIGHT = 1e-9  # of a final observation in a cell's risk: it counts only if all are final


@dataclasses.dataclass(frozen=True)
class Cells:
    forest: Forest
    risks: np.ndarray  # float32 [steps, nodes], in each leaf. The last row serves all later steps

    @property
    def count(self) -> int:
        return int((self.forest.left == 0).sum())

    def __call__(
        self, roots: tf.Tensor, features: tf.Tensor, steps: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """[B] the risk, and whether the root is known."""
        nodes, is_known = find(self.forest.codes, roots)
        leaves = self.forest.leaves(nodes, tf.cast(features, tf.float64))
        rows = tf.clip_by_value(steps, 0, len(self.risks) - 1)
        return tf.gather_nd(self.risks, tf.stack([rows, leaves], 1)), is_known


def fit_cells(outcomes: Outcomes, roots: np.ndarray, features: np.ndarray, horizon: int) -> Cells:
    """`roots` [V] and `features` [V, K] are those of each observation."""
    codes, nodes = np.unique(roots, return_inverse=True)
    forest, sources = Forest.of_roots(codes), np.flatnonzero(outcomes.is_open)
    if not (len(sources) and outcomes.failed.any()):
        return Cells(forest, np.full((1, len(codes)), outcomes.failed.mean(), np.float32))
    chain, wide = _Chain(outcomes, nodes, horizon), tf.cast(features, tf.float64)
    searched = np.sort(np.random.default_rng(0).permutation(len(sources))[:MAX_SEARCHED_STEPS])
    searched_features = features[sources[searched]].T.copy()
    risk, states = chain.solved(nodes)
    for _ in range(MAX_ROUNDS):
        errors = _return_errors(outcomes, outcomes.risks(risk, states))[searched]
        room = min(MAX_SPLITS, max(MAX_TABLE // (horizon + 1) - len(forest.left), 0) // 2)
        finer = _split(forest, nodes[sources[searched]], searched_features, errors, room)
        if finer is forest:
            break
        forest, nodes = finer, finer.descend(nodes, wide).numpy()
        risk, states = chain.solved(nodes)
    table = chain.table(risk, states, nodes, len(forest.left))
    predicted = table[outcomes.step[sources[searched]], nodes[sources[searched]]]
    return Cells(forest, _rescaled(table, predicted, outcomes, sources[searched]))


class _Chain:
    """Counts the steps from open observations. Its labels are those that the failure reads."""

    def __init__(self, outcomes: Outcomes, roots: np.ndarray, horizon: int) -> None:
        self._outcomes, self._roots, self._horizon = outcomes, roots, horizon
        traces, read = outcomes.traces, outcomes.failure.prop.labels
        self._names = tuple(name for name in traces.label_names if name in read)
        self._labels = traces.labels[:, [name in read for name in traces.label_names]]
        self._endings = np.zeros((2, len(roots)), bool)
        self._endings[:, traces.firsts + traces.lengths] = traces.terminated, traces.truncated
        self._ended = self._endings.any(0)

    def solved(self, nodes: np.ndarray) -> tuple[Risk, np.ndarray]:
        """With the state [V] of each observation. Final ones need no cell finer than the root."""
        outcomes, cells = self._outcomes, np.where(self._ended, self._roots, nodes)
        visits = counting.Visits(cells, self._labels, *self._endings)
        keys = visits.keys()
        kinds = np.searchsorted(np.unique(keys), keys)
        here = np.flatnonzero(outcomes.is_open)
        moves = 2 * (kinds[here] * len(keys) + kinds[here + 1]) + (outcomes.step[here] == 0)
        _, once, counts = np.unique(moves, return_index=True, return_counts=True)
        before, after = (counting.Visits(*(x[here[once] + i] for x in visits)) for i in (0, 1))
        is_first = outcomes.step[here[once]] == 0
        counted = counting.count(
            self._names, self._horizon, before, after, is_first, weights=counts.astype(float)
        )
        return Risk(counted.model, outcomes.failure), counted.index(visits)

    def table(self, risk: Risk, states: np.ndarray, nodes: np.ndarray, size: int) -> np.ndarray:
        """[steps, size]. A monitor sees no event and no memory, so it averages over those."""
        outcomes, deadline = self._outcomes, self._outcomes.failure.automaton.lookahead
        seen = np.flatnonzero((outcomes.steps_left >= 0) & (states >= 0))
        kinds = outcomes.memory[seen] * len(risk.model.states) + states[seen]
        _, once, kind = np.unique(kinds, return_index=True, return_inverse=True)
        weights = np.where(self._ended[seen], FINAL_WEIGHT, 1)
        shares = sparse.csr_array((weights, (nodes[seen], kind)), (size, len(once)))
        steps = np.arange(int(min(self._horizon, deadline + 1)) + 1)
        risks = risk.at(steps, states[seen[once], None], outcomes.memory[seen[once], None])
        table = (shares @ risks).T / np.maximum(shares.sum(1), FINAL_WEIGHT)
        return (table * (steps <= deadline)[:, None]).astype(np.float32)


def _rescaled(
    table: np.ndarray, predicted: np.ndarray, outcomes: Outcomes, at: np.ndarray
) -> np.ndarray:
    """Platt's scaling, from the `predicted` risks of the observations `at` [N]. It keeps the order.

    A chain forgets where in a cell an episode is, which draws high risks towards the mean.
    """
    inner = (predicted > 0) & (predicted < 1)
    logits, failed = special.logit(predicted[inner]), outcomes.failed[outcomes.episode[at[inner]]]
    inputs, identity = np.column_stack([logits, np.ones(len(logits))]), np.array([1.0, 0.0])
    weight, line = len(outcomes.failed) / len(at), identity  # an episode is one observation
    for _ in range(NEWTON_STEPS):
        chances = special.expit(inputs @ line)
        gradient = weight * (failed - chances) @ inputs - PRIOR_WEIGHT * (line - identity)
        hessian = weight * inputs.T * chances * (1 - chances) @ inputs + PRIOR_WEIGHT * np.eye(2)
        line = line + np.clip(np.linalg.solve(hessian, gradient), -MAX_CHANGE, MAX_CHANGE)
    slope, offset = line if line[0] > 0 else identity
    return special.expit(slope * special.logit(table.clip(0, 1)) + offset).astype(np.float32)


def _return_errors(outcomes: Outcomes, risks: np.ndarray) -> np.ndarray:
    """At each open observation, the λ-return of `risks` [V] less its own.

    The return looks ahead by about the square root of an episode's length.
    """
    here, decay = np.flatnonzero(outcomes.is_open), 1 - 1 / (outcomes.settled_at.mean() + 1) ** 0.5
    sums, left = risks[here + 1] - risks[here], outcomes.steps_left[here]
    for shift in 2 ** np.arange(int(left.max() - 1).bit_length()):  # doubles the steps in a sum
        sums[:-shift] += decay**shift * sums[shift:] * (left[:-shift] > shift)
    return sums


def _split(
    forest: Forest, nodes: np.ndarray, features: np.ndarray, errors: np.ndarray, most: int
) -> Forest:
    """`forest` itself, if no split explains enough of the `errors` [N] in the `nodes` [N]."""
    size = len(forest.left)
    errors = errors - means(nodes, errors, size)[nodes]
    if (total := errors @ errors) < 1e-9:
        return forest
    missed = [Residuals(errors, errors, total)]
    gain, feature, threshold = best_splits(nodes, size, features, missed, MIN_VISITS)
    gain[gain < MIN_SIGNIFICANCE * means(nodes, errors**2, size)] = 0
    leaves = np.argsort(-gain)[:most]
    leaves = leaves[gain[leaves] > MIN_GAIN * gain.max()]
    return forest.split(leaves, feature[leaves], threshold[leaves]) if len(leaves) else forest

"""Merges states that are close in the bisimulation metric, and never across labels.

With clusters of diameter 2ε, let Δ be the largest change of a value. A merged state's Q is within
γΔ of the mean of its members' Q, and that mean is within 2ε/c_R of each member's. So
Δ ≤ 2ε/c_R + γΔ.
"""

import dataclasses

import numpy as np
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from verification.equivalence.classes import bisimulation_classes
from verification.equivalence.metric import bisimulation_metric
from verification.equivalence.process import (
    Process,
    membership,
    normalised,
    process_of,
    representatives,
    row_numbers,
)
from verification.mdp import Mdp
from verification.models.latent import LatentMdp

_ERROR_SHARE = 0.01  # of ε: the most that the metric may be off


@dataclasses.dataclass(frozen=True, eq=False)
class Aggregated:
    model: LatentMdp | Mdp
    clusters: np.ndarray  # [S] the state of `model` that each state went into
    diameter: float  # of the widest cluster, the metric's error included
    c_r: float

    def value_bound(self, discount: float) -> float:
        """On the change in any state's discounted value, for a discount of at most c_T."""
        return self.diameter / (self.c_r * (1 - discount))


def aggregate(
    model: LatentMdp | Mdp,
    epsilon: float,
    c_r: float,
    c_t: float,
    *,
    policy: np.ndarray | None = None,
    on: str = "both",
    error: float = 1e-6,
) -> Aggregated:
    """Clusters have a diameter of at most 2ε. A merged state is the mean of its members."""
    process = process_of(model, policy)
    if epsilon:
        clusters, diameter = _clusters(process, epsilon, c_r, c_t, on, error)
    else:
        clusters, diameter = bisimulation_classes(process), 0.0
    if isinstance(model, Mdp):
        return Aggregated(_merged_mdp(model, process, clusters), clusters, diameter, c_r)
    clusters = clusters[: len(model.states)]
    return Aggregated(_merged_latent(model, policy, clusters), clusters, diameter, c_r)


def _clusters(
    process: Process, epsilon: float, c_r: float, c_t: float, on: str, error: float
) -> tuple[np.ndarray, float]:
    """By complete linkage, among one state of each class and label set."""
    metric = bisimulation_metric(
        process.comparing(on), c_r, c_t, min(error, _ERROR_SHARE * epsilon)
    )
    groups = row_numbers(np.column_stack([metric.classes, process.label_sets]))
    classes, label_sets = (
        metric.classes[representatives(groups)],
        process.label_sets[representatives(groups)],
    )
    if len(classes) == 1:
        return groups, 0.0
    distances = metric.between[np.ix_(classes, classes)] + metric.error
    distances[label_sets[:, None] != label_sets] = 4 * epsilon
    tree = hierarchy.complete(squareform(distances, checks=False))
    clusters = hierarchy.fcluster(tree, 2 * epsilon, "distance")
    diameter = tree[tree[:, 2] <= 2 * epsilon, 2].max(initial=0)
    return row_numbers(clusters[groups, None]), float(diameter)


def _merged_mdp(model: Mdp, process: Process, clusters: np.ndarray) -> Mdp:
    merged, members = process.merged(clusters), membership(clusters)
    counts = np.zeros(merged.size, int)
    np.maximum.at(counts, clusters, np.minimum(np.diff(model.starts), process.actions))
    kept = np.arange(process.actions) < counts[:, None]  # the others repeat the last one
    return Mdp(
        np.r_[0, np.cumsum(counts)],
        merged.transitions[np.flatnonzero(kept)],
        model.initial @ members,
        {name: held @ members > 0 for name, held in model.labels.items()},
        dict(zip(model.rewards, merged.rewards[kept].T, strict=True)),
    )


def _merged_latent(model: LatentMdp, policy: np.ndarray | None, clusters: np.ndarray) -> LatentMdp:
    """On a policy, members count as often as they take an action: its chain is then their mean."""
    members, (size, actions) = membership(clusters), model.policy.shape
    merged_policy = normalised(members.T) @ (model.policy if policy is None else policy)
    weights = np.ones((size, actions))
    if policy is not None:
        weights = np.where(merged_policy[clusters] > 0, policy, 1.0)
    merged_rows = (clusters[:, None] * actions + np.arange(actions)).ravel()
    mean = normalised(membership(merged_rows, weights.ravel()).T)
    known = mean @ ~model.known.ravel() == 0
    transitions = sparse.csr_array(
        (model.probabilities, (model.rows, model.columns)), shape=(size * actions, size)
    )
    transitions = sparse.csr_array(mean * known[:, None] @ transitions @ members)
    transitions.eliminate_zeros()
    entries, first = transitions.tocoo(), representatives(clusters)
    return dataclasses.replace(
        model.homogeneous(),
        states=model.states[first],
        labels=model.labels[first],
        terminated=model.terminated[first],
        truncated=model.truncated[first],
        initial=model.initial @ members,
        policy=merged_policy,
        rewards=(mean @ np.where(model.known, model.rewards, 0).ravel()).reshape(-1, actions),
        known=known.reshape(-1, actions),
        rows=entries.row.astype(np.int64),
        columns=entries.col.astype(np.int64),
        probabilities=entries.data,
    )

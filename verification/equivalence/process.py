"""A model in the form that bisimulation compares: every state has the same actions."""

import dataclasses

import numpy as np
from scipy import sparse

from verification.mdp import Mdp
from verification.models.episodic import episodic
from verification.models.latent import SUM_TOLERANCE, LatentMdp
from wae_support.errors import InputError

MAX_STATES = 20_000
MAX_CHOICES = 2_000_000  # states times the most actions that any has


@dataclasses.dataclass(frozen=True, eq=False)
class Process:
    """S states, A actions and M reward models."""

    transitions: sparse.csr_array  # [S·A, S]; state s has the rows from s·A on
    rewards: np.ndarray  # [S, A, M]
    label_sets: np.ndarray  # int [S]; equal where states have the same labels

    @property
    def size(self) -> int:
        return len(self.label_sets)

    @property
    def actions(self) -> int:
        return self.rewards.shape[1]

    def comparing(self, on: str) -> Process:
        """Without what `on` leaves out: it is rewards, labels or both."""
        if on == "labels":
            return dataclasses.replace(self, rewards=self.rewards[..., :0])
        if on == "rewards" and not self.rewards.shape[2]:
            raise InputError("the model has no rewards; use --on=labels")
        return dataclasses.replace(self, label_sets=self.label_sets * (on == "both"))

    def merged(self, clusters: np.ndarray) -> Process:
        """One state for each cluster, which averages its members. Members have equal labels."""
        members = membership(clusters)
        mean = sparse.kron(normalised(members.T), sparse.eye_array(self.actions), "csr")
        rewards = mean @ self.rewards.reshape(self.transitions.shape[0], -1)
        return Process(
            sparse.csr_array(mean @ self.transitions @ members),
            rewards.reshape(members.shape[1], *self.rewards.shape[1:]),
            self.label_sets[representatives(clusters)],
        )


def process_of(model: LatentMdp | Mdp, policy: np.ndarray | None = None) -> Process:
    """With a `policy`, which gives each choice its probability, the chain that it induces.

    A latent model's own states come first. Its time limit is no part of the process.
    """
    if len(model.initial) > MAX_STATES:
        raise InputError(
            f"the model has {len(model.initial):,} states; the limit is {MAX_STATES:,}"
        )
    mdp = episodic(model, False).body if isinstance(model, LatentMdp) else model
    labels = [held for name, held in mdp.labels.items() if name != "init"]
    rewards = mdp.rewards
    if isinstance(model, LatentMdp):
        rewards = {name: rewards[name] for name in ("reward_lower", "reward_upper")}
        labels += _unknown_labels(model, mdp.size, policy)
        policy = None if policy is None else _extended(model, mdp, policy)
    selection = _padded_actions(mdp) if policy is None else _policy_matrix(mdp, policy)
    row_rewards = selection @ np.column_stack([np.zeros((mdp.starts[-1], 0)), *rewards.values()])
    return Process(
        selection @ mdp.transitions,
        row_rewards.reshape(mdp.size, selection.shape[0] // mdp.size, len(rewards)),
        row_numbers(np.column_stack([np.zeros(mdp.size, bool), *labels])),
    )


def row_numbers(rows: np.ndarray) -> np.ndarray:
    """[N, K] -> [N]: equal rows share a number. Numbers count up in the order of appearance."""
    whole = np.ascontiguousarray(rows).view(f"V{rows.dtype.itemsize * rows.shape[1]}")[:, 0]
    _, first, inverse = np.unique(whole, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def representatives(clusters: np.ndarray) -> np.ndarray:
    """The first state of each cluster."""
    return np.unique(clusters, return_index=True)[1]


def membership(clusters: np.ndarray, weights: np.ndarray | None = None) -> sparse.csr_array:
    """[N, clusters], with each state's weight in its cluster's column."""
    weights = np.ones(len(clusters)) if weights is None else weights
    return sparse.csr_array((weights, clusters, np.arange(len(clusters) + 1)))


def normalised(weights: sparse.sparray) -> sparse.csr_array:
    """With each row divided by its sum."""
    return sparse.csr_array(sparse.diags_array(1 / weights.sum(1)) @ weights)


def _padded_actions(mdp: Mdp) -> sparse.csr_array:
    """[S·A, C]. A state with fewer choices repeats its last, which changes no optimal value."""
    counts = np.diff(mdp.starts)
    if mdp.size * counts.max() > MAX_CHOICES:
        raise InputError(
            f"{mdp.size:,} states with up to {counts.max():,} actions are too many; "
            f"the limit on their product is {MAX_CHOICES:,}"
        )
    chosen = mdp.starts[:-1, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
    return membership(chosen.ravel())


def _policy_matrix(mdp: Mdp, policy: np.ndarray) -> sparse.csr_array:
    """[S, C], the probability of each choice."""
    if policy.size != mdp.starts[-1]:
        raise InputError(f"the policy has {policy.size} numbers for {mdp.starts[-1]} choices")
    weights = membership(mdp.row_to_state, policy.ravel().astype(float)).T
    if not (np.all(policy >= 0) and np.all(abs(weights.sum(1) - 1) <= 10 * SUM_TOLERANCE)):
        raise InputError("the policy's probabilities must sum to 1 in each state")
    return normalised(weights)


def _extended(model: LatentMdp, body: Mdp, policy: np.ndarray) -> np.ndarray:
    """A policy [S, A] as [C]. The states that have ended have one choice."""
    alive = np.flatnonzero(~model.ended)
    probabilities = np.ones(body.starts[-1])
    probabilities[body.starts[alive, None] + np.arange(policy.shape[1])] = policy[alive]
    return probabilities


def _unknown_labels(model: LatentMdp, size: int, policy: np.ndarray | None) -> list[np.ndarray]:
    """Labels for the state that stands for everything unknown, and for each unknown action."""
    if policy is not None and policy.shape != model.policy.shape:
        raise InputError(f"the policy must have the shape {model.policy.shape}, not {policy.shape}")
    unknown = ~model.known & ~model.ended[:, None] & (policy is None or policy > 0)
    return [np.arange(size) == size - 1, *np.pad(unknown, ((0, size - len(unknown)), (0, 0))).T]

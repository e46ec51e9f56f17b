"""The counted model of steps between any cells, however the steps were chosen."""

import dataclasses
from typing import NamedTuple

import numpy as np

from verification.models.latent import LatentMdp
from wae_mdp.abstraction.histories import HISTORY_BITS, label_bits


class Visits(NamedTuple):
    """V observations. A state of the model is a cell with its labels and its ending."""

    cells: np.ndarray  # int [V], below 2 ** 29
    labels: np.ndarray  # bool [V, L]
    terminated: np.ndarray  # bool [V]
    truncated: np.ndarray  # bool [V]

    def keys(self) -> np.ndarray:
        cells = self.cells.astype(np.int64) << HISTORY_BITS
        return 4 * (cells | label_bits(self.labels)) + 2 * self.truncated + self.terminated


@dataclasses.dataclass(frozen=True)
class Counted:
    model: LatentMdp
    keys: np.ndarray  # [S] of its states, rising
    visits: np.ndarray  # [S, A] the weight of the steps in each row

    def index(self, visits: Visits) -> np.ndarray:
        """[V] states of the model, or -1 where it has none."""
        keys = visits.keys()
        found = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[found] == keys, found, -1)


def count(
    names: tuple[str, ...],
    horizon: int,
    before: Visits,
    after: Visits,
    is_first: np.ndarray,
    actions: np.ndarray | None = None,
    rewards: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> Counted:
    """N steps, each from `before` to `after`. The model's own policy takes action 0."""
    steps = len(is_first)
    actions = np.zeros(steps, np.int64) if actions is None else actions
    rewards = np.zeros(steps) if rewards is None else rewards
    weights = np.ones(steps) if weights is None else weights
    seen = Visits(*map(np.concatenate, zip(before, after, strict=True)))
    keys, first, index = np.unique(seen.keys(), return_index=True, return_inverse=True)
    shape = size, choices = len(keys), int(actions.max()) + 1
    rows = index[:steps] * choices + actions
    edges, edge = np.unique(rows * size + index[steps:], return_inverse=True)
    visits = np.bincount(rows, weights, size * choices)
    divisors = np.where(visits > 0, visits, 1)
    starts = np.bincount(index[:steps], weights * is_first, size)
    model = LatentMdp(
        states=seen.cells[first].astype(np.int64),
        label_names=names,
        labels=seen.labels[first],
        terminated=seen.terminated[first],
        truncated=seen.truncated[first],
        initial=starts / starts.sum(),
        horizon=horizon,
        policy=np.eye(1, choices).repeat(size, 0),
        rewards=(np.bincount(rows, weights * rewards, len(visits)) / divisors).reshape(shape),
        known=(visits > 0).reshape(shape),
        rows=edges // size,
        columns=edges % size,
        probabilities=np.bincount(edge, weights) / divisors[edges // size],
        reward_range=np.array([rewards.min(), rewards.max()]),
    )
    return Counted(model, keys, visits.reshape(shape))

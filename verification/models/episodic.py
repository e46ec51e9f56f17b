"""A latent MDP with what its tables leave out: reset, the time limit, and what is unknown."""

import dataclasses
import functools

import numpy as np
from scipy import sparse

from verification.mdp import TINY, UNIT, Mdp, offsets, rows_of, segment_ids
from verification.models.latent import LatentMdp, ending_labels, validate

ROUNDING_SHORTFALL = 1e-12
BOUNDS = ("lower", "upper")


@dataclasses.dataclass(frozen=True, eq=False)
class Episodic:
    """`body` is the model before the horizon.

    Its N states are the latent ones, then a reset state for each one that has ended, then one state
    that stands for everything unknown. Its reward models come in pairs, such as "steps_lower" and
    "steps_upper". Its edges are those of every step, and `probabilities` replace its own.
    """

    body: Mdp
    periods: np.ndarray  # int [K], the first step of each, rising from 0
    probabilities: np.ndarray  # [K, edges], of the body's edges in each period
    horizon: int
    final: dict[str, np.ndarray]  # bool [N], each state's labels at the horizon
    after: dict[str, np.ndarray]  # bool [N], and at every step after it
    has_unknown: bool
    mixed: int  # how many actions were averaged into a row
    mixed_reward: float  # the largest size of the averaged rewards, if they can cancel

    @property
    def unknown(self) -> int:
        return self.body.size - 1

    def probabilities_at(self, step: int) -> np.ndarray:
        """[edges], the data of the body's matrix from this step to the next."""
        return self.probabilities[np.searchsorted(self.periods, step, "right") - 1]


@functools.lru_cache(maxsize=4)
def episodic(model: LatentMdp, follow_policy: bool) -> Episodic:
    """The chain that the latent policy induces, or the MDP with every latent action."""
    validate(model)
    count, actions = model.policy.shape
    ended = np.flatnonzero(model.ended)
    origin = np.concatenate([np.arange(count), ended, [0]])
    size = len(origin)
    alive = np.flatnonzero(~model.ended)
    choices = np.ones(size, int)
    choices[alive] = 1 if follow_policy else actions
    starts = offsets(choices)

    # Each choice of a live state is a mixture of the model's rows.
    weights = np.ones((len(alive), actions))
    mixed_into = starts[alive, None] + np.arange(actions) * (not follow_policy)
    if follow_policy:
        weights = model.policy[alive] / model.policy[alive].sum(1, keepdims=True)
    used = weights > 0
    sources = (alive[:, None] * actions + np.arange(actions))[used]
    mixture = sparse.csr_array(
        (np.maximum(weights[used], TINY**0.5), (mixed_into[used], sources)),
        shape=(starts[-1], count * actions),
    )
    resting = np.concatenate([ended, np.arange(count, size)])
    resets = count + np.arange(len(ended))
    rest = sparse.csr_array(
        (np.ones(len(resting)), (starts[resting], np.concatenate([resets, resets, [size - 1]]))),
        shape=(starts[-1], size),
    )
    moves = mixture @ _completed_rows(model, size)
    first_row = _completed(model.initial, np.zeros(count, int), np.arange(count), 1, size)
    initial = first_row.toarray().ravel()
    has_unknown = bool(initial[-1] > 0 or np.any(moves.indices == size - 1))

    rewards = {}
    earned = np.where(model.known & ~model.ended[:, None], model.rewards, np.nan).ravel()
    for name, values, extremes in (
        ("reward", earned, model.reward_range),
        ("steps", np.ones(len(earned)), np.ones(2)),
    ):
        for bound, extreme, side in zip(BOUNDS, extremes, (min, max), strict=True):
            rewards[f"{name}_{bound}"] = mixture @ np.nan_to_num(values, nan=extreme)
            rewards[f"{name}_{bound}"][-1] = side(extreme, 0) * has_unknown
    seen = np.concatenate([earned[~np.isnan(earned)], model.reward_range])

    observed = dict(zip(model.label_names, model.labels.T[:, origin], strict=True))
    final, after = ending_labels(observed, model.terminated[origin], model.truncated[origin])
    final["reset"] = np.arange(size) >= count
    labels = final | {"timeout": np.zeros(size, bool)}
    body = Mdp(starts, moves + rest, initial, labels, rewards)
    return Episodic(
        body,
        *_by_period(model, mixture, body.transitions),
        model.horizon,
        final,
        after,
        has_unknown,
        actions,
        float(abs(seen).max()) if seen.min() < 0 < seen.max() else 0.0,
    )


def _by_period(
    model: LatentMdp, mixture: sparse.csr_array, matrix: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray]:
    """The periods [K], and the data [K, edges] in each of `matrix`, a mixture of rows."""
    if not len(model.periods):
        return np.zeros(1, int), matrix.data[None]
    given = np.flatnonzero(model.known.ravel()[model.rows] & (model.probabilities > 0))
    taken = mixture[:, model.rows[given]].tocoo()  # [choices, given entries]
    entries = given[taken.col]
    keys = segment_ids(matrix.indptr).astype(np.int64) * matrix.shape[1] + matrix.indices
    wanted = taken.row.astype(np.int64) * matrix.shape[1] + model.columns[entries]
    order = np.argsort(keys)
    edges = order[np.searchsorted(keys, wanted, sorter=order)]
    into_edges = sparse.csr_array((taken.data, (edges, entries)), (len(keys), len(model.rows)))
    others = np.where(np.diff(into_edges.indptr) > 0, TINY, matrix.data)
    data = np.empty((len(model.periods), len(keys)))
    for period, step in zip(data, model.periods, strict=True):
        period[:] = others + into_edges @ model.probabilities_at(step)
        period /= np.repeat(np.add.reduceat(period, matrix.indptr[:-1]), np.diff(matrix.indptr))
    return model.periods, data


def _completed_rows(model: LatentMdp, size: int) -> sparse.csr_array:
    kept = model.known.ravel()[model.rows] & (model.probabilities > 0)
    entries = (model.probabilities[kept], model.rows[kept], model.columns[kept])
    return _completed(*entries, model.known.size, size)


def _completed(
    data: np.ndarray, rows: np.ndarray, columns: np.ndarray, height: int, size: int
) -> sparse.csr_array:
    """[height, size]: distributions, whose missing mass, rounded up, leads to the last state."""
    sums, degrees = np.bincount(rows, data, height), np.bincount(rows, minlength=height)
    short = sums <= 1 - ROUNDING_SHORTFALL
    data = np.maximum(data / np.where(short, 1, sums)[rows], TINY**0.5 * (data > 0))
    missing = np.minimum(1 - sums + (degrees + 1) * UNIT, 1)[short]
    given = sparse.csr_array((data, (rows, columns)), shape=(height, size))
    return given + rows_of(missing, np.full(len(missing), size - 1), offsets(short), size)

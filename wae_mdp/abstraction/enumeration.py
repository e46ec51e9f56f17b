"""The explicit latent MDP of the learned network P̄, with its unlikely transitions cut off.

Successors are enumerated bit by bit, and a prefix is dropped once it is too unlikely for the
number of visits that its row gets. What is dropped leaves the row short of 1, and the checker
widens its answer by it. No array of states × actions × states is ever built.
"""

import dataclasses

import numpy as np
import tensorflow as tf
from scipy import special

from verification.models.latent import LatentMdp
from wae_mdp.abstraction.counting import OUTCOMES, state_keys
from wae_mdp.abstraction.encoded_episodes import EncodedEpisodes
from wae_mdp.abstraction.model_error import occupancy
from wae_mdp.latent.distributions import BitFlow, unpack
from wae_mdp.latent.model import context
from wae_mdp.latent.policy import LatentPolicy
from wae_support.batching import in_chunks

RESET = 1  # the code of the reset state
OFF_POLICY = 1e-2  # how much a row counts that the latent policy does not take
MAX_LOST = 1e-8  # of an episode's probability, at which the table is complete enough
# A row keeps the successors whose probability is at least its cutoff.
INITIAL_CUTOFF, SEEN_CUTOFF, MAX_CUTOFF = 1e-13, 1e-3, 0.1
MIN_CUTOFF_RATIO = 3  # by which a cutoff must fall for its row to be enumerated again
# Round by round, the least expected count in an episode of a transition that is kept.
MIN_COUNTS = 10.0 ** np.arange(-3, -16, -0.25)
ROUND_GROWTH = 1.5  # about what one round multiplies the table's entries by

Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # their rows or contexts, keys, probabilities


class Enumerator:
    """Lists the likely values of a flow."""

    def __init__(self, flow: BitFlow, context_size: int) -> None:
        self._size = flow.size
        self._logits = tf.function(
            lambda codes, given: flow.logits(unpack(codes, flow.size), given),
            input_signature=[tf.TensorSpec([None], tf.int64), tf.TensorSpec([None, context_size])],
            autograph=False,
        )

    def __call__(self, given: np.ndarray, cutoffs: np.ndarray, first_bit: int = 0) -> Entries:
        """For each context, the codes at or above its cutoff. Bits before `first_bit` are 0."""
        source = np.arange(len(given))
        codes, probabilities = np.zeros_like(source), np.ones(len(given))
        for bit in range(first_bit, self._size):
            logits = in_chunks(
                lambda c, o, bit=bit: self._logits(c, given[o])[:, bit], codes, source
            ).astype(float)
            source, codes = np.r_[source, source], np.r_[codes, codes + 2**bit]
            probabilities = np.r_[
                probabilities * special.expit(-logits), probabilities * special.expit(logits)
            ]
            kept = probabilities >= cutoffs[source]
            source, codes, probabilities = source[kept], codes[kept], probabilities[kept]
        return source, codes, probabilities


class _Table:
    """The rows found so far. Row code × A + action serves every outcome of that code."""

    def __init__(self, policy: LatentPolicy, horizon: int, reward_range: np.ndarray) -> None:
        model = self._model = policy.model
        self._policy, self._horizon, self._reward_range = policy, horizon, reward_range
        width = model.size + model.action_count
        self._successors = Enumerator(model.transitions, width)
        self._outcomes = Enumerator(model.outcome, width + model.size)
        self.cutoffs = np.full(2**model.size * model.action_count, np.inf)
        self.entries: Entries = (np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))
        self._reset_rows = RESET * model.action_count + np.arange(model.action_count)

    def _context(self, rows: np.ndarray, *codes: np.ndarray) -> np.ndarray:
        size, actions = self._model.size, self._model.action_count
        one_hot = tf.one_hot(rows % actions, actions)
        return context(
            unpack(rows // actions, size), one_hot, *(unpack(c, size) for c in codes)
        ).numpy()

    def expand(self, rows: np.ndarray, cutoffs: np.ndarray) -> None:
        self.cutoffs[rows] = cutoffs
        source, codes, probabilities = self._successors(self._context(rows), cutoffs, first_bit=1)
        outcomes = np.zeros_like(codes)
        if rows[0] // self._model.action_count != RESET:
            given = in_chunks(self._context, rows[source], codes)
            parent, outcomes, shares = self._outcomes(given, cutoffs[source] / probabilities)
            source, codes, probabilities = (
                source[parent],
                codes[parent],
                probabilities[parent] * shares,
            )
        new = rows[source], state_keys(codes, outcomes), probabilities
        kept = ~np.isin(self.entries[0], rows)
        self.entries = tuple(np.r_[a[kept], b] for a, b in zip(self.entries, new, strict=True))  # type: ignore[assignment]

    def start(self) -> None:
        self.expand(self._reset_rows, np.full(len(self._reset_rows), INITIAL_CUTOFF))

    def mdp(self) -> LatentMdp:
        model, actions = self._model, self._model.action_count
        order = np.argsort(self.entries[0] * 2**model.size * OUTCOMES + self.entries[1])
        rows, targets, probabilities = (column[order] for column in self.entries)
        keys, columns = np.unique(targets, return_inverse=True)
        codes, terminated = keys // OUTCOMES, keys % 2 == 1
        own_rows = (codes[:, None] * actions + np.arange(actions)).ravel()
        begins = np.searchsorted(rows, own_rows)
        lengths = (np.searchsorted(rows, own_rows, "right") - begins) * np.repeat(
            ~terminated, actions
        )
        picked = np.repeat(begins - (np.cumsum(lengths) - lengths), lengths) + np.arange(
            lengths.sum()
        )

        starting = rows // actions == RESET
        at_reset = self._policy.probabilities([RESET]).numpy()[0][rows[starting] % actions]
        if model.actions.discrete:  # collection takes action 0 in the reset state
            at_reset = rows[starting] % actions == 0
        steps = in_chunks(
            self._policy.network_step, own_rows // actions, own_rows % actions, own_rows
        )
        held = (
            unpack(codes // 2, model.labels.state_count),
            unpack(keys // 2, model.labels.event_count),
        )
        return LatentMdp(
            states=codes,
            label_names=model.labels.names,
            labels=np.column_stack(held).astype(bool),
            terminated=terminated,
            initial=np.bincount(columns[starting], probabilities[starting] * at_reset, len(keys)),
            horizon=self._horizon,
            policy=in_chunks(self._policy.probabilities, codes),
            rewards=np.clip(steps["reward"].astype(float), *self._reward_range).reshape(
                -1, actions
            ),
            known=np.repeat(~terminated[:, None], actions, 1),
            rows=np.repeat(np.arange(len(own_rows)), lengths),
            columns=columns[picked],
            probabilities=probabilities[picked],
            reward_range=self._reward_range,
        )


def enumerate_network(
    policy: LatentPolicy, horizon: int, reward_range: np.ndarray, seen: np.ndarray, max_entries: int
) -> LatentMdp:
    """`seen` are codes that real episodes visit. Their rows are enumerated first."""
    table, actions = _Table(policy, horizon, reward_range), policy.model.action_count
    table.start()
    rows = (np.unique(seen)[:, None] * actions + np.arange(actions)).ravel()
    table.expand(rows, np.full(len(rows), SEEN_CUTOFF))
    for least_count in MIN_COUNTS:
        mdp = table.mdp()
        visits = occupancy(mdp)[:, None]
        mass = np.bincount(mdp.rows, mdp.probabilities, mdp.policy.size).reshape(-1, actions)
        if (
            len(mdp.rows) > max_entries / ROUND_GROWTH
            or (visits * mdp.policy * (1 - mass)).sum() < MAX_LOST
        ):
            break
        own_rows = mdp.states[:, None] * actions + np.arange(actions)
        weights = visits * np.maximum(mdp.policy, OFF_POLICY)
        weights = np.bincount(own_rows.ravel(), weights.ravel(), len(table.cutoffs))
        wanted = least_count / np.maximum(weights, 1e-300)
        rows = np.flatnonzero((wanted < MAX_CUTOFF) & (wanted < table.cutoffs / MIN_CUTOFF_RATIO))
        if len(rows):
            table.expand(rows, wanted[rows])
    return table.mdp()


def with_truncation(mdp: LatentMdp, sample: EncodedEpisodes) -> LatentMdp:
    """The network knows no truncation. A step into a code is truncated as often as in `sample`."""
    steps, size = sample.episodes.steps, len(mdp.states)
    entered = sample.codes[sample.sources + 1][~steps.terminated]
    truncated = steps.truncated[~steps.terminated]
    shares = np.zeros(size)
    for code in np.unique(entered[truncated]):
        shares[(mdp.states == code) & ~mdp.terminated] = truncated[entered == code].mean()
    origin = np.r_[np.arange(size), np.flatnonzero(shares)]
    added, split = np.arange(len(origin)) >= size, shares[mdp.columns] > 0
    rows = np.r_[mdp.rows, mdp.rows[split]]
    columns = np.r_[mdp.columns, (size - 1 + np.cumsum(shares > 0))[mdp.columns[split]]]
    moved, order = mdp.probabilities * shares[mdp.columns], np.argsort(rows, kind="stable")
    per_state = ("states", "labels", "terminated", "policy", "rewards")
    return dataclasses.replace(
        mdp,
        **{name: getattr(mdp, name)[origin] for name in per_state},
        truncated=added,
        initial=mdp.initial[origin] * ~added,
        known=mdp.known[origin] & ~added[:, None],
        rows=rows[order],
        columns=columns[order],
        probabilities=np.r_[mdp.probabilities - moved, moved[split]][order],
    )

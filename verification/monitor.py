"""The value of a property on recorded episodes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from verification.logic.automata import Automaton, discounted
from verification.logic.formulas import TRUE, Property, RewardFormula, until
from verification.logic.progression import automaton_of
from verification.models.latent import BUILT_IN_LABELS, ending_labels
from wae_support.errors import unknown

if TYPE_CHECKING:
    from verification.statistical.traces import Traces


def evaluate(prop: Property, traces: Traces, *, discount: float = 1.0) -> np.ndarray:
    """float64 [N], the value of each episode. `discount` applies to P only."""
    for name in prop.labels:
        if name not in (known := (*traces.label_names, *BUILT_IN_LABELS)):
            raise unknown("label", name, known)
    if not len(traces.lengths):
        return np.zeros(0)
    if isinstance(prop.path, RewardFormula):
        return _reward_sums(prop.path, traces, traces.rewards if prop.reads_rewards else 1.0)
    automaton = automaton_of(prop.path, discount)
    values = discounted(_goal_steps(automaton, traces), discount)
    return 1 - values if automaton.negated else values


def value_range(
    prop: Property,
    horizon: int,
    reward_range: Sequence[float] | np.ndarray,
    *,
    discount: float = 1.0,
) -> tuple[float, float]:
    """The lowest and the highest value of an episode of 1 to `horizon` steps."""
    path = prop.path
    if not isinstance(path, RewardFormula):
        return 0.0, 1.0
    low, high = (1.0, 1.0) if path.rewards == "steps" else reward_range
    steps = horizon if path.steps is None else min(horizon, path.steps)
    most = float(np.sum(path.discount ** np.arange(steps)))
    fewest = 0 if path.goal is not None else min(1, steps)
    highest = max(high * fewest, high * most) if path.ends_with_episode else np.inf
    return float(min(low * fewest, low * most)), float(highest)


def _reward_sums(path: RewardFormula, traces: Traces, rewards: Any) -> np.ndarray:
    lengths = np.asarray(traces.lengths, np.int64)
    ends = np.full(len(lengths), np.inf if path.steps is None else path.steps)
    if path.goal is not None:
        ends = _goal_steps(automaton_of(until(TRUE, path.goal)), traces)
    firsts, counted = np.cumsum(lengths) - lengths, np.minimum(ends, lengths).astype(np.int64)
    terms = np.append(np.broadcast_to(rewards, lengths.sum()), 0.0)
    if path.discount < 1:
        steps = np.arange(lengths.sum()) - np.repeat(firsts, lengths)
        terms[:-1] *= (path.discount ** np.arange(lengths.max()))[steps]
    sums = np.add.reduceat(terms, np.stack([firsts, firsts + counted], 1).ravel())[::2]
    sums[counted == 0] = 0
    return sums if path.goal is None else np.where(np.isinf(ends), np.inf, sums)


def _goal_steps(automaton: Automaton, traces: Traces) -> np.ndarray:
    """float64 [N]: the step of each episode's goal, or infinity where the automaton rejects."""
    lengths = np.asarray(traces.lengths, np.int64)
    lasts = np.cumsum(lengths + 1) - 1
    own = dict(zip(traces.label_names, traces.labels.T, strict=True))
    absent: dict[str, Any] = dict.fromkeys(BUILT_IN_LABELS, False)
    letters = automaton.letters(absent | own, len(traces.labels))
    states, steps = _run(automaton, letters, lasts - lengths, lengths)
    last = {name: held[lasts] for name, held in own.items()}
    at_end = ending_labels(last, traces.terminated, traces.truncated)
    final, after = (automaton.letters(labels, len(lengths)) for labels in at_end)
    finished = automaton.finish(states, lengths, final, after)
    return np.where(states == automaton.accepting, steps - automaton.delay, finished)


def _run(
    automaton: Automaton, letters: np.ndarray, firsts: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Reads `lengths` [N] letters from the positions `firsts` [N], in all episodes at once.

    Gives the states [N], and for the decided ones the steps [N] that decided them.
    """
    states, steps = np.zeros(len(firsts), np.int16), np.zeros(len(firsts), np.int64)
    skip = _Skipper(letters)
    stops = [*automaton.phases[1:], lengths.max()]
    for table, start, stop in zip(automaton.transitions, automaton.phases, stops, strict=True):
        # For each undecided episode: its number, its next position, and where its phase ends.
        episodes = np.flatnonzero((states < automaton.size) & (lengths > start))
        positions = firsts[episodes] + start
        ends = firsts[episodes] + np.minimum(lengths[episodes], stop)
        while len(episodes):
            before = states[episodes]
            states[episodes] = following = table[before, letters[positions]]
            steps[episodes] = positions
            positions = skip(table, before, following, positions)
            going = (following < automaton.size) & (positions < ends)
            episodes, positions, ends = episodes[going], positions[going], ends[going]
    return states, steps - firsts


class _Skipper:
    """Finds the next letter that can change a state, so that long episodes take few rounds."""

    def __init__(self, letters: np.ndarray) -> None:
        self._letters = letters
        self._changes = np.append(np.flatnonzero(letters[1:] != letters[:-1]) + 1, len(letters))
        self._leaving: dict[bytes, np.ndarray] = {}  # by the letters that leave the initial state

    def __call__(
        self, table: np.ndarray, before: np.ndarray, following: np.ndarray, positions: np.ndarray
    ) -> np.ndarray:
        """The initial state waits for a letter that leaves it, another loop for a new letter."""
        leaves = table[0] != 0
        if (key := leaves.tobytes()) not in self._leaving:
            found = np.flatnonzero(leaves[self._letters])
            self._leaving[key] = np.append(found, len(self._letters))
        later = positions + 1
        for waiting, stops in (
            (following == 0, self._leaving[key]),
            ((following == before) & (following != 0), self._changes),
        ):
            later[waiting] = stops[np.searchsorted(stops, later[waiting])]
        return later

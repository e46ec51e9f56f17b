"""Which episodes failed, and at which of their steps a warning would have been in time."""

import functools

import numpy as np

from verification.statistical.traces import Traces
from wae_mdp.safety.failure import Failure
from wae_mdp.safety.risk import Risk

SHORTLY, MIN_SHORTLY = 0.1, 1.5  # before a failure: as a share of a failing episode, and in steps


class Outcomes:
    """E episodes with V observations. One is open if its episode's outcome is not yet settled."""

    def __init__(self, failure: Failure, traces: Traces) -> None:
        self.failure, self.traces = failure, traces
        self.failed, self.settled_at = failure.happened(traces), failure.settled_at(traces)
        self.episode = np.repeat(np.arange(len(traces.seeds)), traces.lengths + 1)
        self.step = np.arange(len(self.episode)) - traces.firsts[self.episode]
        self.steps_left = self.settled_at[self.episode] - self.step
        self.is_open = self.steps_left > 0

    @property
    def is_late(self) -> np.ndarray:
        """[E] whether a deadline or the time limit settled the outcome."""
        is_timeout = (self.settled_at == self.traces.lengths) & ~self.traces.ended
        return is_timeout | (self.settled_at >= self.failure.automaton.lookahead)

    def peaks(self, values: np.ndarray) -> np.ndarray:
        """[E] the highest of `values` [V] at open observations, or −∞."""
        return np.maximum.reduceat(np.where(self.is_open, values, -np.inf), self.traces.firsts)

    def leads(self, holds: np.ndarray) -> np.ndarray:
        """[E] the steps from the first open observation with `holds` [V] to the outcome, or 0."""
        return np.maximum(self.peaks(holds * self.steps_left), 0).astype(np.int64)

    @functools.cached_property
    def memory(self) -> np.ndarray:
        """[V] that of the failure before it reads each observation, until it is settled."""
        traces, memory = self.traces, np.zeros(len(self.step), np.int64)
        here = traces.firsts
        for step in range(self.settled_at.max() if self.failure.automaton.size > 1 else 0):
            here = here[self.is_open[here]]
            held = dict(zip(traces.label_names, traces.labels[here].T, strict=True))
            memory[here + 1] = self.failure.read(memory[here], step, held)
            here = here + 1
        return memory

    def risks(self, risk: Risk, states: np.ndarray) -> np.ndarray:
        """[V] in these states of the model: the outcome once settled, and NaN in the state −1."""
        found = np.where(self.is_open, np.nan, self.failed[self.episode])
        known = self.is_open & (states >= 0)
        found[known] = risk.at(self.step[known], states[known], self.memory[known])
        return found

    @property
    def shortly(self) -> float:
        """How many steps count as shortly before a failure."""
        usual = np.median(self.settled_at[self.failed]) if self.failed.any() else 0
        return max(SHORTLY * float(usual), MIN_SHORTLY)

    def before_failure(self, steps: float) -> np.ndarray:
        """[V] weights that sum to 1 in a failing episode, and fall by e in so many steps back."""
        failing = self.is_open & self.failed[self.episode]
        weights = failing * np.exp(-np.maximum(self.steps_left, 0) / steps)
        return weights / np.maximum(np.bincount(self.episode, weights), 1e-300)[self.episode]


def draw(weights: np.ndarray, count: int) -> np.ndarray:
    """[count] indices in proportion to `weights`, by systematic sampling."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])

"""A scheduler's memory, and how a memory state and a model state number a state of the product."""

import dataclasses
import functools
from typing import Any

import numpy as np

from verification.logic.automata import Automaton
from verification.logic.formulas import Valuation
from verification.mdp import offsets, segment_ids
from verification.models.latent import BUILT_IN_LABELS


@dataclasses.dataclass(frozen=True, eq=False)
class Memory:
    """The memory at a step is the automaton's state before it reads that step's labels.

    Each of the model's S states has a copy for each memory state, but memory states share a copy
    if the state's letter takes them to the same place. So an automaton with one undecided state
    adds no copy. The product's first S states are the copies for the initial memory.
    """

    automaton: Automaton
    kinds: np.ndarray  # int [S]; states of one kind, one of K, have the same letters
    copies: np.ndarray  # int [Q + 2, K], the copy for each memory state; copy 0 once decided

    @staticmethod
    def of(automaton: Automaton, kinds: np.ndarray, outcomes: np.ndarray) -> Memory:
        """`outcomes` [Q, K, any] is all that follows from a memory state and a kind of state."""
        copies = np.zeros((automaton.size + 2, outcomes.shape[1]), np.int32)
        for kind in np.unique(kinds) if automaton.size > 1 else ():
            numbers: dict[bytes, int] = {}
            rows = outcomes[:, kind]
            copies[:-2, kind] = [numbers.setdefault(row.tobytes(), len(numbers)) for row in rows]
        return Memory(automaton, kinds, copies)

    @property
    def size(self) -> int:
        """How many memory states a choice can depend on. The two after them are decided."""
        return self.automaton.size

    def initial(self, count: int) -> np.ndarray:
        """int [count], the memory of so many episodes at step 0."""
        return np.zeros(count, np.int64)

    def update(self, memory: np.ndarray, step: Any, labels: Valuation) -> np.ndarray:
        """int [B], the memory of running episodes at step + 1, from their labels [B] at `step`."""
        running: Any = dict.fromkeys(BUILT_IN_LABELS, False)
        letters = self.automaton.letters({**running, **labels}, len(memory))
        return self.automaton.read(memory, step, letters).astype(np.int64)

    def product_states(self, memory: Any, states: np.ndarray) -> np.ndarray:
        """int [B], for memory states and model states [B]. It indexes a scheduler's choices."""
        copy = self.copies[memory, self.kinds[states]]
        return np.where(copy == 0, states, len(self.kinds) + self._starts[states] + copy - 1)

    @functools.cached_property
    def added(self) -> np.ndarray:
        """int [S], how many copies each state has beside its first."""
        return self.copies.max(0)[self.kinds]

    @functools.cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """For each state of the product: its lowest memory state, and its model state."""
        own = np.arange(len(self.kinds))
        if not self.added.any():
            return np.zeros(len(own), int), own
        lowest = np.full(self.copies.shape, self.size)
        memory, kinds = np.indices(self.copies.shape)
        np.minimum.at(lowest, (self.copies, kinds), memory)
        copied = segment_ids(self._starts)
        copy = np.append(0 * own, np.arange(len(copied)) - self._starts[copied] + 1)
        states = np.append(own, copied)
        return lowest[copy, self.kinds[states]], states

    @functools.cached_property
    def _starts(self) -> np.ndarray:
        return offsets(self.added)

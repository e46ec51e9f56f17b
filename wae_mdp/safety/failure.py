"""A failure is the outcome of an episode that counts against a claim on a probability."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from verification import monitor
from verification.logic.automata import Automaton
from verification.logic.formulas import Formula, Property, Valuation
from verification.logic.progression import automaton_of
from verification.models.latent import BUILT_IN_LABELS, ending_labels
from verification.statistical.traces import Traces
from wae_support.errors import InputError


@dataclasses.dataclass(frozen=True)
class Failure:
    """Step by step, a memory is the state of the property's automaton. It starts at 0."""

    prop: Property
    satisfies: bool  # a failing episode satisfies the path formula; otherwise it breaks it

    @staticmethod
    def of(prop: Property, traces: Traces | None = None) -> Failure:
        """A threshold says which outcome counts against it.

        Without one it is the rarer outcome in `traces`, or else to break a safety formula such as
        G, and to satisfy any other.
        """
        if not isinstance(prop.path, Formula) or prop.optimum:
            raise InputError(
                f"{prop.text} names no failure: give a probability without min or max, such as "
                'P<=0.01 [F "crash"]'
            )
        if prop.threshold:
            return Failure(prop, "<" in prop.threshold.relation)
        if traces is None:
            return Failure(prop, not prop.path.negated)
        return Failure(prop, bool(monitor.evaluate(prop, traces).mean() <= 0.5))

    @staticmethod
    def declared(claimed: Sequence[Property], traces: Traces | None = None) -> Failure | None:
        """That of the first threshold on a probability, or else of the first probability."""
        chances = [prop for prop in claimed if prop.kind == "P" and not prop.optimum]
        first = min(chances, key=lambda prop: prop.threshold is None, default=None)
        return Failure.of(first, traces) if first else None

    @property
    def limit(self) -> float | None:
        """The chance of failure that the threshold allows."""
        if (threshold := self.prop.threshold) is None:
            return None
        return self.chance(threshold.bound)

    def chance(self, probability: Any) -> Any:
        """From the property's probability to that of failure, and back."""
        return probability if self.satisfies else 1 - probability

    def happened(self, traces: Traces) -> np.ndarray:
        """bool [E]."""
        return monitor.evaluate(self.prop, traces) == self.satisfies

    def settled_at(self, traces: Traces) -> np.ndarray:
        """int [E], the first step whose labels leave only one outcome, or else the final step."""
        memory, steps = np.zeros(len(traces.seeds), np.int64), traces.lengths.copy()
        going, firsts = np.arange(len(steps)), traces.firsts
        for step in range(steps.max()):
            going = going[steps[going] > step]
            held = dict(zip(traces.label_names, traces.labels[firsts[going] + step].T, strict=True))
            memory[going] = self.read(memory[going], step, held)
            steps[going[self.is_settled(memory[going])]] = step
        return steps

    @functools.cached_property
    def automaton(self) -> Automaton:
        assert isinstance(self.prop.path, Formula)
        return automaton_of(self.prop.path)

    @property
    def is_accepted(self) -> bool:
        """Whether the automaton accepts the failing episodes, or the others."""
        return self.satisfies != self.automaton.negated

    def read(self, memory: np.ndarray, step: Any, labels: Valuation) -> np.ndarray:
        """[B] the memory after the `labels` [B] of an observation that is not the final one."""
        running: Any = dict.fromkeys(BUILT_IN_LABELS, False)
        letters = self.automaton.letters({**running, **labels}, len(memory))
        return self.automaton.read(memory, step, letters).astype(np.int64)

    def is_settled(self, memory: np.ndarray) -> np.ndarray:
        return memory >= self.automaton.size

    def has_failed(self, memory: np.ndarray) -> np.ndarray:
        automaton = self.automaton
        return memory == (automaton.accepting if self.is_accepted else automaton.rejecting)

    def finish(
        self,
        memory: np.ndarray,
        step: Any,
        labels: Valuation,
        terminated: np.ndarray,
        truncated: np.ndarray,
    ) -> np.ndarray:
        """bool [B], whether the episodes failed, from the `labels` of their final observations."""
        automaton = self.automaton
        ends = ending_labels(dict(labels), terminated, truncated)
        final, after = (automaton.letters(held, len(memory)) for held in ends)
        accepted = np.isfinite(automaton.finish(memory, step, final, after))
        return (accepted | (memory == automaton.accepting)) == self.is_accepted

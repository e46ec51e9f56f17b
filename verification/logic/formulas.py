"""Properties, and the formulas of linear temporal logic that they are about."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

Valuation = Mapping[str, np.ndarray]
RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
UNIT_REWARDS = "1 a step"  # what T sums on a model file; no file can give a reward model this name


@dataclasses.dataclass(frozen=True)
class Formula:
    """A state formula, or a path formula if "U" occurs in it.

    "U" holds if its second operand holds at some step from `first` to `last`, and its first
    operand at every step before that one. X, F, G, W and R are written with it.
    """

    operator: str  # "label", "true", "!", "&", "|", "<=>" or "U"
    operands: tuple[Formula, ...] = ()
    name: str = ""
    first: int = 0
    last: int | None = None

    def __invert__(self) -> Formula:
        return self.operands[0] if self.operator == "!" else Formula("!", (self,))

    def __and__(self, other: Formula) -> Formula:
        return other if self == TRUE else Formula("&", (self, other))

    def __or__(self, other: Formula) -> Formula:
        return Formula("|", (self, other))

    def __str__(self) -> str:
        """In PRISM's syntax. Runs store the text of a state formula, so it must not change."""
        if not self.operands:
            return f'"{self.name}"' if self.operator == "label" else "true"
        if self == ~TRUE:
            return "false"
        if self.operator == "!":
            return f"(! {self.operands[0]})"
        if self.operator == "<=>":
            left, right = self.operands
            return str((left & right) | (~left & ~right))
        return "(" + f" {self.operator}{self.bounds} ".join(map(str, self.operands)) + ")"

    @property
    def bounds(self) -> str:
        """The step bounds, in PRISM's syntax."""
        if self.last is None:
            return f">={self.first}" if self.first else ""
        return f"[{self.first},{self.last}]" if self.first else f"<={self.last}"

    def walk(self) -> Iterator[Formula]:
        yield self
        for operand in self.operands:
            yield from operand.walk()

    @functools.cached_property
    def is_state_formula(self) -> bool:
        return self.operator != "U" and all(part.is_state_formula for part in self.operands)

    @functools.cached_property
    def lookahead(self) -> float:
        """The last step whose labels can matter; infinite if there is none."""
        depths = [part.lookahead for part in self.operands]
        if self.operator != "U":
            return max(depths, default=0)
        last = np.inf if self.last is None else self.last
        return max(last - 1 + depths[0], last + depths[1])

    @functools.cached_property
    def is_co_safe(self) -> bool:
        """Whether its syntax shows that finitely many steps prove it, if a path satisfies it."""
        if self.operator == "!":
            return self.operands[0].is_safe
        if self.operator == "<=>":
            return self.lookahead < np.inf
        return all(part.is_co_safe for part in self.operands)

    @functools.cached_property
    def is_safe(self) -> bool:
        """Whether its syntax shows that finitely many steps refute it, if a path violates it."""
        if self.operator in ("!", "<=>"):
            return self.operands[0].is_co_safe if self.operator == "!" else self.is_co_safe
        is_unbounded = self.operator == "U" and self.last is None
        return not is_unbounded and all(part.is_safe for part in self.operands)

    @property
    def negated(self) -> bool:
        """Whether its automaton accepts its negation, which is then the co-safe one of the two."""
        if self.operator == "!":
            return not self.operands[0].negated
        return self.is_safe and not self.is_co_safe

    def holds(self, labels: Valuation, size: int) -> np.ndarray:
        """bool [size], where a state formula holds. A label is bool [size], or one bool for all."""
        truth = self._truth(lambda name: 2 * np.asarray(labels[name], np.int8) - np.int8(1))
        return np.broadcast_to(truth > 0, size)

    def surely(self, given: Mapping[str, bool]) -> bool:
        """True only if a state formula holds whatever the labels that are not given may be."""
        return bool(self._truth(lambda name: 2 * given[name] - 1 if name in given else 0) > 0)

    def _truth(self, label: Callable[[str], Any]) -> Any:
        """Kleene's logic: 1 is true, -1 is false and 0 is unknown."""
        if not self.operands:
            return label(self.name) if self.operator == "label" else np.int8(1)
        parts = (part._truth(label) for part in self.operands)
        if self.operator == "!":
            return -next(parts)
        combine: Any = {"&": np.minimum, "|": np.maximum, "<=>": np.multiply}[self.operator]
        return functools.reduce(combine, parts)


TRUE = Formula("true")


def label(name: str) -> Formula:
    return Formula("label", name=name)


def until(left: Formula, right: Formula, first: int = 0, last: int | None = None) -> Formula:
    return Formula("U", (left, right), first=first, last=last)


@dataclasses.dataclass(frozen=True)
class RewardFormula:
    """The sum of discount ** t times the reward of step t, over at most `steps` steps.

    With a `goal`, the sum ends where it first holds, and is infinite if it never does.
    """

    rewards: str | None = None  # the reward model's name; None is the default one
    goal: Formula | None = None  # a state formula
    steps: int | None = None
    discount: float = 1.0

    @property
    def ends_with_episode(self) -> bool:
        """Whether the sum is finite on every episode, whatever its labels are."""
        names = ("terminated", "truncated", "timeout")
        endings = ({"reset": True} | {name: name == end for name in names} for end in names)
        return self.goal is None or all(map(self.goal.surely, endings))

    @property
    def is_total(self) -> bool:
        """Whether this is a plain C."""
        return self.goal is None and self.steps is None and self.discount == 1


@dataclasses.dataclass(frozen=True)
class Threshold:
    relation: str  # one of RELATIONS
    bound: float

    def decide(self, lower: float, upper: float) -> str:
        """The verdict on a value in this interval: "holds", "violated" or "undecided"."""
        ends = [RELATIONS[self.relation](end, self.bound) for end in (lower, upper)]
        return "holds" if all(ends) else "undecided" if any(ends) else "violated"


@dataclasses.dataclass(frozen=True)
class Property:
    text: str
    path: Formula | RewardFormula
    optimum: str | None = None  # "min" or "max"
    threshold: Threshold | None = None
    name: str | None = None

    @property
    def kind(self) -> str:
        return "P" if isinstance(self.path, Formula) else "R"

    @property
    def reads_rewards(self) -> bool:
        return isinstance(self.path, RewardFormula) and self.path.rewards != "steps"

    @property
    def labels(self) -> tuple[str, ...]:
        """The names that it reads, built-in ones included."""
        whole = self.path if isinstance(self.path, Formula) else self.path.goal or TRUE
        return tuple(dict.fromkeys(part.name for part in whole.walk() if part.operator == "label"))

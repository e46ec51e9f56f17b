"""Finds a few rules that hold before failures, and seldom otherwise.

Sequential covering finds those for the steps shortly before. One more may be about an early step.

A rule is scored on steps, where a condition on noise gains nothing; on whole episodes it would
pick out the long ones. Each failure counts as one draw from the steps before it, so a score is a
log-likelihood ratio, and few failures support only short rules.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from wae_mdp.safety.explanation.rules import Condition, Rule, holds
from wae_mdp.safety.monitoring.outcomes import Outcomes, draw

MAX_RULES, MAX_CONDITIONS, MAX_LISTED = 3, 3, 6  # the last is of the values after `in`
MAX_VARIABLES = 24  # that are searched, of those that score best alone
FAILING_STEPS, USUAL_STEPS, THRESHOLDS = 4000, 12_000, 48
MIN_GAIN, MIN_RELATIVE_GAIN = 8.0, 0.04  # of a condition: in nats, and over the rule without it
SIMPLER = 1.02  # by which a later form of condition must beat an earlier one
MIN_LIFT = 1.5  # how much more often a rule holds before failures than at any step
MIN_KEPT = 0.6  # of the steps before failures that a rule covers, by a condition on the last one
ALIKE = 0.5  # of the highest lift, for a value to be listed with it
COVERED, MIN_UNCOVERED = 0.2, 0.05  # a share of an episode's weight, and one of the failures
EARLY_STEPS = (0, 0.25, 0.5, 0.75)  # as shares of an episode, of which one may get a rule
MIN_EARLY_LEAD, MIN_EARLY_SHARE = 1.5, 0.5  # a factor on the first rule's; of the failures

Searcher = Callable[[np.ndarray, np.ndarray], "_Search"]  # from two weights [V]


class Found(NamedTuple):
    rules: list[Rule]
    ranked: list[int]  # the variables of the rules, and then those that score best alone


def find_rules(outcomes: Outcomes, values: np.ndarray, is_discrete: np.ndarray) -> Found:
    """`values` [V, variables] are those of each observation. The last variable is the step."""

    def search(failing: np.ndarray, usual: np.ndarray) -> _Search:
        failures = np.count_nonzero(np.bincount(outcomes.episode, failing))
        pair = values[draw(failing, FAILING_STEPS), :-1], values[draw(usual, USUAL_STEPS), :-1]
        return _Search(*pair, int(failures), is_discrete)

    rules, ranked = _shortly_before(outcomes, values, search)
    for step in sorted({int(share * np.median(outcomes.settled_at)) for share in EARLY_STEPS}):
        there = outcomes.is_open & (outcomes.step == step)
        if (failing := there & outcomes.failed[outcomes.episode]).any():
            early = search(failing, there)
            rule = [Condition(values.shape[1] - 1, "in", [step]), *early.best_rule(lift=1)]
            if rule[1:] and _is_early_sign(outcomes, values, rule, rules):
                rules, ranked = [*rules, rule], ranked + early.telling
                break
    named = [part.variable for rule in rules for part in rule]
    return Found(rules, list(dict.fromkeys(named + ranked or range(len(is_discrete)))))


def _shortly_before(outcomes: Outcomes, values: np.ndarray, search: Searcher) -> Found:
    """Of the failures that are events. Where time ran out, the last steps tell nothing."""
    weights = outcomes.before_failure(outcomes.shortly) * ~outcomes.is_late[outcomes.episode]
    rules, ranked, least = list[Rule](), list[int](), MIN_UNCOVERED * outcomes.failed.sum()
    while len(rules) < MAX_RULES and weights.sum() > least:
        current = search(weights, outcomes.is_open)
        ranked = ranked or current.telling
        if rule := current.best_rule():
            last = search(weights * (outcomes.steps_left == 1), outcomes.is_open)
            rule = current.completed(rule, last)
        if not rule or rule in rules:
            break
        rules.append(rule)
        covered = np.bincount(outcomes.episode, weights * holds(rule, values)) >= COVERED
        weights = weights * ~covered[outcomes.episode]
    return Found(rules, ranked)


def _is_early_sign(outcomes: Outcomes, values: np.ndarray, rule: Rule, others: list[Rule]) -> bool:
    failed = outcomes.failed
    own, *later = (outcomes.leads(holds(one, values)) for one in [rule, *others[:1]])
    lead, *other_leads = (np.median(leads[failed & (leads > 0)]) for leads in [own, *later])
    is_common = np.mean(own[failed] > 0) >= MIN_EARLY_SHARE
    is_risky = failed[own > 0].mean() >= min(MIN_LIFT * failed.mean(), (1 + failed.mean()) / 2)
    return is_common and is_risky and lead >= MIN_EARLY_LEAD * max(other_leads, default=0)


class _Search:
    """`failing` and `usual` [·, variables] are steps before so many `failures`, and any steps."""

    def __init__(
        self, failing: np.ndarray, usual: np.ndarray, failures: float, is_discrete: np.ndarray
    ) -> None:
        self._samples, self._failures, self._is_discrete = (failing, usual), failures, is_discrete
        alone = [self._best((), [variable])[0] for variable in range(failing.shape[1])]
        self.variables = np.argsort(np.negative(alone), kind="stable")[:MAX_VARIABLES].tolist()
        least = max(MIN_GAIN, MIN_RELATIVE_GAIN * max(alone, default=0))
        self.telling = [v for v in self.variables if alone[v] >= least] or self.variables

    def best_rule(self, lift: float = MIN_LIFT) -> Rule:
        """Adds conditions greedily, and after each chooses the earlier ones anew."""
        rule = list[Condition]()
        for _ in range(MAX_CONDITIONS):
            if not (added := self._addition(rule)):
                break
            rule += added
            for _ in rule[1:]:
                rule = rule[1:] + self._addition(rule[1:])
        failing, usual = (holds(rule, values).mean() for values in self._samples)
        return sorted(rule, key=lambda part: part[:2]) if failing >= lift * usual else []

    def completed(self, rule: Rule, last: _Search) -> Rule:
        """With a condition that only the `last` step needs, such as a gust, if that is common."""
        used = {part.variable for part in rule}
        longer = [*rule, *last._addition(rule, used)][:MAX_CONDITIONS]
        kept, before = (holds(one, self._samples[0]).mean() for one in (longer, rule))
        return longer if kept >= MIN_KEPT * before else rule

    def _addition(self, rule: Rule, barred: Collection[int] = ()) -> list[Condition]:
        """The best condition to add, if it gains enough."""
        before = float(self._score(*(holds(rule, values).sum() for values in self._samples)))
        score, best = self._best(rule, [v for v in sorted(self.variables) if v not in barred])
        return best if score - before >= max(MIN_GAIN, MIN_RELATIVE_GAIN * before) else []

    def _best(self, rule: Rule, variables: Sequence[int]) -> tuple[float, list[Condition]]:
        inside = [holds(rule, values) for values in self._samples]
        top, best = 0.0, []
        for variable in variables:
            pair = (x[rows, variable] for x, rows in zip(self._samples, inside, strict=True))
            forms = self._listed if self._is_discrete[variable] else self._bounded
            for score, condition in forms(variable, *pair):
                if score > SIMPLER * top:
                    top, best = score, [condition]
        return top, best

    def _bounded(
        self, variable: int, failing: np.ndarray, usual: np.ndarray
    ) -> Iterator[tuple[float, Condition]]:
        deviation = self._samples[1][:, variable].std()
        for absolute in [False, True][: 1 + (failing.min() < 0 < failing.max())]:
            pair = [np.sort(abs(x) if absolute else x) for x in (failing, usual)]
            bounds = _round_bounds(pair[0], deviation)
            narrow = bounds.astype(np.float32)
            counts = {
                ">=": [len(x) - np.searchsorted(x, narrow, "left") for x in pair],
                "<=": [np.searchsorted(x, narrow, "right") for x in pair],
            }
            for relation, inside in counts.items():
                scores = self._score(*inside)
                bound = float(bounds[scores.argmax()]) + 0
                yield scores.max(), Condition(variable, relation, bound, absolute)

    def _listed(
        self, variable: int, failing: np.ndarray, usual: np.ndarray
    ) -> Iterator[tuple[float, Condition]]:
        """The values with the highest lift, as many as gain."""
        values, before = np.unique(failing, return_counts=True)
        ordered = np.sort(usual)
        anywhere: Any = np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values)
        lifts = before / (anywhere + USUAL_STEPS / self._failures)
        order = np.argsort(-lifts)[: min(MAX_LISTED, np.sum(lifts >= ALIKE * lifts.max()))]
        for count, score in enumerate(
            self._score(before[order].cumsum(), anywhere[order].cumsum())
        ):
            yield score, Condition(variable, "in", np.sort(values[order[: count + 1]]).tolist())

    def _score(self, failing: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """From how many steps of each sample meet a rule."""
        p, q = failing / FAILING_STEPS, (usual + 0.5) / (USUAL_STEPS + 1)
        return (p > q) * self._failures * (special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q))


def _round_bounds(ordered: np.ndarray, deviation: float) -> np.ndarray:
    """Quantiles with two significant digits, or more where the values lie far from 0."""
    quantiles = ordered[np.linspace(0, len(ordered) - 1, THRESHOLDS).astype(int)].astype(float)
    sizes = np.clip(abs(quantiles), 1e-3 * deviation + 1e-30, 3 * deviation + 1e-30)
    digits = 1 - np.floor(np.log10(sizes)).astype(int)
    return np.unique(
        [round(q, d) for q, d in zip(quantiles.tolist(), digits.tolist(), strict=True)]
    )

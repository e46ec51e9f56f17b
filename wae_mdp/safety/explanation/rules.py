"""Rules: conjunctions of conditions on one observation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wae_mdp.inputs.columns import Columns
from wae_mdp.safety.monitoring.measurement import HeldOut
from wae_mdp.safety.monitoring.outcomes import Outcomes


class Variables:
    """What a rule may read: the named columns, the labels, and last the step."""

    def __init__(self, columns: Columns, label_names: Sequence[str]) -> None:
        self._columns, self.first_label = columns, len(columns.names)
        self.names = [*columns.names, *(f'"{name}"' for name in label_names), "step"]
        self.is_discrete = np.r_[columns.is_discrete, np.ones(len(label_names) + 1, bool)]

    def of(self, observations: Any, outcomes: Outcomes) -> np.ndarray:
        """[V, D] -> [V, variables] float32."""
        steps = outcomes.step.astype(np.float32)
        return np.column_stack([self._columns.of(observations), outcomes.traces.labels, steps])


class Condition(NamedTuple):
    variable: int
    relation: str  # >=, <= or in
    value: Any  # a number, or a list of them
    absolute: bool = False  # it is about the variable's absolute value

    def holds(self, values: np.ndarray) -> np.ndarray:
        """[B, variables] -> [B] bool."""
        own = abs(values[:, self.variable]) if self.absolute else values[:, self.variable]
        if self.relation == "in":
            return np.isin(own, self.value)
        return own >= self.value if self.relation == ">=" else own <= self.value

    def text(self, variables: Variables) -> str:
        name = variables.names[self.variable]
        if variables.first_label <= self.variable < len(variables.names) - 1:
            return name if self.value == [1] else f"not {name}"
        if self.relation != "in":
            return f"{f'abs({name})' if self.absolute else name} {self.relation} {self.value:.10g}"
        listed = ", ".join(f"{value:.10g}" for value in self.value)
        return f"{name} == {listed}" if len(self.value) == 1 else f"{name} in ({listed})"


Rule = Sequence[Condition]


def holds(rule: Rule, values: np.ndarray) -> np.ndarray:
    """[B, variables] -> [B] bool."""
    return np.all([np.ones(len(values), bool), *(part.holds(values) for part in rule)], 0)


def rule_entry(
    rule: Rule, variables: Variables, held: HeldOut, leads: np.ndarray
) -> dict[str, Any]:
    """`leads` [E] are the steps from where an episode first met it to the outcome, or 0."""
    met, failed = leads > 0, held.failed
    return {
        "rule": " and ".join(part.text(variables) for part in rule),
        "observations": list(dict.fromkeys(variables.names[part.variable] for part in rule)),
        "risk": held.share(failed, met),
        "share_of_failures": held.share_of_failures(met),
        "lead_time": float(np.median(leads[met & failed])) if np.any(met & failed) else None,
    }

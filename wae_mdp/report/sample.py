"""The first held-out episodes of one policy, with its model's state and the risk at each step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from verification import monitor
from verification.io.descriptions import Descriptions, column_names, held_labels
from verification.logic.parser import parse
from verification.solvers import checking
from verification.statistical.evidence import Evidence, knows
from verification.statistical.quantities import RETURN
from verification.statistical.traces import read_traces, shard_path
from wae_mdp.safety.failure import Failure
from wae_mdp.safety.monitoring.outcomes import Outcomes
from wae_mdp.safety.risk import Risk
from wae_mdp.storage import run_folder
from wae_support.files import read_arrays

MAX_WORK = 2e8  # entries × steps of one check, past which only step 0 is compared
MAX_RISKS = 2e7  # states × steps, past which a run without a monitor shows no risk
LEAST_FAMILIAR, SHOWN_COLUMNS = 6, 8


class Sample:
    """V observations, of which the run keeps the named columns of those `at` [K]."""

    def __init__(self, evidence: Evidence, certificate: dict[str, Any]) -> None:
        self._kept = kept = read_arrays(evidence.run / run_folder.SAMPLE)
        self.policy = str(kept.get("policy", "latent"))
        self.model, self.index = evidence.models[self.policy], kept["index"]
        self.descriptions = Descriptions(evidence, self.policy)
        path = shard_path(evidence.run, run_folder.SAMPLED if "policy" in kept else "latent", 0)
        self._traces = read_traces(path, evidence.owner(self.policy))
        known = self.index[kept["at"]] >= 0
        self.at, self.observations = kept["at"][known], kept["observations"][known]
        self.columns = column_names(evidence, kept["columns"])
        failure = self._failure(certificate, evidence.label_names)
        self.outcomes = Outcomes(failure, self._traces) if failure else None
        self.risks = self._risks("monitor" in certificate)

    def _failure(self, certificate: dict[str, Any], names: Sequence[str]) -> Failure | None:
        if declared := certificate.get("failure"):
            return Failure(parse(declared["property"], names), declared["satisfies"])
        claimed = (parse(entry["property"], names) for entry in certificate["claims"])
        return Failure.declared([p for p in claimed if knows(self.model, p)], self._traces)

    def _risks(self, is_monitored: bool) -> np.ndarray | None:
        """[V] the monitor's, or else the model's. None where there is no risk to show."""
        outcomes, model = self.outcomes, self.model
        if not outcomes or not outcomes.failed.any():
            return None
        if is_monitored or len(model.states) * model.horizon > MAX_RISKS:
            return self._kept.get("risks")
        return outcomes.risks(Risk(model, outcomes.failure), self.index)

    def returns(self) -> tuple[np.ndarray, np.ndarray]:
        """At a few steps of each episode: the model's value from there, and what followed."""
        traces, model, prop, pairs = self._traces, self.model, parse(RETURN, ()), []
        shares = [0.0] if len(model.rows) * model.horizon > MAX_WORK else [0, 0.15, 0.4, 0.7]
        for step in {int(share * np.median(traces.lengths)) for share in shares}:
            states = self.index[traces.firsts[traces.lengths > step] + step]
            result = checking.check(model.from_step(step), prop)
            predicted = ((result.state_lower + result.state_upper) / 2).round(7)[states]
            observed = monitor.evaluate(prop, traces.suffixes(step))
            pairs.append(np.stack([predicted, observed])[:, states >= 0])
        predicted, observed = np.concatenate(pairs, axis=1)
        return predicted, observed

    def least_familiar(self) -> list[dict]:
        """Of the visited codes, by the prior, with the decoder's picture of each."""
        if "typical" not in self._kept:  # a run of format 1, or of images
            return []
        seen, unfamiliarity = np.unique(self.index[self.at]), self._kept["unfamiliarity"]
        _, firsts = np.unique(-unfamiliarity[seen], return_index=True)
        return [
            {
                "state": self.model.states[state],
                "unfamiliarity": unfamiliarity[state],
                "labels": held_labels(self.model, state),
                "typical": self._kept["typical"][state, :SHOWN_COLUMNS].tolist(),
            }
            for state in seen[firsts[:LEAST_FAMILIAR]]
        ]

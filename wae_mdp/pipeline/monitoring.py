"""The monitor and the rules of a run that declares a failure. Both are about the teacher.

They are fitted on the episodes that fitted its model. Others calibrate the monitor, and held-out
ones measure both.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reinforcement_learning import rollout
from reinforcement_learning.rollout import Episodes
from reinforcement_learning.simulation.seeds import Purpose, episode_seeds
from verification.logic.parser import parse
from wae_mdp.abstraction.settings import ExtractionSettings
from wae_mdp.inputs.columns import Columns
from wae_mdp.inputs.task import Task
from wae_mdp.inputs.traces import make_traces
from wae_mdp.latent.model import LatentModel
from wae_mdp.safety.explanation.induction import find_rules
from wae_mdp.safety.explanation.rules import Condition, Variables, holds, rule_entry
from wae_mdp.safety.failure import Failure
from wae_mdp.safety.monitoring.calibration import UNFAMILIAR_SHARE
from wae_mdp.safety.monitoring.measurement import HeldOut, measure
from wae_mdp.safety.monitoring.monitor import Monitor, SavedMonitor
from wae_mdp.safety.monitoring.outcomes import Outcomes
from wae_mdp.storage import run_folder
from wae_support.files import digest

# Calibration plays for so many failures, in so many steps or half as many episodes as fitted.
CALIBRATION_FAILURES, CALIBRATION_STEPS = 700, 120_000
MIN_CALIBRATION_EPISODES = 150  # which `unfamiliar` needs, also where none fails
CALIBRATION_SHARE = 0.2  # of the steps that fitting left
TYPICAL_EPISODES, PLOTTED_VARIABLES = 20, 5


def build(
    run: Path, task: Task, model: LatentModel, fitting: Episodes, fit: ExtractionSettings, seed: int
) -> dict[str, Any] | None:
    """Saves the monitor, and returns what `Watcher` needs. None if no claim declares a failure."""
    traces, observations = make_traces(fitting, task.labels.names), fitting.observations()
    if not (failure := Failure.declared(task.properties, traces)):
        return None
    outcomes, variables = Outcomes(failure, traces), _variables(task)
    found = find_rules(outcomes, variables.of(observations, outcomes), variables.is_discrete)
    seeds = episode_seeds(seed, Purpose.CALIBRATE, _calibration_size(task, outcomes))
    episodes = rollout.play(task.pool, task.teacher, seeds)
    calibration = Outcomes(failure, make_traces(episodes, task.labels.names))
    monitor = Monitor.fitted(model, outcomes, observations, task.pool.horizon)
    monitor, promised = monitor.calibrated(calibration, episodes.observations(), fit.alarm_recall)
    with run_folder.contents(run).writing(run_folder.MONITOR) as path:
        monitor.save(path)
    return {
        "failure": {"property": failure.prop.text, "satisfies": failure.satisfies},
        "monitor": {
            "wanted": fit.alarm_recall,
            "promised": promised,
            "threshold": monitor.alarm_threshold,
            "unfamiliar_level": max(UNFAMILIAR_SHARE, 1 / (len(seeds) + 1)),
            "cells": monitor.cells.count,
            "fitted_on": _counts(outcomes.failed),
            "calibrated_on": _counts(calibration.failed),
            "sha256": digest(path),
        },
        "rules": found.rules,
        "plotted": [v for v in found.ranked if v < variables.first_label][:PLOTTED_VARIABLES],
    }


class _Example(NamedTuple):
    seed: int
    values: np.ndarray  # [steps, 2 + plotted]: whether a rule holds, and the risk, come first


class Watcher:
    """Follows the teacher's held-out episodes with the saved monitor and the rules."""

    def __init__(self, run: Path, task: Task, record: dict[str, Any]) -> None:
        self._task, self._record, self._variables = task, record, _variables(task)
        declared = record["failure"]
        self.failure = Failure(
            parse(declared["property"], task.labels.names), declared["satisfies"]
        )
        self._rules = [[Condition(*part) for part in rule] for rule in record["rules"]]
        self._monitor = SavedMonitor(run / run_folder.MONITOR, task.pool.observations)
        self._seen: list[list[np.ndarray]] = []
        self._failing, self._typical = list[_Example](), list[_Example]()

    def watch(self, episodes: Episodes) -> np.ndarray:
        """[V] the risk at each observation, which is the outcome once that is settled."""
        traces = make_traces(episodes, self._task.labels.names)
        outcomes, observations = Outcomes(self.failure, traces), episodes.observations()
        told = self._monitor(observations, outcomes.step)
        values = self._variables.of(observations, outcomes)
        met = [holds(rule, values) for rule in self._rules]
        unfamiliar = np.logical_or.reduceat(told["unfamiliar"], traces.firsts)
        self._seen.append(
            [outcomes.failed, unfamiliar, *map(outcomes.leads, [told["alarm"], *met])]
        )
        risks = np.where(outcomes.is_open, told["risk"], outcomes.failed[outcomes.episode])
        shown = [outcomes.is_open & np.any(met, 0), risks, values[:, self._record["plotted"]]]
        self._keep_examples(outcomes, np.column_stack(shown))
        return risks

    def _keep_examples(self, outcomes: Outcomes, values: np.ndarray) -> None:
        """The first to fail, and the first that do not."""
        for kept, failed, most in (
            (self._failing, True, 1),
            (self._typical, False, TYPICAL_EPISODES),
        ):
            for episode in np.flatnonzero(outcomes.failed == failed)[: most - len(kept)]:
                own = (outcomes.episode == episode) & (outcomes.steps_left >= 0)
                kept.append(_Example(outcomes.traces.seeds[episode], values[own]))

    def facts(self, planned: int, confidence: float) -> dict[str, Any]:
        """The certificate's entries. Past the first `planned` episodes, only failures count."""
        failed, unfamiliar, alarm, *met = map(np.concatenate, zip(*self._seen, strict=True))
        held, later = HeldOut(failed, planned, 1 - confidence), int(failed[planned:].sum())
        measured = measure(held, alarm, unfamiliar, self._task.pool.horizon)
        return {
            "failure": self._record["failure"]
            | _counts(failed[:planned])
            | {"later_failures": later},
            "monitor": self._record["monitor"] | measured,
            "rules": [
                rule_entry(rule, self._variables, held, leads)
                for rule, leads in zip(self._rules, met, strict=True)
            ],
        }

    def examples(self) -> dict[str, np.ndarray]:
        """For the report: a failing episode, and then typical ones. Empty if none failed."""
        if not self._failing:
            return {}
        seeds, values = zip(*self._failing, *self._typical, strict=True)
        return {
            "seeds": np.array(seeds),
            "sizes": np.array(list(map(len, values))),
            "values": np.concatenate(values),
            "names": np.array([self._variables.names[v] for v in self._record["plotted"]], str),
        }


def _variables(task: Task) -> Variables:
    return Variables(Columns(task.pool.observations, task.observation_names), task.labels.names)


def _calibration_size(task: Task, fitted: Outcomes) -> int:
    count, length, rate = len(fitted.failed), fitted.traces.lengths.mean(), fitted.failed.mean()
    wanted = (
        min(CALIBRATION_FAILURES / rate, max(CALIBRATION_STEPS / length, count / 2)) if rate else 0
    )
    wanted = min(max(int(wanted), MIN_CALIBRATION_EPISODES), count)
    return task.affordable(wanted, length, CALIBRATION_SHARE)


def _counts(failed: np.ndarray) -> dict[str, int]:
    return {"episodes": len(failed), "failures": int(failed.sum())}

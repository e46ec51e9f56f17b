"""A verdict on the teacher alone, in a folder that training can complete."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any

from reinforcement_learning import rollout
from reinforcement_learning.simulation.seeds import Purpose, episode_seeds
from verification.statistical.evidence import Evidence
from wae_mdp.certification import admission, certificate, later_labels, replay_tests, sampling
from wae_mdp.certification.held_out import Player
from wae_mdp.certification.sampling import Goal, Limits, Workers
from wae_mdp.inputs.task import Task
from wae_mdp.pipeline import budget, issuing, resuming
from wae_mdp.pipeline.settings import RunSettings
from wae_mdp.storage import run_folder
from wae_support.errors import InputError
from wae_support.files import digest
from wae_support.progress import Reporter

PILOT_EPISODES, PILOT_SHARE = 16, 0.01  # at most, and of the budget
VERDICT_SHARE = 0.98  # of the budget; the replay of its episodes takes the rest


def certify_teacher(
    run: Path,
    settings: RunSettings,
    task: Task,
    reporter: Reporter,
    most: int,
    deadline: float = math.inf,
) -> dict[str, Any]:
    """Plays until the thresholds fall, within `most` episodes, the deadline and the task's budget.

    Without a threshold that episodes can decide, it plays --episodes.
    """
    given, seed = dataclasses.replace(settings.certificate, deployed="teacher"), settings.seed
    count = task.affordable(PILOT_EPISODES, task.pool.horizon, PILOT_SHARE)
    pilot = rollout.play(task.pool, task.teacher, episode_seeds(seed, Purpose.SELECT, count))
    faults, length = issuing.examine(given, seed, task, pilot), pilot.lengths.mean()
    resuming.claim(run, budget.settled(settings, task))
    issuing.keep_inputs(run, task)
    terms = certificate.declare(given, task, given.episodes, settings.policy_path)
    evidence = Evidence(run, terms, certificate.describe(task, seed, settings.policy_path))
    issuing.keep_episodes_only_under(evidence, run / run_folder.EPISODES)
    size = issuing.batch_size(task, length)
    evidence.facts["episodes_a_batch"] = issuing.later_batch_size(
        task, size, length * task.seconds_a_step
    )

    player, goal = (
        Player(run, task.pool, task.teacher, seed),
        Goal(evidence, task.properties, "teacher"),
    )
    with reporter.bar("certifying", min(most, goal.least or given.episodes), "episode") as bar:

        def play(limits: Limits, goal: Goal | None = None) -> int:
            workers = Workers.here(player)
            sampling.play(evidence, workers, ["teacher"], limits, task.properties, bar, goal)
            return len(evidence.seeds("teacher"))

        affordable = functools.partial(_affordable, evidence, task, length)
        if goal.pending:
            played = play(Limits(most, size, deadline, affordable), goal)
        else:
            played = play(Limits(min(most, given.episodes), size, math.inf, affordable))
        if admission.variety_faults(evidence):  # a few episodes may well be alike
            play(Limits(max(played, min(most, given.episodes)), size, math.inf, affordable))
    issuing.admit_episodes(evidence, player, task, faults, given.assume_independent)
    return issuing.issue(evidence, task.properties)


def continue_verdict(run: Path, settings: RunSettings, task: Task, reporter: Reporter) -> None:
    """Requires the task to be that of the folder's verdict, whose episodes get any new labels."""
    evidence, player = Evidence.of(run), Player(run, task.pool, task.teacher, settings.seed)
    if evidence.terms.hashes["teacher"] != task.teacher_hash:
        raise InputError(f"{run} holds a verdict on another teacher; {resuming.COMPARE}")
    if evidence.terms.hashes.get("shield") != (task.shield and digest(task.shield)):
        raise InputError(f"{run} holds a verdict with another --shield; {resuming.COMPARE}")
    added = later_labels.new_labels(evidence.facts["labels"], task.labels.texts)
    for name in evidence.facts["labels"].keys() - task.labels.texts.keys():
        raise InputError(f"{run} has the label {name!r}, which is a function; give it again")
    faults = admission.held_out_faults(evidence, player, admission.replayed_steps(task))
    replay_tests.overridden(faults, settings.certificate.assume_independent)
    task.labels.unset_at_start.update(evidence.facts["unset_at_start"])
    if added:
        later_labels.add(evidence, player, reporter)
        issuing.keep_inputs(run, task)
        issuing.issue(evidence, issuing.claimed(evidence))
    task.pool.steps_taken = 0


def _affordable(evidence: Evidence, task: Task, length: float) -> int:
    """How many more episodes the budget allows. `length` serves until some have been played."""
    (lengths,) = evidence.read("teacher", {"length": lambda traces: traces.lengths})
    steps = VERDICT_SHARE * task.budget - task.pool.steps_taken
    return int(steps / (lengths.mean() if len(lengths) else length))

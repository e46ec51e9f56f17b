"""The last stage of a distilled run: declare the claims, play the held-out episodes, issue."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from reinforcement_learning.rollout import Episodes
from reinforcement_learning.simulation.seeds import Purpose
from verification.logic.formulas import Property
from verification.statistical.evidence import Evidence
from verification.statistical.terms import latent_hash
from verification.statistical.traces import shard_path, write_traces
from wae_mdp.certification import certificate, sampling
from wae_mdp.certification.held_out import Batch, Player
from wae_mdp.certification.sampling import Goal, Limits, Workers
from wae_mdp.inputs.task import Task
from wae_mdp.inputs.traces import make_traces
from wae_mdp.pipeline import budget, issuing, monitoring
from wae_mdp.pipeline.second_process import SecondProcess
from wae_mdp.pipeline.settings import RunSettings
from wae_mdp.storage import run_folder
from wae_support.errors import InputError
from wae_support.files import digest, read_json, write_arrays
from wae_support.progress import Reporter

MAX_FACTOR, MAX_EXTRA_STEPS = 5, 200_000  # of each policy, to decide a threshold
WATCHED_FAILURES = 300  # that measure the monitor, unless the planned episodes have more
SAMPLED_EPISODES, SAMPLE_SHARE = 300, 0.2  # that are played again for the report; of the budget


def certify_run(
    run: Path,
    settings: RunSettings,
    task: Task,
    reporter: Reporter,
    second: SecondProcess | None = None,
) -> dict[str, Any]:
    """After distillation. A verdict on the teacher that the folder holds keeps its episodes."""
    record, given = read_json(run / run_folder.TRAINING), settings.certificate
    training = record["training"]
    if training["teacher_hash"] != task.teacher_hash:
        raise InputError(f"{run} holds an unfinished run of another teacher; pass --overwrite")
    task.pool.steps_taken = record["environment_steps"]
    task.labels.unset_at_start.update(record.get("unset_at_start", ()))
    length = (record["episode_length"] + training["teacher_length"]) / 2
    count, size = task.affordable(given.episodes, length, 1 / 2), issuing.batch_size(task, length)
    most = min(MAX_FACTOR * count, count + int(MAX_EXTRA_STEPS / length))
    most = max(count, task.affordable(most, length, 1 / 2))
    evidence, asked = _declare_distilled(run, settings, task, count)
    cut = budget.cut_note(task, count, given.episodes)
    evidence.facts |= {
        "model": record["model"],
        "notes": record["notes"] + [cut] * (count < given.episodes),
        "episodes_a_batch": issuing.later_batch_size(
            task, size, length * training["seconds_a_step"]
        ),
    }
    player = Player(run, task.pool, task.teacher, settings.seed)
    if second:
        player.played_ahead = lambda policy: second.episodes((policy, Purpose.HELD_OUT))
    workers, policies = Workers.here(player), evidence.policies
    watcher = (safety := record.get("safety")) and monitoring.Watcher(run, task, safety)
    with reporter.bar("certifying", len(policies) * count, "episode") as bar:
        if watcher:
            _watch(evidence, player, watcher, count, size, bar)
        else:
            again = task.affordable(SAMPLED_EPISODES, length, SAMPLE_SHARE)
            _sample(evidence, player, min(size, count), again, bar)
        sampling.play(evidence, workers, policies, Limits(count, size), asked, bar)
        goal = Goal(evidence, [prop for prop in asked if not prop.optimum], given.deployed)
        if goal.pending:
            bar.total = len(policies) * most
            sampling.play(evidence, workers, goal.policies, Limits(most, size), asked, bar, goal)
    if watcher:
        _watch_later_failures(evidence, player, watcher, task, count, size)
    issuing.admit_episodes(
        evidence, player, task, training["seeding_faults"], given.assume_independent
    )
    return issuing.issue(evidence, asked)


def _declare_distilled(
    run: Path, settings: RunSettings, task: Task, count: int
) -> tuple[Evidence, list[Property]]:
    """The run's evidence, and all that is asked of it."""
    hashes, facts = (
        {"latent": latent_hash(run)},
        certificate.describe(task, settings.seed, settings.policy_path),
    )
    if (run / run_folder.TEACHER_MODEL).exists():
        hashes[run_folder.TEACHER_MODEL] = digest(run / run_folder.TEACHER_MODEL)
    terms = certificate.declare(settings.certificate, task, count, settings.policy_path)
    asked, stale = list(task.properties), run / run_folder.EPISODES
    if (run / run_folder.CERTIFICATE).exists():
        earlier = Evidence.of(run)
        terms, asked, stale = earlier.terms, issuing.claimed(earlier) + asked, stale / "latent"
        facts |= {key: earlier.facts[key] for key in ("episodes", "independence")}
    deployed = settings.certificate.deployed
    evidence = Evidence(
        run, dataclasses.replace(terms, hashes=terms.hashes | hashes, deployed=deployed), facts
    )
    issuing.keep_episodes_only_under(evidence, stale)
    return evidence, asked


def _watch(
    evidence: Evidence, player: Player, watcher: monitoring.Watcher, count: int, size: int, bar: Any
) -> None:
    """The monitor and the rules are measured on the teacher's first `count` episodes."""
    for first in range(0, count, size):
        episodes = _played(evidence, player, Batch("teacher", first, min(size, count - first)), bar)
        risks = watcher.watch(episodes)
        if not first:
            _keep_sample(evidence, player, "teacher", episodes, risks=risks)


def _watch_later_failures(
    evidence: Evidence,
    player: Player,
    watcher: monitoring.Watcher,
    task: Task,
    count: int,
    size: int,
) -> None:
    """Failures among the later episodes are played again, which matters where they are rare."""
    (values,) = evidence.values("teacher", [watcher.failure.prop], 1.0)
    failing = np.flatnonzero(values == watcher.failure.satisfies)
    most = task.affordable(WATCHED_FAILURES, task.pool.horizon, SAMPLE_SHARE)
    seeds = evidence.seeds("teacher")[[number for number in failing[:most] if number >= count]]
    for first in range(0, 0 if task.pool.lockstep else len(seeds), size):
        watcher.watch(player.episodes("teacher", seeds[first : first + size]))
    evidence.facts |= watcher.facts(count, evidence.terms.confidence)
    if examples := watcher.examples():
        write_arrays(evidence.run / run_folder.EXAMPLES, examples)


def _sample(evidence: Evidence, player: Player, size: int, again: int, bar: Any) -> None:
    """Without a monitor, the report shows the first episodes of the policy that the run follows."""
    played = len(evidence.seeds(whose := evidence.followed()))
    if not (played and (evidence.run / run_folder.SAMPLE).exists()):
        batch = Batch(whose, 0, min(size, again, played) if played else size)
        _keep_sample(evidence, player, whose, _played(evidence, player, batch, bar))


def _played(evidence: Evidence, player: Player, batch: Batch, bar: Any) -> Episodes:
    """Those that the run has are played again, for their observations. The others join it."""
    policy, first, size = batch
    old, parts = min(max(len(evidence.seeds(policy)) - first, 0), size), []
    if old:
        parts.append(player.held_out(Batch(policy, first, old), bar.update))
    if old < size:
        parts.append(player.held_out(new := Batch(policy, first + old, size - old), bar.update))
        sampling.keep(evidence, new, player.traces(new, parts[-1]), ())
    return Episodes.joined(parts)


def _keep_sample(
    evidence: Evidence, player: Player, whose: str, episodes: Episodes, **more: np.ndarray
) -> None:
    traces = make_traces(episodes, evidence.label_names)
    write_traces(shard_path(evidence.run, run_folder.SAMPLED, 0), traces, evidence.owner(whose))
    write_arrays(evidence.run / run_folder.SAMPLE, player.sample(whose, episodes) | more)

"""A verdict on a teacher in a new folder, or more episodes of a finished run."""

import contextlib
import dataclasses
import hashlib
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reinforcement_learning.labelling.labels import is_expression
from reinforcement_learning.simulation.seeds import Purpose
from reinforcement_learning.tasks import teachers
from verification.logic.formulas import Property
from verification.logic.parser import parse
from verification.statistical import claims
from verification.statistical.evidence import Evidence, knows
from verification.statistical.terms import read_certificate
from wae_mdp.certification import (
    admission,
    certificate,
    environment,
    later_labels,
    replay_tests,
    sampling,
)
from wae_mdp.certification.finished_run import FinishedRun
from wae_mdp.certification.held_out import Player
from wae_mdp.certification.sampling import Goal, Limits
from wae_mdp.certification.settings import SamplingSettings
from wae_mdp.inputs.columns import spelt_out
from wae_mdp.parallel import executors
from wae_mdp.pipeline import issuing, resuming, teacher_verdict
from wae_mdp.pipeline.distillation import opened
from wae_mdp.pipeline.preparation import Extensions, label_definitions, property_texts
from wae_mdp.pipeline.settings import CertifySettings
from wae_mdp.storage import run_folder
from wae_support import command
from wae_support.errors import InputError, RunError
from wae_support.files import write_json
from wae_support.importing import is_function_name
from wae_support.processes import activity
from wae_support.progress import Reporter

DEFAULT_SECONDS = 300.0
MIN_OVERTIME = 60.0  # seconds past --max_seconds, for the first episodes and their replay
MAX_EPISODES = Purpose.HELD_OUT * 7  # the seeds that are left for them
FIRST_SECONDS = 1.0  # that a new run plays in this process, before workers are worth starting
MIN_REPLAYED = 100  # episodes of each policy, before new ones join them
# The flags of a run that may differ from those that it was made with
_FREE = {"--save_dir", "--import_module", "--policy_path", "--label", "--property"}
_FREE |= {"--property_file", "--deployed", "--assume_independent", "--python"}


def certify(
    settings: CertifySettings, extensions: Extensions, reporter: Reporter
) -> dict[str, Any]:
    """Returns the new certificate."""
    seconds = settings.sampling.max_seconds or math.inf
    deadline, overtime = time.time() + seconds, max(MIN_OVERTIME, seconds)
    try:
        with (
            activity.until(activity.DEADLINE, deadline),
            activity.until(activity.CUTOFF, deadline + overtime),
        ):
            return _certify(settings, extensions, reporter)
    except activity.OutOfTime:
        raise RunError(
            f"--max_seconds={seconds:g} and {overtime:g} s more were too few for the episodes that "
            "a certificate needs; those that were played are kept"
        ) from None


def _certify(
    settings: CertifySettings, extensions: Extensions, reporter: Reporter
) -> dict[str, Any]:
    run, wanted = Path(settings.run.save_dir or ""), settings.sampling
    seconds = wanted.max_seconds or (math.inf if wanted.max_episodes else DEFAULT_SECONDS)
    is_new = settings.run.overwrite or not (run / run_folder.CERTIFICATE).exists()
    if not (is_new and settings.run.env.env_name):
        read_certificate(run)
        _require_same_flags(run, settings)
    else:
        began = time.monotonic()
        found = _begin(run, settings, extensions, began + seconds, reporter)
        seconds -= time.monotonic() - began
        status = claims.exit_status(found["claims"])
        is_open = (
            wanted.width
            or status == claims.UNDECIDED
            or (wanted.max_episodes and not _has_verdict(found))
        )
        if settings.run.max_env_steps or seconds <= 0 or not is_open:
            return found
    with run_folder.locked(run):
        return _continue(Evidence.of(run), settings, extensions, seconds, reporter, is_new)


def _begin(
    run: Path,
    settings: CertifySettings,
    extensions: Extensions,
    deadline: float,
    reporter: Reporter,
) -> dict[str, Any]:
    """Under a budget of steps this process plays them all. Otherwise workers soon take over."""
    given, most = settings.run, settings.sampling.max_episodes or MAX_EPISODES
    if "--deployed" in settings.given and given.certificate.deployed != "teacher":
        raise InputError("a new run has no latent policy to deploy; train.py distils one")
    if not given.overwrite and resuming.has_trained(run):
        raise InputError(f"{run} holds an unfinished run; train.py resumes it")
    deployed = dataclasses.replace(given.certificate, deployed="teacher")
    given = dataclasses.replace(given, certificate=deployed)
    with opened(run, given, extensions) as task:
        teachers.announce(task.teacher, reporter)
        if not given.max_env_steps:
            deadline = min(deadline, time.monotonic() + FIRST_SECONDS)
        return teacher_verdict.certify_teacher(run, given, task, reporter, most, deadline)


def _continue(
    evidence: Evidence,
    settings: CertifySettings,
    extensions: Extensions,
    seconds: float,
    reporter: Reporter,
    is_new: bool,
) -> dict[str, Any]:
    given, facts, known = settings.run, evidence.facts, issuing.claimed(evidence)
    run_folder.contents(evidence.run).require_ours([run_folder.REPORT, run_folder.CERTIFICATE])
    labels = _new_labels(facts, settings, extensions)
    asked = [parse(text, [*facts["labels"], *labels]) for text in property_texts(given.certificate)]
    schedulers, teacher = (
        _new_schedulers(evidence, asked or known),
        extensions.teacher or given.policy_path,
    )
    source = FinishedRun(
        evidence.run,
        given.env.import_modules,
        teacher,
        given.env.factory,
        labels,
        schedulers,
        given.env.host,
    )
    deployed = (
        given.certificate.deployed if "--deployed" in settings.given else evidence.terms.deployed
    )
    with contextlib.closing((player := source.player(with_teacher=True)).pool):
        try:
            with contextlib.nullcontext() if labels else sampling.cut_off():
                if not is_new:
                    _require_replay(evidence, player, given.certificate.assume_independent)
        except activity.OutOfTime:
            if labels:
                raise
            reporter.say("--max_seconds passed while old episodes were replayed; none is added")
            return issuing.issue(evidence, known + asked, deployed)
        if labels:
            later_labels.add(evidence, player, reporter)
        facts["schedulers"] = facts["schedulers"] | schedulers
        wanted, watched = settings.sampling, asked or known
        goal = Goal(evidence, watched, deployed, wanted.width, _narrowed(asked, known))
        # With nothing to decide and no limit given, it narrows the intervals for the default time.
        has_had_its_job = labels or is_new or any(prop.threshold for prop in watched)
        if (
            wanted.width
            or wanted.max_episodes
            or wanted.max_seconds
            or goal.pending
            or not has_had_its_job
        ):
            _play(evidence, source, player, goal, wanted, seconds, known + asked, reporter)
    if not evidence.terms.replay:  # a run of format 1 kept no command
        named = facts["teacher"] if is_function_name(facts["teacher"]) else None
        words = environment.replay_command(given.env, named)
        evidence.terms = dataclasses.replace(evidence.terms, replay=words)
    return issuing.issue(evidence, known + asked, deployed)


def _play(
    evidence: Evidence,
    source: FinishedRun,
    player: Player,
    goal: Goal,
    settings: SamplingSettings,
    seconds: float,
    properties: Sequence[Property],
    reporter: Reporter,
) -> None:
    batch, single = int(evidence.facts["episodes_a_batch"]), player.pool.settings.num_envs == 1
    seconds = min(seconds, activity.record[activity.DEADLINE] - time.time())
    limits = Limits(settings.max_episodes or MAX_EPISODES, batch, time.monotonic() + seconds)
    total = len(goal.policies) * (settings.max_episodes or goal.least)
    done = sum(len(evidence.seeds(policy)) for policy in goal.policies)
    count = settings.workers or (1 if single else None)
    with (
        executors.started(source, player, count, settings.ray_address) as workers,
        reporter.bar("certifying", total if total > done else None, "episode", done) as bar,
    ):
        sampling.play(evidence, workers, goal.policies, limits, properties, bar, goal)


def _has_verdict(found: dict[str, Any]) -> bool:
    return any("verdict" in claim for claim in found["claims"])


def _require_same_flags(run: Path, settings: CertifySettings) -> None:
    if not (named := set(settings.given) & set(command.kinds(type(settings.run))) - _FREE):
        return
    both = resuming.recorded_settings(run), settings.run
    for line in set.symmetric_difference(*(set(command.compared_arguments(s)) for s in both)):
        if (flag := command.name_of(line)) in named:
            raise InputError(f"{run} was made with another {flag}; {resuming.COMPARE}")


def _require_replay(evidence: Evidence, player: Player, assumed: bool) -> None:
    """Old episodes must still replay before new ones join them. An override is recorded at once."""
    facts = evidence.facts
    if not facts["independence"]["passed"]:
        return
    (lengths,) = evidence.read("teacher", {"length": lambda traces: traces.lengths})
    steps = lengths.mean() * min(2 * len(lengths), max(MIN_REPLAYED, facts["episodes_a_batch"]))
    faults = [
        replay_tests.Fault(
            f"the run's episodes no longer replay: {fault.what}",
            f"If the environment or the teacher has changed, {resuming.COMPARE}",
        )
        for fault in admission.held_out_faults(evidence, player, steps)
    ]
    if faults:
        facts["independence"] = certificate.independence(replay_tests.overridden(faults, assumed))
        write_json(evidence.run / run_folder.CERTIFICATE, facts)


def _new_labels(
    facts: dict[str, Any], settings: CertifySettings, extensions: Extensions
) -> dict[str, str]:
    given = label_definitions(settings.run.labels, extensions.labels)
    names = facts.get("observation_names", {})
    texts = {
        name: spelt_out(str(text), names) for name, text in given.items() if is_expression(text)
    }
    for name in given.keys() - texts.keys() - facts["labels"].keys():
        raise InputError(
            f"label {name!r}: a label that is added to a finished run must be an expression"
        )
    return later_labels.new_labels(facts["labels"], texts)


def _new_schedulers(evidence: Evidence, watched: Sequence[Property]) -> dict[str, str]:
    """For each min or max that the model has choices for, and whose scheduler has not played."""
    optima = {
        (p.path, p.optimum): p
        for p in watched
        if p.optimum and not claims.scheduler_of(evidence, p)
    }
    model = evidence.models.get("latent") if optima else None
    if model is None or model.policy.shape[1] == 1:
        return {}
    texts = [prop.text for prop in optima.values() if knows(model, prop)]
    return {f"scheduler-{hashlib.sha256(text.encode()).hexdigest()[:8]}": text for text in texts}


def _narrowed(asked: Sequence[Property], known: Sequence[Property]) -> Sequence[Property]:
    """What --width is about: what was asked, or else the certificate's probabilities."""
    followed = [prop for prop in known if prop.optimum is None]
    return asked or [prop for prop in followed if prop.kind == "P"] or followed

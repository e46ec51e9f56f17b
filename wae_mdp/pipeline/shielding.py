"""From a finished run to a shield for its teacher, and to a new run that certifies the two."""

import contextlib
import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from policies.networks.devices import CPU
from reinforcement_learning.labelling.labels import Labels, is_expression, read_definitions
from verification.logic.formulas import Property
from verification.logic.parser import parse
from verification.statistical import claims
from verification.statistical.evidence import Evidence
from verification.statistical.quantities import RETURN
from wae_mdp.certification.finished_run import FinishedRun
from wae_mdp.certification.held_out import Player
from wae_mdp.inputs.task import Task
from wae_mdp.pipeline import budget, issuing, resuming, teacher_verdict
from wae_mdp.pipeline.more_episodes import MAX_EPISODES
from wae_mdp.pipeline.settings import RunSettings
from wae_mdp.safety.failure import Failure
from wae_mdp.safety.shielding import effect
from wae_mdp.safety.shielding.network import MAX_FEATURES, Encoder, needs_encoder
from wae_mdp.safety.shielding.saved import Shielded, save_shield
from wae_mdp.safety.shielding.settings import ShieldSettings
from wae_mdp.safety.shielding.synthesis import Synthesis
from wae_mdp.storage import run_folder
from wae_support.errors import InputError
from wae_support.progress import Reporter

# Of the budget. The verdict gets what the two leave.
LEARNING_SHARE, PAIRED_SHARE = 0.55, 0.15


def shield(settings: ShieldSettings, source: FinishedRun, reporter: Reporter) -> dict[str, Any]:
    """Returns the certificate of the new run."""
    evidence, output = Evidence.of(source.run), Path(settings.output)
    if run_folder.SHIELD in evidence.terms.hashes:
        raise InputError(f"{source.run} is shielded already; name the run that it was made from")
    asked, failure = _claims(evidence, settings)
    given = _run_settings(evidence, source, settings, asked)
    _check_output(source.run, output, given)
    player = source.player(with_teacher=True)
    with contextlib.closing(player.pool), tempfile.TemporaryDirectory() as scratch, tf.device(CPU):
        task = _task(evidence, player, settings, given, asked)
        learning = int(LEARNING_SHARE * task.budget)
        synthesis = Synthesis(task, failure, _encoder(evidence, player), given.seed, learning)
        found = synthesis.run(reporter)
        save_shield(saved := Path(scratch, run_folder.SHIELD), synthesis.shield)
        shielded = Shielded(task.teacher, saved, task.pool)
        task = dataclasses.replace(task, teacher=shielded, shield=saved)
        output.mkdir(parents=True, exist_ok=True)
        with run_folder.locked(output):
            _check_output(source.run, output, given)
            return _certify(output, given, task, failure, found, reporter)


def exit_status(certificate: dict[str, Any]) -> int:
    """That of the claims, if the shield is shown to be safer."""
    own = {effect.SAFER: 0, effect.LESS_SAFE: claims.VIOLATED, effect.NOT_SHOWN: claims.UNDECIDED}
    statuses = claims.exit_status(certificate["claims"]), own[certificate["shield"]["verdict"]]
    return claims.VIOLATED if claims.VIOLATED in statuses else max(statuses)


def _claims(evidence: Evidence, settings: ShieldSettings) -> tuple[list[Property], Failure]:
    asked = [parse(text, evidence.label_names) for text in settings.properties]
    traces = next(evidence.shards("teacher"))[1]
    if asked:
        return asked, Failure.of(asked[0], traces)
    asked = [prop for prop in issuing.claimed(evidence) if not prop.optimum]
    if failure := Failure.declared(asked, traces):
        return asked, failure
    raise InputError(
        f"""{evidence.run} claims no probability; name one, as --property='P<=0.01 [F "crash"]'"""
    )


def _run_settings(
    evidence: Evidence, source: FinishedRun, settings: ShieldSettings, asked: list[Property]
) -> RunSettings:
    """What repeats the new run. They are only written: nothing that they name is loaded."""
    old = resuming.recorded_settings(evidence.run)
    texts = tuple(prop.text for prop in asked)
    labels = read_definitions(old.labels)
    later = {
        n: x for n, x in evidence.facts["labels"].items() if n not in labels and is_expression(x)
    }
    return dataclasses.replace(
        old,
        env=dataclasses.replace(old.env, host=source.host),
        policy_path=source.teacher if isinstance(source.teacher, str) else old.policy_path,
        labels=(*old.labels, *(f"{name}: {text}" for name, text in later.items())),
        seed=old.seed if settings.seed is None else settings.seed,
        overwrite=settings.overwrite,
        max_env_steps=None,
        certificate=dataclasses.replace(
            old.certificate, properties=texts, property_files=(), deployed="teacher"
        ),
    )


def _check_output(run: Path, output: Path, given: RunSettings) -> None:
    if run.resolve().is_relative_to(output.resolve()):
        raise InputError(f"--output must be a new folder, apart from {run}")
    if output.resolve().is_relative_to(run.resolve()):
        raise InputError(f"{output} lies in the run {run}; choose another --output")
    try:
        if not given.overwrite and any(
            (output / entry).exists() for entry in (run_folder.CERTIFICATE, run_folder.CHECKPOINT)
        ):
            raise InputError(f"{output} holds a run; choose another --output, or pass --overwrite")
        resuming.check_claim(output, given)
    except InputError as error:
        raise InputError(str(error).replace("--save_dir", "--output")) from error


def _task(
    evidence: Evidence,
    player: Player,
    settings: ShieldSettings,
    given: RunSettings,
    asked: list[Property],
) -> Task:
    pool, teacher, facts = player.pool, player.policy("teacher"), evidence.facts
    # The new run's labels have today's meaning, also where the old one is of format 1.
    pool.labels = Labels({**pool.labels.texts, **pool.labels.functions}, pool.observations)
    copies = (evidence.run / run_folder.TEACHER).glob("*")
    default, seconds = budget.choose(pool, teacher, RunSettings())
    if default * seconds > budget.TOLERATED_SECONDS:  # a shield may use more of it than a run does
        default = max(int(budget.SECONDS / seconds), budget.MIN_STEPS)
    return Task(
        pool,
        teacher,
        next((path for path in copies if path.name == facts["teacher"]), None),
        evidence.terms.hashes["teacher"],
        tuple({p.text: p for p in [*asked, parse(RETURN, ())]}.values()),
        settings.max_env_steps or default,
        given.certificate.observation_names,
        default_budget=default,
        teacher_seconds=seconds,
    )


def _encoder(evidence: Evidence, player: Player) -> Encoder | None:
    if not needs_encoder(player.pool.observations):
        return None
    if "latent" not in evidence.policies:
        raise InputError(
            f"a shield sees more than {MAX_FEATURES} features only through the run's encoder; "
            "distil the run first, with train.py"
        )
    return Encoder(player.model("latent").signature("encode"), evidence.facts["model"]["bits"])


def _certify(
    output: Path,
    given: RunSettings,
    task: Task,
    failure: Failure,
    found: dict[str, Any],
    reporter: Reporter,
) -> dict[str, Any]:
    given = dataclasses.replace(given, shield=str((output / run_folder.SHIELD).resolve()))
    paired = int(PAIRED_SHARE * task.budget)
    rest = dataclasses.replace(task, budget=task.budget - paired)
    teacher_verdict.certify_teacher(output, given, rest, reporter, MAX_EPISODES)
    evidence, planned = Evidence.of(output), given.certificate.episodes
    assert isinstance(task.teacher, Shielded)
    with reporter.bar("comparing", None, "episode") as bar:
        steps = max(paired, task.budget - task.pool.steps_taken)
        change = effect.measure(evidence, task, task.teacher, failure, planned, steps, bar.update)
    evidence.facts["shield"] = change | found | {"environment_steps": task.pool.steps_taken}
    return issuing.issue(evidence, task.properties)

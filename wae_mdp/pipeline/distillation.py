"""A whole run: train, fit, save, certify. A stage that an earlier attempt finished is skipped."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from policies.networks.devices import CPU, device_for
from reinforcement_learning.labelling.labels import is_expression
from reinforcement_learning.simulation.seeds import Purpose
from reinforcement_learning.tasks import teachers
from verification.io.tables import format_table
from verification.statistical.terms import read_certificate
from wae_mdp.certification import admission, replay_tests
from wae_mdp.certification.recording import record
from wae_mdp.inputs.task import Task
from wae_mdp.latent.images import images
from wae_mdp.latent.model import latent_size
from wae_mdp.pipeline import budget, certification, fitting, issuing, resuming, teacher_verdict
from wae_mdp.pipeline.preparation import Extensions, prepare
from wae_mdp.pipeline.second_process import SecondProcess
from wae_mdp.pipeline.settings import RunSettings
from wae_mdp.storage import run_folder
from wae_mdp.training.checkpoint import Checkpoint
from wae_mdp.training.trainer import Trainer
from wae_support.errors import RunError
from wae_support.files import write_json
from wae_support.progress import Reporter

MIN_SHARE_LEFT = 0.1  # of the budget, after a verdict on the teacher, for distilling to be worth it
TEACHER_FIT = "teacher", Purpose.FIT


def distil(
    run: Path, settings: RunSettings, extensions: Extensions, reporter: Reporter
) -> dict[str, Any]:
    """Returns the certificate. With --deployed=teacher, the verdict on the teacher comes first."""
    with opened(run, settings, extensions) as task:
        teachers.announce(task.teacher, reporter)
        settings = budget.settled(settings, task)
        if (run / run_folder.CERTIFICATE).exists() and not settings.overwrite:
            teacher_verdict.continue_verdict(run, settings, task, reporter)
        elif settings.certificate.deployed == "teacher" and (
            settings.overwrite or not resuming.has_trained(run)
        ):
            verdict = teacher_verdict.certify_teacher(run, settings, task, reporter, task.budget)
            reporter.show(
                format_table([claim for claim in verdict["claims"] if "verdict" in claim])
            )
            settings = dataclasses.replace(settings, overwrite=False)
            task.pool.steps_taken *= bool(settings.max_env_steps)  # a default budget is for each
            if task.pool.steps_taken > (1 - MIN_SHARE_LEFT) * task.budget:
                reporter.say("no steps are left to distil with; the same command goes on with more")
                return verdict
        with contextlib.closing(SecondProcess(settings, task, extensions.second_process)) as second:
            fit(run, settings, task, extensions, reporter, second)
            return certification.certify_run(run, settings, task, reporter, second)


@contextlib.contextmanager
def opened(
    run: Path, settings: RunSettings, extensions: Extensions, wait: float = 0
) -> Iterator[Task]:
    """Yields with the folder locked. Episodes play on the CPU, so that they replay anywhere."""
    resuming.check_claim(run, given := settings)
    if (run / run_folder.CERTIFICATE).exists() and not settings.overwrite:
        recorded = read_certificate(run)["labels"].items()
        kept = (f"{name}: {text}" for name, text in recorded if is_expression(text))
        settings = dataclasses.replace(settings, labels=(*kept, *settings.labels))
    with tf.device(CPU):
        task = prepare(resuming.with_recorded_budget(run, settings), extensions)
    run.mkdir(parents=True, exist_ok=True)
    try:
        with run_folder.locked(run, wait), tf.device(CPU):
            resuming.check_claim(run, given)  # again: another process may have just left
            yield task
    except (tf.errors.ResourceExhaustedError, tf.errors.UnknownError) as error:
        cause = error.message.splitlines()[0][-300:]
        raise RunError(f"TensorFlow could not write or allocate: {cause}") from error
    finally:
        task.pool.close()


def fit(
    run: Path,
    settings: RunSettings,
    task: Task,
    extensions: Extensions,
    reporter: Reporter,
    second: SecondProcess | None = None,
) -> None:
    """Leaves the policy and its model in the folder."""
    settings = budget.settled(settings, task)
    second = second or SecondProcess(settings, task, allowed=False)
    done = (run / run_folder.TRAINING).exists() and not settings.overwrite
    model, inputs = settings.model, task.pool.observations.size
    networks = [inputs, *model.encoder_layers], [latent_size(model, task.labels), *model.layers]
    batch_size = settings.training.batch(bool(images(task.pool.observations)))
    with tf.device(device_for(batch_size, *networks)):
        trainer = None if done else _ready(run, settings, task, extensions, reporter)
        resuming.claim(run, settings)
        if trainer:
            issuing.keep_inputs(run, task)
            run_folder.contents(run).claim(run_folder.LOGS, run_folder.CHECKPOINT)
            _train_beside(run, settings, trainer, extensions, reporter, second)
            lengths = trainer.progress.best_length, trainer.progress.teacher_length
            policy, given, seed = trainer.policy, settings.extraction, settings.seed
            ahead = functools.partial(second.episodes, TEACHER_FIT)
            samples = fitting.gather(task, policy, lengths, given, seed, reporter, ahead)
            second.forget(TEACHER_FIT)
            reporter.say("extracting the models")
            rewards = settings.certificate.reward_range
            fitted = fitting.build(run, task, policy, samples, given, rewards, seed)
            _record(run, settings, task, trainer, fitted)


def _train_beside(
    run: Path,
    settings: RunSettings,
    trainer: Trainer,
    extensions: Extensions,
    reporter: Reporter,
    second: SecondProcess,
) -> None:
    """The teacher plays during training, and the latent policy during extraction."""
    progress, count = trainer.progress, settings.certificate.episodes
    length = progress.teacher_length
    second.request(TEACHER_FIT, settings.extraction.episodes(length), length)
    if not (run / run_folder.CERTIFICATE).exists():
        second.request(("teacher", Purpose.HELD_OUT), count, length)
    _train(run, trainer, settings.training.max_steps, extensions, reporter)
    second.request(("latent", Purpose.HELD_OUT), count, progress.best_length, trainer.policy.model)
    second.finish()


def _ready(
    run: Path, settings: RunSettings, task: Task, extensions: Extensions, reporter: Reporter
) -> Trainer:
    """Writes nothing, so that input which only episodes show to be bad loses no earlier run."""
    checkpoint, given = Checkpoint(run / run_folder.CHECKPOINT), settings.certificate
    model = settings.model
    if settings.extraction.transitions == "network":  # it enumerates the codes, so none may grow
        model = dataclasses.replace(model, latent_size=latent_size(model, task.labels))
    parts = model, settings.objective, settings.training
    trainer = Trainer(
        task, settings.seed, parts, checkpoint, extensions.extra_loss, extensions.encoder
    )
    if settings.trained:
        trainer.restore(Checkpoint(resuming.trained_checkpoint(settings)))
    elif not settings.overwrite:
        trainer.restore(checkpoint)
    if trainer.progress.eval_episodes:
        reporter.say(f"resuming from step {trainer.progress.step}")
        return trainer
    pilot = trainer.measure_teacher(
        given.reward_range, lambda *x: reporter.say(budget.estimate(settings, task, *x))
    )
    if (
        settings.overwrite or not (run / run_folder.CERTIFICATE).exists()
    ):  # else it has been examined
        alike = replay_tests.variety_faults(admission.signatures(record(pilot, task.labels.names)))
        trainer.progress.seeding_faults = replay_tests.overridden(alike, given.assume_independent)
        trainer.progress.seeding_faults += issuing.examine(given, settings.seed, task, pilot)
    return trainer


def _record(
    run: Path, settings: RunSettings, task: Task, trainer: Trainer, fitted: dict[str, Any]
) -> None:
    """It marks the policy and the model as complete."""
    fitted["model"]["objective"] = settings.objective.objective
    fitted["training"] = dataclasses.asdict(trainer.progress)
    fitted["environment_steps"] = task.pool.steps_taken
    fitted["unset_at_start"] = sorted(task.labels.unset_at_start)
    run_folder.contents(run).claim(run_folder.TRAINING)
    write_json(run / run_folder.TRAINING, fitted)


def _train(
    run: Path, trainer: Trainer, max_steps: int, extensions: Extensions, reporter: Reporter
) -> None:
    logs, progress = tf.summary.create_file_writer(str(run / "logs")), trainer.progress
    with reporter.bar("training", max_steps, "step", progress.step) as bar:

        def on_round(point: dict[str, Any]) -> None:
            scalars = {f"loss/{name}": value for name, value in point["losses"].items()}
            scalars |= {
                f"evaluation/{k}": v for k, v in point.items() if isinstance(v, float | int)
            }
            with logs.as_default(step=point["step"]):
                for name, value in scalars.items():
                    tf.summary.scalar(name, value)
            if "shortfalls" in point:  # a full evaluation; a brief one's return is too noisy
                bar.set_postfix_str(
                    f"return {point['return']:.4g} of {progress.teacher_return:.4g}", False
                )
            bar.update(point["step"] - bar.n)
            if (bits := trainer.policy.model.size) > point["bits"]:
                behind = ", ".join(point["shortfalls"])
                reporter.say(f"behind the teacher in {behind}: the code grows to {bits} bits")
            if extensions.on_round:
                extensions.on_round(progress)

        trainer.train(on_round)
        bar.total = progress.step
    logs.close()

"""A whole run: train, fit, save, certify. A stage that an earlier attempt finished is skipped."""

import dataclasses
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from policies.saving import save_policy
from reinforcement_learning.seeds import Purpose, episode_seeds
from verification.evidence import POLICIES, Evidence
from verification.latent import load_latent
from verification.traces import read_traces, shard_path
from wae_mdp import certificate, independence, run_folder
from wae_mdp.checkpoint import Checkpoint
from wae_mdp.extraction import extract, gather
from wae_mdp.held_out import Player
from wae_mdp.latent_policy import Walks
from wae_mdp.refit import refit
from wae_mdp.saved_model import save_model
from wae_mdp.settings import RunSettings
from wae_mdp.task import Extensions, Task, prepare
from wae_mdp.training import Trainer
from wae_support.errors import InputError, RunError
from wae_support.files import atomic, read_json, remove, write_text
from wae_support.progress import Reporter

FIT_SHARE = 0.5  # of the steps that training left; the held-out episodes get the rest
STEPS_IN_A_FILE = 250_000


def distil(
    run: Path, settings: RunSettings, extensions: Extensions, reporter: Reporter
) -> dict[str, Any]:
    """Returns the certificate."""
    run_folder.check_claim(run, settings)
    task = prepare(settings, extensions)
    run.mkdir(parents=True, exist_ok=True)
    try:
        with run_folder.locked(run):
            run_folder.claim(run, settings)
            if not (run / run_folder.TRAINING).exists():
                _learn(run, settings, task, extensions, reporter)
            return _certify(run, settings, task, reporter)
    except (tf.errors.ResourceExhaustedError, tf.errors.UnknownError) as error:
        cause = error.message.splitlines()[0][-300:]
        raise RunError(f"TensorFlow could not write or allocate: {cause}") from error
    finally:
        task.pool.close()


def _learn(
    run: Path, settings: RunSettings, task: Task, extensions: Extensions, reporter: Reporter
) -> None:
    trainer = Trainer(settings, task, extensions, Checkpoint(run / run_folder.CHECKPOINT))
    progress, policy = trainer.progress, trainer.policy
    if progress.eval_episodes:
        reporter.say(f"resuming from step {progress.step}")
    else:
        trainer.measure_teacher(
            lambda *measured: reporter.say(_estimate(settings, task, *measured))
        )
    _train(run, trainer, settings.training.max_steps, reporter)

    fit, rng = settings.extraction, np.random.default_rng([settings.seed, Purpose.FIT])
    exploring = fit.exploration if policy.model.action_count > 1 else 0
    count = task.affordable(fit.fit_episodes, progress.best_length * (1 + exploring), FIT_SHARE)
    seeds = episode_seeds(settings.seed, Purpose.FIT, count + int(count * exploring))
    with reporter.bar("fitting", len(seeds), "episode") as bar:
        walks = gather(policy, task.pool, seeds, len(seeds) - count, bar.update)
    reporter.say("extracting the model")
    if fit.refit_steps:
        refit(policy.model, walks, fit.refit_steps, rng)
    known = settings.certificate.reward_range or ()
    extracted = extract(policy, task.pool.horizon, walks, task.properties, fit, known, rng)
    save_policy(run / "policy", policy, task.pool.observations, task.pool.actions)
    save_model(run / "model", policy, extracted)
    if task.teacher_file:
        run_folder.keep_teacher(run, task.teacher_file)

    length = walks[0].episodes.lengths.mean()
    record = {
        "training": dataclasses.asdict(progress),
        "refinement": extracted.refinement,
        "episode_length": length,
        "environment_steps": task.pool.steps_taken,
        "notes": _label_notes(task, walks),
        "model": {
            "objective": settings.objective.objective,
            "transitions": fit.transitions,
            "bits": policy.model.size,
            "latent_actions": policy.model.action_count,
            "states": len(extracted.mdp.states),
            "entries": len(extracted.mdp.rows),
            "fit_episodes": count,
            "reward_unit": float(policy.model.reward_unit.numpy()),
        },
    }
    write_text(run / run_folder.TRAINING, json.dumps(record))


def _train(run: Path, trainer: Trainer, max_steps: int, reporter: Reporter) -> None:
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
            if "return" in point:
                bar.set_postfix_str(
                    f"return {point['return']:.4g} of {progress.teacher_return:.4g}", False
                )
            bar.update(point["step"] - bar.n)

        trainer.train(on_round)
        bar.total = progress.step
    logs.close()


def _certify(run: Path, settings: RunSettings, task: Task, reporter: Reporter) -> dict[str, Any]:
    record, wanted = read_json(run / run_folder.TRAINING), settings.certificate.episodes
    if record["training"]["teacher_hash"] != task.teacher_hash:
        raise InputError(f"{run} holds an unfinished run of another teacher; pass --overwrite")
    task.pool.steps_taken = record["environment_steps"]
    length = record["episode_length"] + record["training"]["teacher_length"]
    count = task.affordable(wanted, length, 1.0)
    terms = certificate.declare(run, settings, task, count)
    plan = json.dumps(dataclasses.asdict(terms))
    if not (run / run_folder.PLAN).exists() or read_json(run / run_folder.PLAN) != json.loads(plan):
        remove(run / "episodes")
        (run / "episodes").mkdir()
        write_text(run / run_folder.PLAN, plan)

    player, began, at_once = (
        Player(run, task.pool, task.teacher),
        time.monotonic(),
        _batch(task, length / 2),
    )
    with reporter.bar("certifying", len(POLICIES) * count, "episode") as bar:
        for policy, first in ((p, first) for p in POLICIES for first in range(0, count, at_once)):
            if shard_path(run, policy, first).exists():
                bar.update(
                    len(read_traces(shard_path(run, policy, first), terms.hashes[policy]).seeds)
                )
                continue
            seeds = episode_seeds(
                settings.seed, Purpose.HELD_OUT, min(at_once, count - first), first
            )
            played = player.play(policy, seeds, bar.update)
            if (policy, first) == ("latent", 0):
                with atomic(run / run_folder.SAMPLE) as scratch, scratch.open("wb") as file:
                    np.savez_compressed(file, **played.sample())
            certificate.keep(run, terms, policy, first, played.traces())

    evidence, faults = Evidence(run, terms), list(record["training"]["seeding_faults"])
    for policy in POLICIES:
        (checksums,) = evidence.read(
            policy, {"signature": lambda traces: traces.measures["signature"]}
        )
        faults += independence.variety_faults(checksums)
    independence.require_none(faults, settings.certificate.assume_independent)
    notes = record["notes"]
    if count < wanted:
        notes.append(
            f"--max_env_steps={task.budget} allowed {count} of the {wanted} held-out episodes."
        )
    facts = certificate.describe(settings, task) | {
        "model": record["model"],
        "independence": {"passed": not faults, "overridden": list(dict.fromkeys(faults))},
        "notes": notes,
        "seconds_per_episode": (time.monotonic() - began) / count,
    }
    return certificate.issue(evidence, load_latent(run), task.properties, facts)


def _batch(task: Task, length: float) -> int:
    """Episodes in one file: few enough that memory stays flat and a fault loses little."""
    steps = min(STEPS_IN_A_FILE, task.budget // 10, 2**24 // task.pool.observations.size)
    return int(np.clip(steps // length, 1, 2000))


def _estimate(settings: RunSettings, task: Task, length: float, seconds_a_step: float) -> str:
    training = settings.training
    episodes = training.eval_episodes * (2 + training.max_steps / training.cycle_steps)
    episodes += settings.extraction.fit_episodes + 2 * settings.certificate.episodes
    steps = min(task.budget, episodes * length + training.max_steps * training.transitions_per_step)
    return (
        f"{settings.env.env_name}: up to about {steps:,.0f} environment steps, "
        f"which take about {steps * seconds_a_step:,.0f} s beside training"
    )


def _label_notes(task: Task, walks: list[Walks]) -> list[str]:
    shares = np.concatenate([w.labels for w in walks]).mean(0)
    return [
        f'The label "{name}" is {"always" if share else "never"} true '
        "in the episodes that fitted the model."
        for name, share in zip(task.labels.names, shares, strict=True)
        if share in (0, 1)
    ]

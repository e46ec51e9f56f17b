"""From the frozen latent policy to the saved policy, its explicit model, and the teacher's."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from policies.formats.saving import save_policy
from reinforcement_learning.rollout import Episodes
from reinforcement_learning.simulation.seeds import Purpose
from verification.io.descriptions import write_descriptions
from wae_mdp.abstraction import gathering
from wae_mdp.abstraction.encoded_episodes import EncodedEpisodes
from wae_mdp.abstraction.extraction import Extracted, extract
from wae_mdp.abstraction.refit import refit
from wae_mdp.abstraction.settings import ExtractionSettings
from wae_mdp.inputs.columns import Columns
from wae_mdp.inputs.task import Task
from wae_mdp.latent.policy import LatentPolicy
from wae_mdp.pipeline import monitoring
from wae_mdp.safety.explanation.states import describe_states
from wae_mdp.storage import run_folder
from wae_mdp.storage.saved_model import save_model, save_teacher_model
from wae_support.progress import Reporter

FIT_SHARE = 0.5  # of the steps that training left; the held-out episodes get the rest


class Samples(NamedTuple):
    """The fresh episodes that the models are counted from."""

    latent: list[EncodedEpisodes]  # the latent policy's own, then any that explore
    teacher: EncodedEpisodes


def gather(
    task: Task,
    policy: LatentPolicy,
    lengths: tuple[float, float],
    fit: ExtractionSettings,
    seed: int,
    reporter: Reporter,
    played_ahead: Callable[[], Episodes | None] = lambda: None,
) -> Samples:
    """`lengths` are the mean ones of the latent policy's episodes and the teacher's.

    Both play the same seeds. A small budget cuts both in the same proportion. `played_ahead`
    gives the teacher's first fitting episodes, if another process has played them.
    """
    exploration = fit.exploration if policy.model.action_count > 1 else 0
    wanted = np.array([fit.episodes(length) for length in lengths])
    steps = wanted @ (lengths[0] * (1 + exploration), lengths[1])
    affordable = FIT_SHARE * (task.budget - task.pool.steps_taken) / steps * wanted
    most = np.maximum(affordable, 1).astype(int).tolist()
    counts = np.minimum(wanted, most).tolist()
    exploring = int(counts[0] * exploration)
    with reporter.bar("fitting", sum(counts) + exploring, "episode") as bar:

        def played(count: int) -> None:
            bar.total = max(bar.total, bar.n + count)
            bar.update(count)

        own = gathering.on_policy(task, policy.act, seed, counts[0], most[0], played)
        latent = [EncodedEpisodes.of(own, policy)]
        if exploring:
            latent.append(gathering.exploring(task, policy, seed, exploring, played))
        if ahead := played_ahead():
            ahead = ahead.between(0, min(counts[1], len(ahead.seeds)))
            task.pool.steps_taken += int(ahead.lengths.sum())
            played(len(ahead.seeds))
        teacher = gathering.on_policy(task, task.teacher, seed, counts[1], most[1], played, ahead)
    return Samples(latent, EncodedEpisodes.of_teacher(teacher, policy))


def build(
    run: Path,
    task: Task,
    policy: LatentPolicy,
    samples: Samples,
    fit: ExtractionSettings,
    reward_range: Sequence[float] | None,
    seed: int,
) -> dict[str, Any]:
    """Saves the policy, both models and any monitor. Returns what the certificate says of them."""
    rng, contents = np.random.default_rng([seed, Purpose.FIT]), run_folder.contents(run)
    if fit.updates:
        refit(policy.model, samples.latent, fit.updates, rng)
    latent, teacher = (
        extract(policy, task.pool.horizon, part, task.properties, fit, reward_range or (), rng)
        for part in (samples.latent, [samples.teacher])
    )
    with contents.writing(run_folder.POLICY) as path:
        save_policy(path, policy, task.pool.observations, task.pool.actions)
    with contents.writing(run_folder.MODEL) as path:
        save_model(path, policy, latent)
    with contents.writing(run_folder.TEACHER_MODEL) as path:
        save_teacher_model(path, policy, teacher)
    columns = Columns(task.pool.observations)
    described = {
        "latent": describe_states(columns, latent.partition, samples.latent[0]),
        "teacher": describe_states(columns, teacher.partition, samples.teacher),
    }
    with contents.writing(run_folder.STATES) as path:
        write_descriptions(path, described)
    return {
        "safety": monitoring.build(run, task, policy.model, samples.teacher.episodes, fit, seed),
        "refinement": latent.refinement,
        "teacher_refinement": teacher.refinement,
        "episode_length": samples.latent[0].episodes.lengths.mean(),
        "notes": _label_notes(task, [*samples.latent, samples.teacher]),
        "model": {
            "transitions": fit.transitions,
            "bits": policy.model.size,
            "latent_actions": policy.model.action_count,
            **_size(latent, samples.latent[0]),
            "reward_unit": float(policy.model.reward_unit.numpy()),
            "teacher": _size(teacher, samples.teacher),
        },
    }


def _size(extracted: Extracted, sample: EncodedEpisodes) -> dict[str, int]:
    mdp, episodes = extracted.mdp, len(sample.episodes.seeds)
    size = {"states": len(mdp.states), "entries": len(mdp.rows), "periods": len(mdp.periods)}
    return size | {"fit_episodes": episodes}


def _label_notes(task: Task, samples: list[EncodedEpisodes]) -> list[str]:
    """A state label is a bit of the code too, and that bit sees the observation in float32."""
    held = np.concatenate([s.episodes.labels() for s in samples])
    rounded = (held != np.concatenate([s.labels for s in samples])).any(0)
    return [
        f'The label "{name}" is {"always" if share else "never"} true '
        "in the episodes that fitted the models."
        for name, share in zip(task.labels.names, held.mean(0), strict=True)
        if share in (0, 1)
    ] + [
        f'The model sees "{name}" on observations rounded to float32, which changes it. '
        "The real intervals and the verdicts do not."
        for name in itertools.compress(task.labels.names, rounded)
    ]

"""The steps that every first certificate shares, whether its run is distilled or not."""

import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from policies.formats.teacher_files import teacher_files
from policies.loading import fingerprint
from reinforcement_learning.labelling.functions import save_traced
from reinforcement_learning.rollout import Episodes
from verification.logic.formulas import Property
from verification.logic.parser import parse
from verification.statistical.evidence import Evidence
from verification.statistical.terms import Ranges
from wae_mdp import report
from wae_mdp.certification import admission, certificate, replay_tests
from wae_mdp.certification.held_out import Player
from wae_mdp.certification.settings import CertificateSettings
from wae_mdp.inputs.task import Task
from wae_mdp.storage import run_folder
from wae_support.errors import InputError
from wae_support.files import atomic, read_json, remove, write_json, write_text

# Most in one file of episodes, so that memory stays flat.
MAX_EPISODES, MAX_STEPS, MAX_NUMBERS = 2000, 250_000, 2**24
SECONDS_A_BATCH = 3.0  # of later episodes, between chances to stop


def examine(settings: CertificateSettings, seed: int, task: Task, pilot: Episodes) -> list[str]:
    """Refuses what the teacher's first episodes show to be wrong. Returns overridden faults."""
    ranges = Ranges(settings.reward_range, settings.return_range)
    faults = admission.pilot_faults(task, pilot, ranges, seed)
    return replay_tests.overridden(faults, settings.assume_independent)


def keep_inputs(run: Path, task: Task) -> None:
    """What later commands play with: the teacher's files, its shield, and label functions."""
    contents = run_folder.contents(run)
    if source := task.teacher_file:
        with contents.writing(run_folder.TEACHER) as copy:
            if not source.resolve().is_relative_to(copy.resolve()):
                run_folder.keep_teacher(copy, source, teacher_files(source))
        if fingerprint(copy / source.name) != task.teacher_hash:
            raise InputError(f"{source} changed while the run was being made")
    if task.shield and task.shield.resolve() != (run / run_folder.SHIELD).resolve():
        with contents.writing(run_folder.SHIELD) as copy, atomic(copy) as scratch:
            shutil.copytree(task.shield, scratch)
    if task.labels.functions:
        with contents.writing(run_folder.LABELS) as path:
            save_traced(path, task.labels.functions)


def keep_episodes_only_under(evidence: Evidence, stale: Path) -> None:
    """An earlier attempt's episodes count only if it declared the same, for the same task."""
    path = evidence.run / run_folder.TERMS
    task = {key: evidence.facts[key] for key in ("environment", "labels", "seed")}
    declared = dataclasses.asdict(evidence.terms) | task
    run_folder.contents(evidence.run).claim(run_folder.EPISODES)
    if not path.exists() or read_json(path) != declared:
        remove(stale)
        path.parent.mkdir(exist_ok=True)
        write_json(path, declared)


def admit_episodes(
    evidence: Evidence, player: Player, task: Task, earlier: list[str], assumed: bool
) -> None:
    """Refuses held-out episodes that do not replay. `earlier` faults were overridden already."""
    task.labels.refuse_misspelt()
    notes = admission.label_notes(task.labels) + admission.clock_notes(evidence, task)
    evidence.facts["notes"] = evidence.facts["notes"] + notes
    faults = admission.variety_faults(evidence)
    faults += admission.held_out_faults(evidence, player, admission.replayed_steps(task))
    before = evidence.facts["independence"]["overridden"] + earlier
    evidence.facts["independence"] = certificate.independence(
        before + replay_tests.overridden(faults, assumed)
    )


def batch_size(task: Task, length: float) -> int:
    if task.pool.lockstep:
        return task.pool.settings.num_envs
    steps = min(MAX_STEPS, task.budget // 10, MAX_NUMBERS // task.pool.observations.size)
    return int(np.clip(steps // length, 1, MAX_EPISODES))


def later_batch_size(task: Task, most: int, seconds: float) -> int:
    """`seconds` are an episode's. Time must not set the batch that a lane depends on."""
    if task.pool.lockstep:
        return most
    return int(np.clip(SECONDS_A_BATCH / max(seconds, 1e-9), 1, most))


def issue(
    evidence: Evidence, asked: Sequence[Property], deployed: str | None = None
) -> dict[str, Any]:
    """Writes the report, and then the certificate."""
    found = certificate.compile_certificate(evidence, asked, deployed)
    page, contents = report.render(evidence, found), run_folder.contents(evidence.run)
    with contents.writing(run_folder.REPORT) as path:
        write_text(path, page)
    contents.claim(run_folder.CERTIFICATE)
    write_json(evidence.run / run_folder.CERTIFICATE, found)
    return found


def claimed(evidence: Evidence) -> list[Property]:
    return [parse(entry["property"], evidence.label_names) for entry in evidence.facts["claims"]]

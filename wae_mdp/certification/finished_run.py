"""Rebuilds a finished run's environment, labels and teacher.

A run folder is data. It names the modules that it needs, but none is imported unless the user
names it again.
"""

import dataclasses
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from policies.formats.teacher_files import runs_code
from policies.loading import Teacher, fingerprint, teacher_path
from policies.networks.devices import CPU
from reinforcement_learning.labelling.functions import load_traced
from reinforcement_learning.labelling.labels import Definition, Labels, is_expression
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.simulation.vector_pool import make_pool
from reinforcement_learning.tasks.teachers import teacher_for
from verification.statistical.terms import read_certificate
from wae_mdp.certification import environment
from wae_mdp.certification.held_out import Player
from wae_mdp.safety.shielding.saved import Shielded
from wae_mdp.storage import run_folder
from wae_mdp.storage.loading import SavedModel
from wae_support.errors import InputError
from wae_support.files import digest
from wae_support.processes.settings import HostSettings


@dataclasses.dataclass(frozen=True)
class FinishedRun:
    run: Path
    import_modules: tuple[str, ...] = ()
    teacher: Teacher | None = None  # where the run holds no copy
    factory: Callable[..., Any] | None = None
    # What the certificate does not hold yet
    new_labels: Mapping[str, str] = dataclasses.field(default_factory=dict)
    new_schedulers: Mapping[str, str] = dataclasses.field(default_factory=dict)
    host: HostSettings = HostSettings()
    token: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)

    def player(self, with_teacher: bool) -> Player:
        facts = read_certificate(self.run)
        try:
            env, named = facts["environment"], (self.import_modules, self.factory, self.host)
            pool = make_pool(environment.settings_of(env, facts["terms"]["horizon"], *named))
            pool.recall(env)
            pool.labels = self._labels(facts, pool)
            source = self._teacher(facts, pool) if with_teacher else None
            seed, schedulers = facts["seed"], facts["schedulers"] | self.new_schedulers
        except (KeyError, TypeError) as error:
            raise InputError(f"{self.run / run_folder.CERTIFICATE}: damaged: {error}") from error
        with tf.device(CPU):
            teacher = teacher_for(pool, source) if source else None
            if teacher and (recorded := facts["terms"]["hashes"].get(run_folder.SHIELD)):
                shield = self.run / run_folder.SHIELD
                if not shield.exists() or digest(shield) != recorded:
                    raise InputError(f"{shield} is damaged or was replaced")
                teacher = Shielded(teacher, shield, pool)
        return Player(self.run, pool, teacher, seed, schedulers)

    def packed(self) -> Packed:
        """With the files that `player` reads."""
        source = self
        if isinstance(self.teacher, str) and (copy := self._copy(read_certificate(self.run))):
            if fingerprint(copy) != fingerprint(self.teacher):  # the one that the user trusts
                raise InputError(f"{copy} is not the teacher that the run was made with")
            source = dataclasses.replace(self, teacher=copy.relative_to(self.run))
        names = run_folder.MODEL, run_folder.TEACHER, run_folder.LABELS, run_folder.SHIELD
        roots = (self.run / name for name in names)
        paths = [self.run / run_folder.CERTIFICATE, *(p for root in roots for p in root.rglob("*"))]
        return Packed(
            source, {p.relative_to(self.run): p.read_bytes() for p in paths if p.is_file()}
        )

    def _labels(self, facts: dict[str, Any], pool: EnvPool) -> Labels:
        """Labels of version 1 read no `info` at step 0, and any of their keys may be missing."""
        first_version, layout = facts["labels_version"] == 1, pool.observations
        definitions: dict[str, Definition] = dict(facts["labels"])
        for name, text in facts["labels"].items():
            if not is_expression(text):
                definitions[name] = (
                    SavedModel(self.run / run_folder.MODEL, layout).traced_label(name)
                    if first_version
                    else load_traced(self.run / run_folder.LABELS, name, layout)
                )
        labels = Labels(definitions | dict(self.new_labels), layout)
        if first_version:
            labels.as_version_1(facts["labels"])
        return labels

    def _copy(self, facts: dict[str, Any]) -> Path | None:
        folder = self.run / run_folder.TEACHER
        return next((path for path in folder.glob("*") if path.name == facts["teacher"]), None)

    def _teacher(self, facts: dict[str, Any], pool: EnvPool) -> Teacher:
        source, recorded = self.teacher or self._copy(facts), facts["terms"]["hashes"]["teacher"]
        if source is None:
            raise InputError(
                f"this run holds no copy of its teacher, {facts['teacher']!r}: give it again, "
                "with --policy_path or teacher="
            )
        if isinstance(source, Path) and not self.teacher and runs_code(source):
            raise InputError(
                f"this run's teacher, {source.name}, runs code when it is loaded; if you trust "
                f"it, pass --policy_path={source}"
            )
        # Version 1 hashed a model's own file alone.
        own_file = teacher_path(source) if facts["labels_version"] == 1 else None
        if recorded not in (fingerprint(source, pool.host), own_file and digest(own_file)):
            raise InputError(
                f"{source} has changed, and the run's episodes belong to another teacher; certify "
                "it in a new folder, and give both runs to wae_mdp.compare"
            )
        return source


@dataclasses.dataclass(frozen=True)
class Packed:
    source: FinishedRun
    files: dict[Path, bytes]

    def unpacked(self, folder: Path) -> FinishedRun:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        teacher = self.source.teacher
        teacher = folder / teacher if isinstance(teacher, Path) else teacher
        return dataclasses.replace(self.source, run=folder, teacher=teacher)

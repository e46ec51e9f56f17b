"""A sweep's folder, which is all that a sweep remembers."""

import dataclasses
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from policies.formats.teacher_files import existing_path, files_digest, teacher_files
from verification.logic.parser import read_properties
from wae_mdp.pipeline import presets
from wae_mdp.pipeline.settings import RunSettings
from wae_mdp.storage import ownership, run_folder
from wae_mdp.storage.ownership import Contents
from wae_mdp.sweeping import space
from wae_mdp.sweeping.settings import SweepSettings
from wae_support import command
from wae_support.errors import InputError
from wae_support.files import read_json, remove, write_json

RECORD, FORMAT_VERSION = "sweep.json", 1
TABLE, PLOT, BEST = "trials.csv", "trials.png", "best"
FINISHED, STOPPED, FAILED = "finished", "stopped", "failed"


@dataclasses.dataclass(frozen=True)
class Trial:
    """One run: a task's setting, with a seed."""

    home: Path  # of the task
    number: int  # of the setting
    seed: int

    @property
    def run(self) -> Path:
        return self.home / "runs" / f"{self.number:04d}-seed{self.seed}"

    def outcome(self) -> dict[str, Any] | None:
        """Its `state`, with its figures or its `error`. None until it has ended."""
        path = self.run.with_suffix(".json")
        return read_json(path) if path.exists() else None

    def end(self, state: str, **facts: Any) -> None:
        write_json(self.run.with_suffix(".json"), {"state": state} | facts)


class Sweep:
    def __init__(self, settings: SweepSettings) -> None:
        self.settings, self.root = settings, Path(settings.run.save_dir or "").resolve()
        fixed = {command.name_of(line) for line in settings.given}
        self.space = space.read_space(settings.space, fixed) if settings.space else []
        # What other machines could not find is taken along: properties here, a teacher in `claim`.
        self._given = [line for line in settings.given if not line.startswith("--property_file=")]
        for file in settings.run.certificate.property_files:
            self._given += [f"--property={text}" for text in read_properties(Path(file))]
        self._teacher = existing_path(settings.run.policy_path or "")

    def home(self, task: str) -> Path:
        return self.root / task.replace("/", "-") if len(self.settings.tasks) > 1 else self.root

    def trials(self, task: str, number: int) -> list[Trial]:
        return [Trial(self.home(task), number, seed) for seed in self.settings.run_seeds]

    def values(self, task: str, number: int) -> dict[str, Any] | None:
        """What the search chose for a setting, if it has."""
        if not self.space:
            return None if number else {}
        path = self._values_path(task, number)
        return read_json(path) if path.exists() else None

    def choose(self, task: str, number: int, values: dict[str, Any]) -> None:
        write_json(self._values_path(task, number), values)

    def chosen(self, task: str) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        while (values := self.values(task, len(found))) is not None:
            found.append(values)
        return found

    def plain_settings(self, task: str, more: Sequence[str] = ()) -> RunSettings:
        return presets.parse([f"--env_name={task}", *self._given, *more])

    def run_settings(self, task: str, trial: Trial) -> RunSettings:
        more = space.arguments(self.space, self.values(task, trial.number) or {})
        if self._teacher:
            more.append(f"--policy_path={self.root / run_folder.TEACHER / self._teacher.name}")
        return self.plain_settings(task, [*more, f"--seed={trial.seed}"])

    def check_claim(self) -> None:
        """Refuses a folder with anything but this sweep. Seeds and trials may be added."""
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{self.root} is a file; --save_dir must be a folder")
        if not (earlier := self._earlier()):
            if any(entry.name != ownership.RECORD for entry in self.root.glob("[!.]*")):
                raise InputError(f"{self.root} holds other files; choose another --save_dir")
            return
        self.contents().require_ours([TABLE, PLOT, run_folder.TEACHER])
        for key, value in self._record().items() if self._has_begun() else ():
            if earlier.get(key) != value:
                raise InputError(
                    f"{self.root} holds a sweep that differs in its {key}; "
                    "choose another --save_dir"
                )

    def claim(self) -> None:
        """Call this with the lock held, after `check_claim`."""
        begun, contents = self._has_begun(), self.contents()
        contents.claim(RECORD)
        write_json(self.root / RECORD, self._record())
        for task in self.settings.tasks:
            if not begun:
                _clear(self.home(task) / "runs")
            (self.home(task) / "runs").mkdir(parents=True, exist_ok=True)
        if self._teacher and not begun:
            with contents.writing(run_folder.TEACHER) as copy:
                run_folder.keep_teacher(copy, self._teacher, teacher_files(self._teacher))

    def contents(self) -> Contents:
        """A sweep that has no record of what it wrote is older than such records."""
        homes = (self.home(task).relative_to(self.root) for task in self.settings.tasks)
        entries = [RECORD, TABLE, PLOT, *(f"{home / BEST}.flags" for home in homes)]
        earlier = self._earlier()
        entries += [run_folder.TEACHER] * bool(earlier.get("teacher"))
        return Contents(self.root, run_folder.PATTERNS, entries if earlier else ())

    def _earlier(self) -> dict[str, Any]:
        record = read_json(self.root / RECORD) if (self.root / RECORD).exists() else None
        return record if isinstance(record, dict) and "format version" in record else {}

    def _has_begun(self) -> bool:
        """Whether any run has trained, so that other settings would lose something."""
        kept = (f"**/runs/*-seed*/{name}" for name in (run_folder.CHECKPOINT, run_folder.TRAINING))
        return any(any(self.root.glob(pattern)) for pattern in kept)

    def _record(self) -> dict[str, Any]:
        named = "--policy_path=" if self._teacher else "\n"
        record = {
            "format version": FORMAT_VERSION,
            "tasks": self.settings.tasks,
            "flags": [line for line in self._given if not line.startswith((named, "--hang_"))],
            "teacher": self._teacher and [self._teacher.name, files_digest(self._teacher)],
            "space": [dataclasses.asdict(dimension) for dimension in self.space],
        }
        return json.loads(json.dumps(record))

    def _values_path(self, task: str, number: int) -> Path:
        return self.home(task) / "runs" / f"{number:04d}.json"


def _clear(runs: Path) -> None:
    """Deletes the settings and the outcomes of runs that never began to train."""
    for path in runs.glob("[0-9][0-9][0-9][0-9]*"):
        if re.fullmatch(r"\d{4}(-seed\d+)?\.json", path.name):
            remove(path)

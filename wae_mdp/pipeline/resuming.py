"""Whether a command may use a folder: a new one, its own unfinished run, or one to replace."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

from verification.statistical.terms import read_certificate
from wae_mdp.abstraction.settings import ExtractionSettings
from wae_mdp.certification.settings import CertificateSettings
from wae_mdp.pipeline.budget import as_recorded
from wae_mdp.pipeline.settings import RunSettings
from wae_mdp.storage import run_folder
from wae_mdp.storage.ownership import RECORD
from wae_mdp.storage.run_folder import CERTIFICATE, CHECKPOINT, ENTRIES, FLAGS, TRAINING
from wae_support import command
from wae_support.errors import InputError
from wae_support.files import write_text

COMPARE = "make a second run in another folder, and give both to wae_mdp.compare"
# Release 0.1.0 wrote these where a run's flags now have no line.
FORMER_DEFAULTS = {"--latent_size=15", "--batch_size=256"}


def check_claim(run: Path, settings: RunSettings) -> None:
    """Refuses a folder that holds anything but a run which these settings may continue."""
    if run.exists() and not run.is_dir():
        raise InputError(f"{run} is a file; --save_dir must be a folder")
    teacher = Path(settings.policy_path or "").expanduser()
    if (
        settings.policy_path
        and teacher.is_dir()
        and run.resolve().is_relative_to(teacher.resolve())
    ):
        raise InputError(f"{run} lies in the teacher {teacher}; choose another --save_dir")
    if not (contents := run_folder.contents(run)):
        if any(entry.name != RECORD for entry in run.glob("[!.]*")):
            raise InputError(f"{run} holds files that are not a run's; choose another --save_dir")
        return
    advice = "choose another --save_dir, or pass --overwrite"
    if settings.overwrite:
        places = [(run / entry).resolve() for entry in ENTRIES]
        for what, path in (("teacher", settings.policy_path), ("shield", settings.shield)):
            if path and any(map(Path(path).expanduser().resolve().is_relative_to, places)):
                raise InputError(f"--overwrite would delete the {what} {path}")
    elif is_distilled(run):
        raise InputError(f"{run} holds a finished run; {advice}")
    elif (run / CERTIFICATE).exists() and (flag := difference(run, settings, _played)):
        raise InputError(f"{run} holds a verdict with another {flag}; {advice}")
    elif has_trained(run) and (flag := difference(run, settings, _fitting)):
        raise InputError(f"{run} holds an unfinished run with another {flag}; {advice}")
    contents.require_ours(ENTRIES)


def is_distilled(run: Path) -> bool:
    return (run / CERTIFICATE).exists() and "latent" in read_certificate(run)["episodes"]


def has_trained(run: Path) -> bool:
    return (run / CHECKPOINT).exists() or (run / TRAINING).exists()


def claim(run: Path, settings: RunSettings) -> None:
    """Call this with the lock held, after `check_claim`."""
    contents = run_folder.contents(run)
    contents.remove(ENTRIES if settings.overwrite else ())
    with contents.writing(FLAGS) as path:
        write_text(path, "".join(f"{line}\n" for line in command.arguments(_repeatable(settings))))


def trained_checkpoint(settings: RunSettings) -> Path:
    other = Path(settings.trained or "")
    for entry in (TRAINING, CHECKPOINT):
        if not (other / entry).exists():
            raise InputError(f"{other / entry}: missing, so --trained names no trained run")
    if flag := difference(other, settings, _training):
        same_task = not difference(other, settings, _environment)
        advice = (
            f"give the value that {other / FLAGS} has" if same_task else f"without it, {COMPARE}"
        )
        raise InputError(f"--trained: {other} was trained with another {flag}; {advice}")
    return other / CHECKPOINT


def with_recorded_budget(run: Path, settings: RunSettings) -> RunSettings:
    """A run that goes on, or that takes trained networks, does not measure the speed again."""
    earlier = [Path(settings.trained)] if settings.trained else []
    if not settings.overwrite and (has_trained(run) or (run / CERTIFICATE).exists()):
        earlier.append(run)
    recorded = (recorded_settings(folder) for folder in earlier if (folder / FLAGS).exists())
    return functools.reduce(as_recorded, recorded, settings)


def recorded_settings(run: Path) -> RunSettings:
    return command.parse(RunSettings, command.read_flagfile(run / FLAGS))


def difference(run: Path, settings: RunSettings, part: Callable[[RunSettings], RunSettings]) -> str:
    """A flag in which that part of the run's settings differs from these, if any does."""
    recorded = recorded_settings(run)
    both = (as_recorded(each, recorded) for each in (recorded, settings))
    old, new = ({line.strip() for line in command.compared_arguments(part(s))} for s in both)
    return command.name_of(min((old ^ new) - FORMER_DEFAULTS, default=""))


def _repeatable(settings: RunSettings) -> RunSettings:
    return dataclasses.replace(settings, save_dir=None, overwrite=False, trained=None)


def _environment(settings: RunSettings) -> RunSettings:
    return RunSettings(settings.env, settings.policy_path)


def _played(settings: RunSettings) -> RunSettings:
    """What the teacher's episodes and their terms depend on. The teacher has its hash."""
    given = settings.certificate
    terms = CertificateSettings(
        confidence=given.confidence,
        reward_range=given.reward_range,
        return_range=given.return_range,
    )
    return RunSettings(settings.env, seed=settings.seed, certificate=terms)


def _fitting(settings: RunSettings) -> RunSettings:
    """What the model depends on. How an unfinished run is certified may still change."""
    given = settings.certificate
    asked = CertificateSettings(given.properties, given.property_files)
    return dataclasses.replace(_repeatable(settings), certificate=asked)


def _training(settings: RunSettings) -> RunSettings:
    plain = {"certificate": CertificateSettings(), "extraction": ExtractionSettings()}
    return dataclasses.replace(_repeatable(settings), **plain)  # type: ignore[arg-type]

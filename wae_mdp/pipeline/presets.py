"""Layers a command line on the presets of its task and its objective."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from reinforcement_learning.tasks import undistracted
from wae_mdp.pipeline.settings import CertifySettings, RunSettings
from wae_mdp.storage.run_folder import CERTIFICATE
from wae_support import command
from wae_support.errors import InputError
from wae_support.presets import preset_lines


def parse(argv: Sequence[str]) -> RunSettings:
    """Later flags win: defaults, the presets of the task, the objective and both, `argv`."""
    return command.parse(RunSettings, [*_presets(command.parse(RunSettings, argv)), *argv])


def parse_certify(argv: Sequence[str]) -> CertifySettings:
    """A new run gets the presets. A finished one has had them."""
    settings = command.parse(CertifySettings, argv)
    if not settings.run.save_dir:
        raise InputError("name the run folder with --save_dir")
    if settings.run.overwrite or not Path(settings.run.save_dir, CERTIFICATE).exists():
        settings = command.parse(CertifySettings, [*_presets(settings.run), *argv])
    return dataclasses.replace(settings, given=tuple(command.named(CertifySettings, argv)))


def _presets(given: RunSettings) -> list[str]:
    task, objective = undistracted(given.env.env_name), given.objective.objective
    lines = preset_lines(
        [task, objective, f"{objective}/{task}", *["vectorized"] * given.env.vectorized]
    )
    if given.env.kwargs():  # they may change the rewards
        lines = [
            line for line in lines if not line.startswith(("--reward_range", "--return_range"))
        ]
    repeated = {f"--label={text}" for text in given.labels}
    repeated |= {f"--property={text}" for text in given.certificate.properties}
    return [line for line in lines if line not in repeated]


def folder_of(settings: RunSettings) -> Path:
    return Path(settings.save_dir or f"runs/{settings.env.folder_name}-seed{settings.seed}")

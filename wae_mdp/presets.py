"""Layers a command line on the presets of its task and its objective."""

from collections.abc import Sequence
from pathlib import Path

from wae_mdp.settings import RunSettings
from wae_support import command

_INSTALLED = Path(__file__).with_name("flags")
FOLDER = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[1] / "flags"


def parse(argv: Sequence[str]) -> RunSettings:
    """Later flags win: defaults, the presets of the task, the objective and both, `argv`."""
    given = command.parse(RunSettings, argv)
    presets = {p.relative_to(FOLDER).with_suffix("").as_posix(): p for p in FOLDER.rglob("*.flags")}
    task, objective = given.env.env_name, given.objective.objective
    names = [task, objective, f"{objective}/{task}"]
    lines = [
        line for name in names if name in presets for line in command.read_flagfile(presets[name])
    ]
    if given.env.kwargs():  # they may change the rewards
        lines = [line for line in lines if not line.startswith("--reward_range")]
    repeated = {f"--label={text}" for text in given.labels}
    repeated |= {f"--property={text}" for text in given.certificate.properties}
    return command.parse(RunSettings, [*(line for line in lines if line not in repeated), *argv])


def folder_of(settings: RunSettings) -> Path:
    name = settings.env.env_name.replace("/", "-")
    return Path(settings.save_dir or f"runs/{name}-seed{settings.seed}")

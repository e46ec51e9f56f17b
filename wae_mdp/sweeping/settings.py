"""What a sweep can be told. Importing this loads no heavy library."""

import dataclasses
from collections.abc import Sequence

from wae_mdp.pipeline.settings import RunSettings
from wae_support import command
from wae_support.errors import InputError
from wae_support.settings import Checked, setting

MAX_RUNS = 10_000


@dataclasses.dataclass(frozen=True)
class SweepSettings(Checked):
    seeds: tuple[int, ...] = setting(
        (),
        "Each setting runs with each of these; by default --seed.",
        once=True,
        low=0,
        high=2**31 - 1,
    )
    space: str | None = setting(None, "A file of flags to search over, or paper for Table 2.")
    trials: int | None = setting(
        None, "Settings that the search tries on each task; 20 by default.", low=1, high=MAX_RUNS
    )
    stop_poor_trials: bool = setting(True, "In a search, stop the runs that lag behind.")
    workers: int | None = setting(
        None, "Runs at a time; by default one a core.", low=1, high=100_000
    )
    ray_address: str = setting("local", "A Ray cluster: HOST:PORT, auto, or local to start one.")
    gpus_per_trial: float = setting(0.0, "What Ray sets aside for each run.", low=0, high=1)
    run: RunSettings = RunSettings()
    # The flags of `run` that the user gave, and which therefore win over presets and the space
    given: tuple[str, ...] = ()

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(str.strip, self.run.env.env_name.split(",")))))

    @property
    def run_seeds(self) -> list[int]:
        return list(dict.fromkeys(self.seeds or [self.run.seed]))

    @property
    def settings_a_task(self) -> int:
        return self.trials or (20 if self.space else 1)


def parse(argv: Sequence[str]) -> SweepSettings:
    settings = command.parse(SweepSettings, argv)
    if not settings.tasks:
        raise InputError("name the environments with --env_name=A,B")
    if not settings.run.save_dir:
        raise InputError("name the sweep's folder with --save_dir")
    if settings.trials and not settings.space:
        raise InputError("--trials needs a --space to search")
    if settings.run.overwrite or settings.run.trained:
        raise InputError("a sweep takes neither --overwrite nor --trained; name another --save_dir")
    if len(settings.tasks) * len(settings.run_seeds) * settings.settings_a_task > MAX_RUNS:
        raise InputError(f"a sweep makes at most {MAX_RUNS:,} runs")
    named = command.named(SweepSettings, argv) - {"--env_name", "--seed", "--save_dir"}
    named.add("--import_module")  # which --env_name may have held
    given = (line for line in command.arguments(settings.run) if command.name_of(line) in named)
    return dataclasses.replace(settings, given=tuple(given))

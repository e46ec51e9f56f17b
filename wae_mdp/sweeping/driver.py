"""A whole sweep: check the input, make the runs, rank them, and certify the winners."""

import contextlib
import dataclasses
import os
from pathlib import Path
from typing import Any

from verification.statistical.terms import read_certificate
from wae_mdp.parallel import cluster
from wae_mdp.pipeline import distillation
from wae_mdp.pipeline.preparation import Extensions, prepare
from wae_mdp.storage import run_folder
from wae_mdp.sweeping import standings
from wae_mdp.sweeping.folder import BEST, PLOT, TABLE, Sweep, Trial
from wae_support import command
from wae_support.errors import InputError, RunError
from wae_support.files import write_text
from wae_support.importing import own_code
from wae_support.progress import Reporter


@dataclasses.dataclass(frozen=True)
class Result:
    """Of one task."""

    ranked: list[standings.Standing]
    best: Path  # the winner's run folder
    certificate: dict[str, Any]


def run(sweep: Sweep, reporter: Reporter) -> dict[str, Result]:
    settings = sweep.settings
    code = []
    for task in settings.tasks:  # this also imports the user's code, which then goes to Ray
        with contextlib.closing(prepare(sweep.plain_settings(task), Extensions()).pool) as pool:
            code += pool.host.call(own_code)

    def on_end(task: str, trial: Trial) -> None:
        reporter.say(f"{task} {trial.run.name} {standings.describe(trial.outcome() or {})}")

    sweep.root.mkdir(parents=True, exist_ok=True)
    with run_folder.locked(sweep.root):
        sweep.check_claim()
        sweep.claim()
        with cluster.connected(settings.ray_address, settings.workers, code):
            from wae_mdp.sweeping import tuning

            count = len(settings.tasks) * len(settings.run_seeds) * settings.settings_a_task
            reporter.say(f"sweeping: up to {count} runs, in {sweep.root}")
            tuning.run_all(sweep, on_end)
        ranked = {task: standings.ranked(sweep, task) for task in settings.tasks}
        sweep.contents().claim(TABLE, PLOT)
        standings.write_table(sweep.root / TABLE, ranked)
        standings.draw(sweep.root / PLOT, ranked)
        won = {
            t: _crown(sweep, t, runs, reporter) for t, runs in ranked.items() if runs[0].finished
        }
        for task in ranked.keys() - won.keys():
            raise RunError(
                f"no run of {task} finished; one {standings.describe(ranked[task][0].outcome)}"
            )
        return won


def _crown(sweep: Sweep, task: str, ranked: list[standings.Standing], reporter: Reporter) -> Result:
    """Held-out episodes had no part in the ranking, so the winner's certificate is unbiased."""
    for trial in (run.trial for run in (ranked[:1] if sweep.space else ranked) if run.finished):
        if not (trial.run / run_folder.CERTIFICATE).exists():
            distillation.distil(trial.run, sweep.run_settings(task, trial), Extensions(), reporter)
    winner = ranked[0].trial
    link = winner.home / BEST
    with sweep.contents().writing(f"{link.relative_to(sweep.root)}.flags") as path:
        lines = command.arguments(sweep.run_settings(task, winner))
        write_text(path, "".join(f"{line}\n" for line in lines))
    if link.is_symlink() and link.readlink().parent == Path("runs"):
        link.unlink()
    elif os.path.lexists(link):
        raise InputError(f"{link} was not written by wae-mdp; move it, and run the command again")
    link.symlink_to(winner.run.relative_to(winner.home), target_is_directory=True)
    return Result(ranked, link, read_certificate(link))

"""What a Ray worker does for one run of a sweep. Importing this loads no heavy library."""

from collections.abc import Callable
from typing import Any

from wae_mdp.pipeline.settings import RunSettings
from wae_mdp.sweeping.folder import FAILED, FINISHED, Trial
from wae_support.errors import InputError, RunError
from wae_support.processes import choosing
from wae_support.quiet import import_quietly

GOOD_ENOUGH = 0.95  # a run that has recovered this much of the return never lags behind
LOCK_SECONDS = 120  # for a lost worker's process to be gone


def run_trial(
    trial: Trial, settings: RunSettings, certify: bool, report: Callable[[dict[str, Any]], None]
) -> None:
    """Goes on from the run's checkpoint. `report` hears how it fares, and may end it."""
    import_quietly("tensorflow", "gym", "tf_agents")
    from wae_mdp.pipeline import distillation
    from wae_mdp.pipeline.certification import certify_run
    from wae_mdp.pipeline.preparation import Extensions
    from wae_mdp.sweeping import ranking
    from wae_mdp.training.progress import Progress
    from wae_support.progress import Reporter

    def on_round(progress: Progress) -> None:
        if not progress.done and progress.recovered is not None:
            percent = 100 * progress.step / settings.training.max_steps
            pace = min(progress.recovered, GOOD_ENOUGH)
            report({"percent": percent, "pace": pace, "steps": progress.step})

    if trial.outcome():  # its worker was lost just after it ended
        return
    choosing.isolate()
    quiet, extensions = Reporter(quiet=True), Extensions(on_round=on_round)
    try:
        with distillation.opened(trial.run, settings, extensions, LOCK_SECONDS) as task:
            distillation.fit(trial.run, settings, task, extensions, quiet)
            trial.end(FINISHED, **ranking.measure(trial.run, task, settings.seed))
            if certify:
                certify_run(trial.run, settings, task, quiet)
    except RunError as error:
        if not trial.outcome():  # if not, the driver certifies it, and meets the fault itself
            trial.end(FAILED, error=str(error))
    except InputError as error:
        report({"refused": str(error)})

"""Finds rare failures of a run's teacher, and estimates their chance.

    python -m wae_mdp.falsify --save_dir=RUN --property='P<=1e-6 [F "crash"]' --max_env_steps=N

Exit status: 0 done, 1 the threshold is violated, 2 bad input, 3 it is undecided. The estimate
decides nothing: only the run's own episodes can show that a threshold holds.
"""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from wae_support import command
from wae_support.errors import InputError
from wae_support.processes.settings import HostSettings
from wae_support.quiet import import_quietly
from wae_support.settings import Checked, setting

_FOR_REPLAY = ("--save_dir", "--import_module", "--policy_path", "--python", "--hang_seconds")


@dataclasses.dataclass(frozen=True)
class FalsifySettings(Checked):
    save_dir: str = setting("", "The run folder, which is only read.")
    claim: str | None = setting(
        None,
        "A probability; by default the run's first threshold on one.",
        flag="property",
        once=True,
    )
    max_env_steps: int = setting(
        1_000_000, "Never take more steps of the environment. A reset is one.", low=1
    )
    seed: int | None = setting(
        None, "Decides every episode; by default the run's.", low=0, high=2**31 - 1
    )
    json: bool = setting(False, "Print one JSON object, and nothing else.")
    import_modules: tuple[str, ...] = setting(
        (), "A module that the run was made with, which you trust.", flag="import_module"
    )
    policy_path: str | None = setting(None, "The teacher again, if it is Python code.")
    host: HostSettings = HostSettings()


def _falsify(settings: FalsifySettings) -> int:
    if not settings.save_dir:
        raise InputError("name the run folder with --save_dir")
    import_quietly("tensorflow", "gym", "tf_agents")
    from verification.statistical.claims import exit_status
    from wae_mdp.certification.finished_run import FinishedRun
    from wae_mdp.safety.rare import conclusion, falsification
    from wae_support.progress import Reporter

    run = Path(settings.save_dir)
    source = FinishedRun(run, settings.import_modules, settings.policy_path, host=settings.host)
    with contextlib.redirect_stdout(sys.stderr):  # what a simulator prints is no part of the result
        entry = falsification.falsify(
            source,
            settings.claim,
            settings.max_env_steps,
            settings.seed,
            replay_command(settings),
            Reporter(),
        )
    print(json.dumps(entry, indent=1) if settings.json else conclusion.in_words(entry))
    return exit_status([entry])


def replay_command(settings: FalsifySettings) -> list[str]:
    """It names again all code that the run needs."""
    flags = [f for f in command.changed_arguments(settings) if command.name_of(f) in _FOR_REPLAY]
    return ["python", "-m", "wae_mdp.replay", *flags, "--policy=teacher"]


def main(argv: Sequence[str] | None = None) -> int:
    return command.run(__doc__, FalsifySettings, _falsify, argv)


if __name__ == "__main__":
    sys.exit(main())

"""Makes a shield that keeps a run's teacher within a threshold, and certifies the two together.

    python -m wae_mdp.shield --save_dir=RUN --property='P<=0.01 [F "crash"]' --output=NEW

Exit status: 0 the shield is shown to be safer and the thresholds hold, 1 it is less safe or one is
violated, 2 bad input, 3 either is undecided.
"""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

from wae_mdp.safety.shielding.settings import ShieldSettings
from wae_support import command
from wae_support.errors import InputError
from wae_support.processes.settings import HostSettings
from wae_support.quiet import import_quietly
from wae_support.settings import Checked, setting


@dataclasses.dataclass(frozen=True)
class CommandSettings(Checked):
    save_dir: str = setting("", "The run whose teacher is shielded.")
    import_modules: tuple[str, ...] = setting(
        (), "A module that the run was made with, which you trust.", flag="import_module"
    )
    policy_path: str | None = setting(None, "The teacher again, if it is Python code.")
    host: HostSettings = HostSettings()
    shield: ShieldSettings = ShieldSettings()


def _shield(settings: CommandSettings) -> int:
    if not (settings.save_dir and settings.shield.output):
        raise InputError("name the run with --save_dir, and the new run's folder with --output")
    import_quietly("tensorflow", "gym", "tf_agents")
    from wae_mdp.certification.finished_run import FinishedRun
    from wae_mdp.pipeline import shielding
    from wae_mdp.report import summary
    from wae_support.progress import Reporter

    run, modules = Path(settings.save_dir), settings.import_modules
    source = FinishedRun(run, modules, settings.policy_path, host=settings.host)
    certificate = shielding.shield(settings.shield, source, Reporter())
    print(summary.summarise(Path(settings.shield.output), certificate))
    return shielding.exit_status(certificate)


def main(argv: Sequence[str] | None = None) -> int:
    return command.run(__doc__, CommandSettings, _shield, argv)


if __name__ == "__main__":
    sys.exit(main())

"""Makes a shield that keeps a run's teacher within a threshold, and certifies the two together.

    python -m wae_mdp.shield --save_dir=RUN --property='P<=0.01 [F "crash"]' --output=NEW

Exit status: 0 the shield is shown to be safer and the thresholds hold, 1 it is less safe or one is
violated, 2 bad input, 3 either is undecided.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from wae_mdp.safety.shielding.settings import ShieldSettings
from wae_support import command
from wae_support.errors import InputError
from wae_support.quiet import import_quietly


def _shield(settings: ShieldSettings) -> int:
    if not (settings.save_dir and settings.output):
        raise InputError("name the run with --save_dir, and the new run's folder with --output")
    import_quietly("tensorflow", "gym", "tf_agents")
    from wae_mdp.certification.finished_run import FinishedRun
    from wae_mdp.pipeline import shielding
    from wae_mdp.report import summary
    from wae_support.progress import Reporter

    run, modules = Path(settings.save_dir), settings.import_modules
    source = FinishedRun(run, modules, settings.policy_path, host=settings.host)
    certificate = shielding.shield(settings, source, Reporter())
    print(summary.summarise(Path(settings.output), certificate))
    return shielding.exit_status(certificate)


def main(argv: Sequence[str] | None = None) -> int:
    return command.run(__doc__, ShieldSettings, _shield, argv)


if __name__ == "__main__":
    sys.exit(main())

"""Gives a verdict on a teacher alone, or plays more episodes of a finished run.

    python -m wae_mdp.certify --env_name=E --policy_path=TEACHER --property=P --save_dir=NEW
    python -m wae_mdp.certify --save_dir=RUN --width=0.0001

It stops when the undecided verdicts fall, at the width, or at the budget. The intervals stay valid
however often it is called. It takes train.py's flagfiles too. Exit status: as for train.py.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from reinforcement_learning.settings import EnvSettings
from wae_mdp.certification.settings import CertificateSettings, SamplingSettings
from wae_mdp.pipeline import presets
from wae_mdp.pipeline.settings import CertifySettings, RunSettings
from wae_support import command
from wae_support.processes.settings import HostSettings
from wae_support.quiet import import_quietly

_EXPLAINED = (
    CertifySettings,
    SamplingSettings,
    RunSettings,
    EnvSettings,
    HostSettings,
    CertificateSettings,
)


def _certify(settings: CertifySettings) -> int:
    import_quietly("tensorflow", "gym", "tf_agents")
    from verification.statistical.claims import exit_status
    from wae_mdp.pipeline import more_episodes
    from wae_mdp.pipeline.preparation import Extensions
    from wae_mdp.report import summary
    from wae_support.progress import Reporter

    certificate = more_episodes.certify(settings, Extensions(), Reporter())
    print(summary.summarise(Path(settings.run.save_dir or ""), certificate))
    return exit_status(certificate["claims"])


def main(argv: Sequence[str] | None = None) -> int:
    return command.run(__doc__, CertifySettings, _certify, argv, presets.parse_certify, _EXPLAINED)


if __name__ == "__main__":
    sys.exit(main())

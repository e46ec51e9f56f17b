"""What `wae_mdp.shield` can be told. Importing this loads no heavy library."""

import dataclasses

from wae_support.processes.settings import HostSettings
from wae_support.settings import Checked, setting


@dataclasses.dataclass(frozen=True)
class ShieldSettings(Checked):
    save_dir: str = setting("", "The run whose teacher is shielded.")
    import_modules: tuple[str, ...] = setting(
        (), "A module that the run was made with, which you trust.", flag="import_module"
    )
    policy_path: str | None = setting(None, "The teacher again, if it is Python code.")
    host: HostSettings = HostSettings()
    output: str = setting("", "The folder of the new run.", once=True)
    properties: tuple[str, ...] = setting(
        (),
        "The threshold to meet. Any further ones are only certified. By default the run's claims.",
        flag="property",
    )
    max_env_steps: int | None = setting(
        None, "About the most environment steps in all; by default as for train.py.", low=1000
    )
    seed: int | None = setting(
        None, "By default the run's, so that wae_mdp.compare pairs the two.", low=0, high=2**31 - 1
    )
    overwrite: bool = setting(False, "Replace the run that --output holds.")

"""How the user names an environment. Importing this loads no heavy library."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable
from typing import Any

from wae_support.errors import InputError
from wae_support.importing import is_importable
from wae_support.processes.settings import HostSettings
from wae_support.settings import Checked, setting

MAX_EPISODE_STEPS = 100_000


@dataclasses.dataclass(frozen=True)
class EnvSettings(Checked):
    env_name: str = setting("", "The id of a gym or gymnasium environment, or module:id.")
    env_suite: str = setting(
        "auto",
        "Whose registry holds the id; auto looks in gym's first.",
        choices=("auto", "gym", "gymnasium", "envpool"),
    )
    env_kwargs: str = setting("{}", "Arguments of the environment, as a JSON object.", once=True)
    import_modules: tuple[str, ...] = setting(
        (), "A module to import first, which registers the environment.", flag="import_module"
    )
    max_episode_steps: int | None = setting(
        None, "The time limit, where not the registered one.", low=1, high=MAX_EPISODE_STEPS
    )
    num_envs: int = setting(256, "Most instances of the environment at a time.", low=1, high=65536)
    vectorized: bool = setting(
        False, "Play in the environment's batched form: its vector_entry_point, or EnvPool."
    )
    new_instances: bool = setting(
        False,
        "Make a new instance for each episode; set anyway where that is seen to be needed.",
        compared=False,
    )
    host: HostSettings = HostSettings()
    # From Python only: makes a gym, gymnasium or TF-Agents environment, in place of the registry.
    # With `vectorized`, it takes the number of lanes and makes a VectorEnv.
    factory: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.kwargs()
        self._split_modules()
        if self.factory and self.host.python and not is_importable(self.factory):
            raise InputError(
                "with python=, env must be an id, or a function at the top of a module that this "
                "interpreter can import"
            )
        if self.vectorized and self.env_suite == "gym":
            raise InputError(
                "gym has no batched environments; --vectorized needs gymnasium or envpool"
            )
        if self.env_suite == "envpool" and not self.vectorized:
            raise InputError("--env_suite=envpool needs --vectorized")

    def _split_modules(self) -> None:
        """gym's `module:Env-v0`, so that no run folder names code by its environment.

        A sweep names several environments, with commas between them.
        """
        parts = [name.strip().rpartition(":") for name in self.env_name.split(",")]
        if modules := [module for module, _, _ in parts if module]:
            modules = list(dict.fromkeys([*self.import_modules, *modules]))
            object.__setattr__(self, "import_modules", tuple(modules))
            object.__setattr__(self, "env_name", ",".join(name for _, _, name in parts))

    @property
    def folder_name(self) -> str:
        return self.env_name.replace("/", "-")

    def kwargs(self) -> dict[str, Any]:
        advice = (
            f"""--env_kwargs must be a JSON object like '{{"g": 9.8}}', not {self.env_kwargs}"""
        )
        try:
            kwargs = json.loads(self.env_kwargs)
        except (ValueError, RecursionError) as error:
            raise InputError(advice) from error
        if not isinstance(kwargs, dict):
            raise InputError(advice)
        return kwargs

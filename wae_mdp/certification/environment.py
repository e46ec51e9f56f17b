"""What a certificate records of its environment, and how later commands make it again."""

import json
import shlex
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

from policies.formats.teacher_files import runs_code
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.settings import EnvSettings
from wae_support import importing
from wae_support.errors import InputError
from wae_support.processes.settings import HostSettings

# Of the user's interpreter, where it has them
LIBRARIES = ("numpy", "gym", "gymnasium", "envpool", "torch", "stable-baselines3", "jax")


def describe(pool: EnvPool) -> dict[str, Any]:
    env = pool.settings
    facts = {
        "name": env.env_name,
        "suite": pool.library,
        "kwargs": env.kwargs(),
        "import_modules": list(env.import_modules),
        "from_python": env.factory is not None,
        "num_envs": env.num_envs,
        "vectorized": env.vectorized,
        **pool.findings,
    }
    if env.new_instances:
        facts["new_instances"] = True
    if env.host.python:
        versions = pool.host.call(importing.versions, LIBRARIES)
        facts["interpreter"] = {"path": env.host.python, "versions": versions}
    return facts


def library_version(pool: EnvPool) -> dict[str, str]:
    """Of the library that plays in our own interpreter, where that is no dependency of ours."""
    is_optional = pool.library in ("gymnasium", "envpool") and not pool.settings.host.python
    return {pool.library: metadata.version(pool.library)} if is_optional else {}


def replay_command(env: EnvSettings, named: str | None, file: Path | None = None) -> list[str]:
    """It names again all code that the run needs. `named` is --policy_path, and `file` its path."""
    words = ["python", "-m", "wae_mdp.replay", "--save_dir={run}", "--policy={policy}"]
    words += ["--episode_seed={seed}", *(f"--import_module={name}" for name in env.import_modules)]
    words += [f"--python={env.host.python}"] * bool(env.host.python)
    if file:
        named = str(file) if runs_code(file) else None
    return [*words, *[f"--policy_path={named}"] * bool(named), "--property={property}"]


def settings_of(
    facts: dict[str, Any],
    horizon: int,
    modules: tuple[str, ...],
    factory: Callable[..., Any] | None,
    host: HostSettings,
) -> EnvSettings:
    """The last three are what the user has named again."""
    if facts["from_python"] and not factory:
        raise InputError("this run's environment was made in Python: pass it again, as env=")
    if "interpreter" in facts and not host.python:
        flag = shlex.quote(f"--python={facts['interpreter']['path']}")
        raise InputError(
            f"this run was played in another interpreter; if you trust it, pass {flag}"
        )
    for module in set(facts["import_modules"]) - set(modules):
        raise InputError(
            f"this run needs the module {module!r}; if you trust it, pass --import_module"
        )
    if ":" in facts["name"]:
        raise InputError(f"this run's environment, {facts['name']!r}, names a module")
    return EnvSettings(
        env_name=facts["name"],
        env_suite="auto" if factory else facts["suite"],
        env_kwargs=json.dumps(facts["kwargs"]),
        import_modules=modules,
        max_episode_steps=horizon,
        num_envs=facts["num_envs"],
        vectorized=facts["vectorized"],
        new_instances=facts.get("new_instances", False),
        host=host,
        factory=factory,
    )

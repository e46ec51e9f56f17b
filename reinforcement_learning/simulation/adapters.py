"""One interface over gym, gymnasium and TF-Agents environments."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
import sys
import warnings
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from reinforcement_learning import tasks
from reinforcement_learning.settings import EnvSettings
from reinforcement_learning.simulation.generators import seeder
from wae_support.errors import InputError, describe, unknown
from wae_support.importing import import_extra, import_user_module

Step = tuple[Any, float, bool, bool, dict]  # observation, reward, terminated, truncated, info


class Simulator:
    """A gymnasium environment without its time limit, which the pool enforces."""

    library = "gymnasium"

    def __init__(self, env: Any) -> None:
        self.time_limit: int | None = getattr(env.spec, "max_episode_steps", None)
        if type(env).__name__ == "TimeLimit":
            self.time_limit, env = without_time_limit(env)
        self.env = env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._seed_others = seeder(env)

    def reset(self, seed: int) -> tuple[Any, dict]:
        """The first observation, and its `info`."""
        if self._seed_others:
            self._seed_others(seed)
        return self._reset(seed)

    def _reset(self, seed: int) -> tuple[Any, dict]:
        return self.env.reset(seed=seed)

    def step(self, action: Any) -> Step:
        return self.env.step(action)

    def action_mask(self, info: Any) -> np.ndarray | None:
        """A flat copy of info["action_mask"], or else of what env.action_masks() gives."""
        mask = info.get("action_mask") if isinstance(info, Mapping) else None
        env = self.env
        while mask is None and env is not None:  # gymnasium's wrappers pass no attribute on
            mask = env.action_masks() if hasattr(env, "action_masks") else None
            env = getattr(env, "env", None)
        if isinstance(mask, (tuple, list)) and mask and np.ndim(mask[0]):  # one for each lever
            return np.concatenate([np.ravel(part) for part in mask])
        return None if mask is None else np.array(mask).ravel()

    def close(self) -> None:
        self.env.close()


class _GymSimulator(Simulator):
    """One that is written for any version of gym from 0.21 to 0.26."""

    library = "gym"

    def __init__(self, env: Any) -> None:
        import gym

        super().__init__(env)
        if type(self.env).__name__ == "OrderEnforcing":  # it may take only four values from a step
            self.env = self.env.env
        parameters = inspect.signature(env.unwrapped.reset).parameters
        self._reset_takes_seed = "seed" in parameters or "kwargs" in parameters
        has_own_seed = getattr(type(env.unwrapped), "seed", None) is not getattr(
            gym.Env, "seed", None
        )
        self._calls_seed = "seed" not in parameters and (has_own_seed or "kwargs" not in parameters)
        space = self.observation_space
        is_pair = isinstance(space, gym.spaces.Tuple) and len(space.spaces) == 2
        self._observes_like_reset = is_pair and isinstance(space[1], gym.spaces.Dict)

    def _reset(self, seed: int) -> tuple[Any, dict]:
        if self._calls_seed:
            self.env.seed(seed)
        given = self.env.reset(seed=seed) if self._reset_takes_seed else self.env.reset()
        has_info = isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], dict)
        return given if has_info and not self._observes_like_reset else (given, {})

    def step(self, action: Any) -> Step:
        if len(result := self.env.step(action)) == 5:
            return result
        observation, reward, done, info = result
        truncated = done and info.get("TimeLimit.truncated", False)
        return observation, reward, done and not truncated, truncated, info


class _TfAgentsSimulator(Simulator):
    library = "tf-agents"

    def __init__(self, env: Any) -> None:
        if env.batched:
            raise InputError("the TF-Agents environment is batched; pass a single one")
        self.env, self.time_limit = env, getattr(env, "duration", None)
        self.observation_space = _space(env.observation_spec())
        self.action_space = _space(env.action_spec())
        self._action_type, self._seed_others = env.action_spec().dtype, seeder(env)

    def _reset(self, seed: int) -> tuple[Any, dict]:
        self._optional("seed", seed)
        return self.env.reset().observation, {}

    def step(self, action: Any) -> Step:
        step = self.env.step(np.asarray(action, self._action_type))
        last, info = bool(step.is_last()), self._optional("get_info") or {}
        # Around gym, TF-Agents gives the discount 0 to every `done`, that of a time limit too.
        cut_short = bool(step.discount > 0) or (
            isinstance(info, Mapping) and bool(info.get("TimeLimit.truncated"))
        )
        return step.observation, step.reward, last and not cut_short, last and cut_short, info

    def _optional(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self.env, method)(*arguments)
        except NotImplementedError:
            return None


def without_time_limit(wrapper: Any) -> tuple[int, Any]:
    """The limit of gym's or gymnasium's `TimeLimit`, which is private, and what it wraps."""
    return wrapper._max_episode_steps, wrapper.env


def make(settings: EnvSettings) -> Simulator:
    """A new instance of the environment."""
    if gym := _gym(settings):
        tasks.register()
    for module in settings.import_modules:
        import_user_module(module)
    library = None if settings.factory else _library(settings, gym)
    try:
        if library is None:
            env = settings.factory()  # type: ignore[misc]
        else:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of newer versions of the task
                env = library.make(settings.env_name, **_options(library) | settings.kwargs())
    except Exception as error:
        raise InputError(f"cannot make {settings.env_name}: {describe(error)}") from error
    if _is_of(env, "tf_agents.environments.py_environment", "PyEnvironment"):
        return _TfAgentsSimulator(env)
    tasks.repair(env)
    return _GymSimulator(env) if _is_of(env, "gym", "Env") else Simulator(env)


def _gym(settings: EnvSettings) -> ModuleType | None:
    """The user's interpreter may have none, or one that its numpy has broken."""
    if settings.env_suite == "gym":
        return import_extra("gym", "gym")
    if settings.env_suite == "auto":
        with contextlib.suppress(ImportError, AttributeError):
            return importlib.import_module("gym")
    return None


def _options(library: ModuleType) -> dict[str, Any]:
    """The checker of gym 0.24 to 0.26 fails under numpy 2."""
    checks = library.__name__ == "gym" and "disable_env_checker" in _parameters(library.make)
    return {"disable_env_checker": True} if checks else {}


@functools.cache
def _parameters(function: Any) -> Mapping[str, Any]:
    return inspect.signature(function).parameters


def _is_of(env: Any, module: str, kind: str) -> bool:
    return isinstance(env, getattr(sys.modules.get(module), kind, ()))


def _library(settings: EnvSettings, gym: ModuleType | None) -> ModuleType:
    name, suite = settings.env_name, settings.env_suite
    if not name:
        raise InputError("name an environment with --env_name")
    names = list(getattr(gym.envs.registry, "env_specs", gym.envs.registry)) if gym else []
    if gym and name in names:
        return gym
    if suite == "gymnasium" or (suite == "auto" and importlib.util.find_spec("gymnasium")):
        gymnasium = import_extra("gymnasium", "gymnasium")
        if name in gymnasium.registry:
            return gymnasium
        names += gymnasium.registry
    elif not gym:
        raise InputError(f"{sys.executable} has neither gymnasium nor gym")
    raise unknown("environment", name, names)


def _space(spec: Any) -> Any:
    import gym

    if isinstance(spec, dict):
        return gym.spaces.Dict({key: _space(part) for key, part in spec.items()})
    if isinstance(spec, (tuple, list)):
        return gym.spaces.Tuple([_space(part) for part in spec])
    low, high = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
    if spec.shape == () and np.issubdtype(spec.dtype, np.integer) and np.isfinite(high):
        return gym.spaces.Discrete(int(high - low + 1), start=int(low))
    bounds = (np.broadcast_to(bound, spec.shape).astype(float) for bound in (low, high))
    return gym.spaces.Box(*bounds, shape=spec.shape, dtype=spec.dtype)

"""One interface over the batched forms of simulators: gymnasium's VectorEnv, and EnvPool."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from reinforcement_learning.settings import EnvSettings
from reinforcement_learning.simulation.generators import seeder
from wae_support.errors import InputError, describe, unknown
from wae_support.importing import import_extra, import_user_module

# Observations, rewards, terminated, truncated and info, each with a first axis of lanes
Steps = tuple[Any, np.ndarray, np.ndarray, np.ndarray, Mapping]


class VectorSimulator:
    """A gymnasium VectorEnv. Of each lane, only the first episode after a reset is used."""

    library = "gymnasium"

    def __init__(self, settings: EnvSettings, lanes: int) -> None:
        self.lanes, self.env = lanes, _made(settings, self._make, lanes)
        if getattr(self.env, "num_envs", None) != lanes:
            raise InputError(
                f"{settings.env_name} is no VectorEnv with the num_envs that it is given"
            )
        self.time_limit = getattr(self.env.spec, "max_episode_steps", None)
        self.observation_space = self.env.single_observation_space
        self.action_space = self.env.single_action_space
        self._seed_others = seeder(self.env)

    @staticmethod
    def _make(settings: EnvSettings, lanes: int) -> Any:
        if settings.factory:
            return settings.factory(lanes)
        gymnasium, name = import_extra("gymnasium", "gymnasium"), settings.env_name
        if gymnasium.__version__.startswith("0."):
            raise InputError(f"--vectorized needs gymnasium 1.0, not {gymnasium.__version__}")
        if name not in gymnasium.registry:
            raise unknown("gymnasium environment", name, gymnasium.registry)
        if gymnasium.spec(name).vector_entry_point is None:
            raise InputError(f"{name} has no vector_entry_point; leave out --vectorized")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of newer versions of the task
            return gymnasium.make_vec(name, lanes, "vector_entry_point", **_arguments(settings))

    def reset(self, seed: int) -> tuple[Any, Mapping]:
        if self._seed_others:
            self._seed_others(seed)
        return self.env.reset(seed=seed)

    def step(self, actions: np.ndarray) -> Steps:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        if (
            "final_obs" in info
        ):  # these lanes were reset in the same step, and show their next episode
            for lane in np.flatnonzero(terminated | truncated).tolist():
                observations = _with_lane(observations, lane, info["final_obs"][lane])
            info = _with_final(info, info["final_info"], np.asarray(terminated | truncated))
        return observations, rewards, terminated, truncated, info

    def close(self) -> None:
        self.env.close()


class _EnvPoolSimulator(VectorSimulator):
    """EnvPool takes its seed when it is made."""

    library = "envpool"

    def __init__(self, settings: EnvSettings, lanes: int) -> None:
        self.lanes, self._settings = lanes, settings
        self.env = _made(settings, self._make, lanes)
        self.time_limit = self.env.config["max_episode_steps"]
        spec = self.env.spec
        self.observation_space = spec.gymnasium_observation_space
        self.action_space = spec.gymnasium_action_space

    @staticmethod
    def _make(settings: EnvSettings, lanes: int, seed: int = 0) -> Any:
        envpool = import_extra("envpool", "envpool")
        if settings.env_name not in envpool.list_all_envs():
            raise unknown("EnvPool environment", settings.env_name, envpool.list_all_envs())
        options = {"num_envs": lanes, "seed": min(seed, 2**31 - 1 - lanes)}
        return envpool.make_gymnasium(settings.env_name, **_arguments(settings) | options)

    def reset(self, seed: int) -> tuple[Any, Mapping]:
        self.env.close()
        self.env = _made(self._settings, functools.partial(self._make, seed=seed), self.lanes)
        return self.env.reset()


def make(settings: EnvSettings, lanes: int) -> VectorSimulator:
    for module in settings.import_modules:
        import_user_module(module)
    return (_EnvPoolSimulator if settings.env_suite == "envpool" else VectorSimulator)(
        settings, lanes
    )


def _made(settings: EnvSettings, make: Any, lanes: int) -> Any:
    try:
        return make(settings, lanes)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot make {settings.env_name}: {describe(error)}") from error


def _arguments(settings: EnvSettings) -> dict[str, Any]:
    limit = {"max_episode_steps": settings.max_episode_steps} if settings.max_episode_steps else {}
    return settings.kwargs() | limit


def _with_lane(batch: Any, lane: int, raw: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _with_lane(part, lane, raw[key]) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_with_lane(part, lane, x) for part, x in zip(batch, raw))
    batch = np.array(batch)
    batch[lane] = raw
    return batch


def _with_final(info: Mapping, final: Mapping, ended: np.ndarray) -> dict:
    """`info`, in which the lanes that `ended` have the entries of `final`, masks included."""
    merged: dict[str, Any] = {}
    for key in {*info, *final} - {"final_obs", "final_info"}:
        present = final.get(key, info.get(key))
        if isinstance(present, Mapping):
            merged[key] = _with_final(info.get(key, {}), final.get(key, {}), ended)
        else:
            merged[key] = np.array(info.get(key, np.zeros_like(present)))
            merged[key][ended] = np.asarray(final.get(key, np.zeros_like(present)))[ended]
    return merged

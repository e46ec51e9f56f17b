"""Has Stable-Baselines3 load an agent, also one that other versions of its libraries saved."""

from __future__ import annotations

import base64
import importlib
import inspect
import io
import json
import pickle
import sys
import zipfile
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import spaces  # gymnasium's, or gym's before 2.0

_NEEDED = ("policy_class", "policy_kwargs", "observation_space", "action_space")
_LAST_OBSERVATIONS = ("_last_obs", "_last_original_obs")
# In place of what only training uses. A pickled schedule loads only in the Python that saved it,
# and a seed would be put into the global generators.
_FOR_TRAINING: dict[str, Any] = {
    **dict.fromkeys(("learning_rate", "clip_range", "delta_std"), 0.0),
    **dict.fromkeys(("seed", "clip_range_vf", "replay_buffer_class", "rollout_buffer_class")),
    **dict.fromkeys(("buffer_size", "train_freq"), 1),
    "replay_buffer_kwargs": {},
    "rollout_buffer_kwargs": {},
    "optimize_memory_usage": False,
}


def load_agent(path: str) -> Any:
    with zipfile.ZipFile(path) as archive:
        attributes = json.loads(archive.read("data"))
    given = dict(_FOR_TRAINING)
    for name, value in attributes.items():
        if name not in given and isinstance(value, dict) and ":serialized:" in value:
            is_read = name in _NEEDED + _LAST_OBSERVATIONS or "'numpy." in value[":type:"]
            given[name] = unpickle(base64.b64decode(value[":serialized:"])) if is_read else None
    given["observation_space"].seed(0)  # a convolutional network is sized on a sample
    algorithm = _algorithm(given["policy_class"], set(attributes))
    return algorithm.load(path, device="cpu", custom_objects=given)


def unpickle(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content)).load()


def own_space(space: Any) -> Any:
    """A space of gym or of gymnasium, as one of the library that Stable-Baselines3 uses."""
    return space if isinstance(space, spaces.Space) else unpickle(pickle.dumps(space))


def _algorithm(policy: type, attributes: set[str]) -> Any:
    """Of the algorithms with the nearest policy, the one whose arguments the file has best."""

    def agreement(algorithm: Any) -> tuple[list[bool], int]:
        arguments = set(inspect.signature(algorithm).parameters)
        policies = getattr(algorithm, "policy_aliases", {}).values()
        nearness = [base in policies for base in policy.__mro__]
        return nearness, len(arguments & attributes) - len(arguments - attributes)

    if "cg_max_steps" in attributes:  # TRPO, of sb3-contrib, has the policies of PPO
        importlib.import_module("sb3_contrib")
    packages = [sys.modules.get(name) for name in ("stable_baselines3", "sb3_contrib")]
    members = [x for package in packages if package for x in vars(package).values()]
    algorithms = [x for x in members if isinstance(x, type) and issubclass(x, BaseAlgorithm)]
    return max(algorithms, key=agreement)


class _Unpickler(pickle.Unpickler):
    """Follows the spaces from gym to gymnasium, and arrays between numpy 1 and 2."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(("numpy.random", "gym.utils.seeding")):
            return _Generator
        if module.startswith(("gym.spaces", "gymnasium.spaces")):
            return getattr(spaces, name)
        if module.startswith("numpy") and name == "_frombuffer":
            return _array
        if np.__version__.startswith("1."):
            module = module.replace("numpy._core", "numpy.core")
        return super().find_class(module, name)


def _array(buffer: Any, dtype: Any, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    """As numpy pickles one. Only recent versions give `axes`, for an array that was transposed."""
    numbers = np.frombuffer(buffer, dtype)
    if order == "K" and axes is not None:
        return numbers.reshape(shape).transpose(axes)
    return numbers.reshape(shape, order=order)


class _Generator:
    """In place of a space's random generator, whose pickle changes with numpy's version.

    Seed the space before it is sampled.
    """

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass

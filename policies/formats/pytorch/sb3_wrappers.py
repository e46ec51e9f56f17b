"""What stood between an environment and an agent in training, as functions of a batch.

The environment stays as the user named it, so labels and the latent policy see its own values.
"""

from __future__ import annotations

import copy
import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.preprocessing import is_image_space, spaces

from policies.formats.memory import Memory
from policies.formats.pytorch.sb3_loading import own_space, unpickle
from policies.formats.pytorch.sb3_spaces import (
    channels_first,
    parts,
    same_space,
    shapes,
    space_of,
    stacking_axis,
)
from wae_support.errors import InputError, describe

gym = importlib.import_module(spaces.__name__.partition(".")[0])

# These change neither what the agent sees nor what its actions do, or `predict` does their work.
_WITHOUT_EFFECT = (
    *("Monitor", "RecordEpisodeStatistics", "RecordVideo"),
    *("VecMonitor", "VecCheckNan", "VecTransposeImage"),
)


class Wrappers:
    """The spaces are those that the agent meets, after all the wrappers that have been added."""

    def __init__(self, env: Any) -> None:
        self.observation_space, self.action_space = (
            own_space(getattr(env, f"single_{name}", None) or getattr(env, name))
            for name in ("observation_space", "action_space")
        )
        self._spec, self._applied = getattr(env, "spec", None), _wrapper_names(env)
        # Each maps observations, their episodes' seeds and their steps to new observations.
        self._observing: list[Callable[[Any, np.ndarray, np.ndarray], Any]] = []
        self._acting: list[Callable[[Any], Any]] = []
        self.names: list[str] = []
        self.has_memory = False
        self._time_limit: int | None = None

    def observe(self, batch: Any, seeds: np.ndarray, steps: np.ndarray) -> Any:
        for wrapper in self._observing:
            batch = wrapper(batch, seeds, steps)
        return batch

    def act(self, actions: np.ndarray) -> np.ndarray:
        for wrapper in reversed(self._acting):
            actions = np.array([wrapper(action) for action in actions])
        return actions

    def add_named(self, name: str, arguments: dict[str, Any], config: str) -> None:
        """One of the Zoo's `env_wrapper` or `vec_env_wrapper`, unless the environment has it."""
        kind = name.rpartition(".")[2]
        try:
            if kind in _WITHOUT_EFFECT or kind in self._applied:
                return
            if kind == "TimeLimit":  # the run has its own
                self._time_limit = arguments["max_episode_steps"]
            elif kind == "VecFrameStack":
                self.add_frame_stack(**arguments)
            elif kind == "TimeFeatureWrapper":
                self._add_time_feature(**arguments)
            else:
                self._add_function(pkgutil.resolve_name(name), arguments)
        except Exception as error:
            raise InputError(
                f"{config} names the wrapper {name}, which cannot be applied to the agent alone "
                f"({describe(error):.150}); register an environment that has it"
            ) from error

    def add_selection(self, wanted: Any) -> None:
        """Where the agent's space is some of a Dict's keys, one of them, or all flattened."""
        own = self.observation_space
        if isinstance(own, spaces.Dict) and isinstance(wanted, spaces.Dict):
            if set(wanted.spaces) < set(own.spaces):
                self.observation_space = spaces.Dict({key: own[key] for key in wanted.spaces})
                self.names.append(f"the keys {', '.join(wanted.spaces)}")
                self._observing.append(lambda batch, *_: {key: batch[key] for key in wanted.spaces})
        elif len(keys := [k for k, x in parts(own).items() if k and _is_for(x, wanted)]) == 1:
            self.observation_space = own[keys[0]]
            self.names.append(f"the key {keys[0]}")
            self._observing.append(lambda batch, *_: batch[keys[0]])
        elif type(own) is not type(wanted) or len(own.shape or ()) > len(wanted.shape or ()):
            try:
                is_flattened = same_space(spaces.flatten_space(own), wanted)
            except (NotImplementedError, TypeError):  # text, say
                is_flattened = False
            if is_flattened:
                self._add_function(gym.wrappers.FlattenObservation, {})

    def add_normalisation(self, statistics: Any, file: str) -> None:
        """VecNormalize as in evaluation: its statistics stand still."""
        if shapes(statistics.observation_space) != shapes(self.observation_space):
            raise InputError(
                f"{file} normalises observations of shape {shapes(statistics.observation_space)}, "
                f"but the environment's have shape {shapes(self.observation_space)}"
            )
        if any(map(is_image_space, parts(self.observation_space).values())):
            self.observation_space = statistics.observation_space  # no longer of bytes
        self.names.append(f"VecNormalize from {Path(file).name}")
        self._observing.append(lambda batch, *_: statistics.normalize_obs(batch))

    def add_frame_stack(self, n_stack: int, channels_order: Any = None) -> None:
        """VecFrameStack: the last observations side by side, with zeros before the first."""
        if n_stack == 1:
            return
        self.names.append(f"a stack of {n_stack} frames")
        self.has_memory = True
        stacks = {
            key: _FrameStack(
                part,
                n_stack,
                channels_order[key] if isinstance(channels_order, dict) else channels_order,
            )
            for key, part in parts(self.observation_space).items()
        }
        self.observation_space = space_of({key: stack.space for key, stack in stacks.items()})
        self._observing.append(
            stacks.get("")
            or (lambda batch, *where: {key: f(batch[key], *where) for key, f in stacks.items()})
        )

    def _add_time_feature(self, max_steps: int = 1000, test_mode: bool = False) -> None:
        """sb3-contrib's TimeFeatureWrapper: the share that is left of training's time limit."""
        limit = self._time_limit or _registered_limit(self._spec) or max_steps
        boxes = parts(self.observation_space)
        key = "" if "" in boxes else "observation"
        low, high, dtype = boxes[key].low, boxes[key].high, boxes[key].dtype
        longer = spaces.Box(
            *(np.append(*x).astype(dtype) for x in ((low, 0), (high, 1))), dtype=dtype
        )
        self.observation_space = space_of({**boxes, key: longer})

        def extend(batch: Any, seeds: np.ndarray, steps: np.ndarray) -> Any:
            left = 1 - steps * (not test_mode) / limit
            extended = np.column_stack([batch[key] if key else batch, left.astype(dtype)])
            return {**batch, key: extended} if key else extended

        self.names.append("TimeFeatureWrapper")
        self._observing.append(extend)

    def _add_function(self, kind: Any, arguments: dict[str, Any]) -> None:
        """A wrapper that is a function of one observation, one action or one reward."""
        bases = (gym.ObservationWrapper, gym.ActionWrapper, gym.RewardWrapper)
        base = next((x for x in bases if kind.step is x.step and kind.reset is x.reset), None)
        if base is None:
            raise TypeError("it changes step or reset")
        inner = gym.Env()
        inner.observation_space = copy.deepcopy(self.observation_space)
        inner.action_space, inner.spec = self.action_space, self._spec
        wrapper = kind(inner, **arguments)
        self.names.append(kind.__name__)
        if base is gym.ActionWrapper:
            self._acting.append(wrapper.action)
        if base is gym.ObservationWrapper:
            _require_function(wrapper.observation, self.observation_space)
            self._observing.append(
                lambda batch, seeds, _: _stacked(
                    [wrapper.observation(_row(batch, row)) for row in range(len(seeds))]
                )
            )
        self.observation_space, self.action_space = wrapper.observation_space, wrapper.action_space


class _FrameStack:
    def __init__(self, box: Any, frames: int, channels_order: str | None) -> None:
        self._axis = stacking_axis(box) if channels_order is None else -(channels_order == "last")
        low, high = (np.repeat(bound, frames, self._axis) for bound in (box.low, box.high))
        self.space = spaces.Box(low, high, dtype=box.dtype)
        self._memory = Memory(np.zeros(low.shape, box.dtype))

    def __call__(self, batch: np.ndarray, seeds: np.ndarray, steps: np.ndarray) -> np.ndarray:
        axis, before = self._axis or 1, self._memory.recall(seeds, steps)
        kept = np.split(before, [batch.shape[axis]], axis)[1]
        stacked = np.concatenate([kept, batch.astype(before.dtype)], axis)
        self._memory.keep(seeds, stacked)
        return stacked


def load_statistics(file: str) -> Any:
    statistics = unpickle(Path(file).read_bytes())
    return statistics if statistics.norm_obs else None


def _is_for(part: Any, wanted: Any) -> bool:
    """Whether the agent's space is that part of a Dict, or a stack of its images."""
    part, wanted = channels_first(part), channels_first(wanted)
    if is_image_space(part) and is_image_space(wanted):
        return part.shape[1:] == wanted.shape[1:] and wanted.shape[0] % part.shape[0] == 0
    return same_space(part, wanted)


def _registered_limit(spec: Any) -> int | None:
    """That of the environment's id, whatever limit this instance was made with."""
    library = spec and importlib.import_module(type(spec).__module__.partition(".")[0])
    return library.spec(spec.id).max_episode_steps if library else None


def _wrapper_names(env: Any) -> list[str]:
    inner = vars(env).get("env")
    return [] if inner is None else [type(env).__name__, *_wrapper_names(inner)]


def _require_function(observe: Callable[[Any], Any], space: Any) -> None:
    space = copy.deepcopy(space)
    space.seed(0)
    first, other = space.sample(), space.sample()
    before, _, after = (copy.deepcopy(observe(copy.deepcopy(x))) for x in (first, other, first))
    if not all(map(np.array_equal, _leaves(before), _leaves(after))):
        raise TypeError("it keeps state")


def _leaves(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else [value]


def _row(batch: Any, row: int) -> Any:
    if isinstance(batch, dict):
        return {key: _row(part, row) for key, part in batch.items()}
    return tuple(_row(part, row) for part in batch) if isinstance(batch, tuple) else batch[row]


def _stacked(rows: list[Any]) -> Any:
    if isinstance(rows[0], dict):
        return {key: _stacked([row[key] for row in rows]) for key in rows[0]}
    return np.array(rows)

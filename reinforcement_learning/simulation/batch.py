"""A batch of simulators, one a slot. Each method is one exchange with the host that runs them."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from reinforcement_learning.settings import EnvSettings
from reinforcement_learning.simulation import adapters, copying, vector_adapters
from reinforcement_learning.simulation.entries import (
    Path,
    entry,
    keys_of,
    lane_entries,
    of_lane,
    snapshot,
)
from wae_support.errors import InputError, RunError, describe
from wae_support.processes import activity
from wae_support.processes.hosts import Kept

OUTSIDE = "gave an observation outside its space"


class Description(NamedTuple):
    library: str
    time_limit: int | None
    observation_space: Any
    action_space: Any
    undistracted_space: Any = None


class Wanted(NamedTuple):
    """What is read from each `info`, before any other instance steps."""

    paths: tuple[Path, ...] = ()
    keys: bool = False
    masks: bool = False
    infos: bool = False


class Results(NamedTuple):
    """Of the B slots that were named, in their order. A reset gives no rewards and no endings."""

    observations: Any  # a copy of each, or from `Lanes` the one observation of the batch
    rewards: Any
    terminated: Any
    truncated: Any
    entries: tuple[Any, ...]  # B for each path
    keys: set[Path]  # that any `info` had
    masks: list[np.ndarray | None]  # flat, from info["action_mask"] or env.action_masks()
    infos: list[Kept]
    seconds: float


class Simulators:
    """A fault is a RunError that names the seed and the step."""

    def __init__(self, settings: EnvSettings) -> None:
        self._settings, self._wanted = settings, Wanted()
        self._own = [_made(adapters.make, settings)]
        self._used: set[int] = set()
        self._playing = self._own.copy()  # a slot's own instance, or the copy that stands in
        self._seeds, self._steps = [0], [0]
        self._copy = _copier(self._own[0].observation_space)

    def describe(self) -> Description:
        first = self._own[0]
        clean = getattr(first.env, "undistracted_space", None)
        spaces = first.observation_space, first.action_space, clean
        return Description(first.library, first.time_limit, *spaces)

    def environment(self) -> Kept:
        """An instance, to be read and not played."""
        return Kept(self._own[0].env)

    def want(self, wanted: Wanted) -> None:
        self._wanted = wanted

    def renew(self, wanted: bool) -> None:
        """Whether each episode gets an instance that has played no other."""
        self._settings = dataclasses.replace(self._settings, new_instances=wanted)

    def grow(self, slots: int) -> None:
        while len(self._own) < slots:
            try:
                self._own.append(_made(adapters.make, self._settings))
            except InputError as error:
                raise InputError(f"{error}; try --num_envs={len(self._own)}") from error
            self._playing.append(self._own[-1])
            self._seeds.append(0)
            self._steps.append(0)

    def reset(self, slots: list[int], seeds: list[int]) -> Results:
        results, began = self._empty(), time.perf_counter()
        with activity.Running(activity.RESETTING):
            for slot, seed in zip(slots, seeds):
                self._seeds[slot], self._steps[slot] = seed, 0
                activity.at(seed, 0)
                try:
                    self._playing[slot] = simulator = self._instance(slot)
                    raw, info = simulator.reset(seed)
                    self._read(simulator, info, results)
                except Exception as error:
                    raise self._fault(slot, f"raised {describe(error)}") from error
                results.observations.append(self._copied(raw, slot))
        return results._replace(seconds=time.perf_counter() - began)

    def step(self, slots: list[int], actions: Sequence[Any]) -> Results:
        results, began = self._empty(), time.perf_counter()
        observations, rewards, endings, truncations = results[:4]
        playing, seeds, steps, reads = self._playing, self._seeds, self._steps, any(self._wanted)
        with activity.Running(activity.STEPPING):
            for slot, action in zip(slots, actions):
                steps[slot] += 1
                activity.at(seeds[slot], steps[slot])
                try:
                    raw, reward, terminated, truncated, info = playing[slot].step(action)
                    endings.append(bool(terminated))
                    truncations.append(bool(truncated))
                    if reads:
                        self._read(playing[slot], info, results)
                except Exception as error:
                    raise self._fault(slot, f"raised {describe(error)}") from error
                rewards.append(reward if type(reward) is float else self._number(reward, slot))
                observations.append(self._copied(raw, slot))
        return results._replace(seconds=time.perf_counter() - began)

    def reseed(self, slots: list[int], seeds: list[int]) -> list[Any]:
        """Seeds every generator that each slot's simulator holds now, with no reset."""
        return [copying.reseed(self._playing[i].env, seed) for i, seed in zip(slots, seeds)]

    def copy(self, slots: list[int]) -> list[Kept]:
        """Each can be restored once."""
        copies = []
        for slot in slots:
            simulator = copy.copy(self._playing[slot])
            try:
                simulator.env = copying.copy_of(simulator.env)
            except Exception as error:
                raise self._fault(slot, f"cannot be copied: {describe(error)}") from error
            copies.append(Kept((simulator, self._seeds[slot], self._steps[slot])))
        return copies

    def restore(self, slots: list[int], copies: list[Kept]) -> None:
        """A copy stands in until the slot's next reset, and is never closed."""
        for slot, kept in zip(slots, copies):
            self._playing[slot], self._seeds[slot], self._steps[slot] = kept.value

    def close(self) -> None:
        _close(self._own)

    def _instance(self, slot: int) -> adapters.Simulator:
        if self._settings.new_instances and slot in self._used:
            self._own[slot].close()
            self._own[slot] = adapters.make(self._settings)
        self._used.add(slot)
        return self._own[slot]

    def _empty(self) -> Results:
        return Results([], [], [], [], tuple([] for _ in self._wanted.paths), set(), [], [], 0.0)

    def _read(self, simulator: adapters.Simulator, info: Any, results: Results) -> None:
        paths, keys, masks, infos = self._wanted
        for path, column in zip(paths, results.entries):
            column.append(entry(info, path))
        if keys:
            results.keys.update(keys_of(info))
        if masks:
            results.masks.append(simulator.action_mask(info))
        if infos:
            results.infos.append(Kept(snapshot(info)))

    def _copied(self, raw: Any, slot: int) -> Any:
        try:
            return self._copy(raw)
        except (TypeError, ValueError, AttributeError) as error:
            raise self._fault(slot, OUTSIDE) from error

    def _number(self, reward: Any, slot: int) -> float:
        try:
            return float(reward)
        except (TypeError, ValueError) as error:
            if np.size(reward) != 1:
                raise _several_rewards(reward) from error
            if isinstance(reward, (np.ndarray, list, tuple)):
                return self._number(np.ravel(reward).item(), slot)
            raise self._fault(slot, f"gave the reward {reward!r}, which is no number") from error

    def _fault(self, slot: int, what: str) -> RunError:
        return fault(self._seeds[slot], self._steps[slot], what)


class Lanes:
    """The same for an environment's batched form, whose lanes start together and step together."""

    def __init__(self, settings: EnvSettings) -> None:
        self._settings, self._wanted = settings, Wanted()
        self._by_size = {1: _made(vector_adapters.make, settings, 1)}
        self._used: set[int] = set()
        self._playing = self._by_size[1]

    def describe(self) -> Description:
        first = self._by_size[1]
        return Description(
            first.library, first.time_limit, first.observation_space, first.action_space
        )

    def environment(self) -> Kept:
        return Kept(self._by_size[1].env)

    def want(self, wanted: Wanted) -> None:
        self._wanted = wanted

    def resize(self, lanes: int) -> None:
        if lanes not in self._by_size:
            self._by_size[lanes] = _made(vector_adapters.make, self._settings, lanes)
        self._playing = self._by_size[lanes]

    def reset(self, number: int, seed: int) -> Results:
        """`number` seeds the batch. `seed` is that of its first episode, for messages."""
        lanes = self._playing.lanes
        if self._settings.new_instances and lanes in self._used:
            _close([self._by_size.pop(lanes)])
            self.resize(lanes)
        self._used.add(lanes)
        try:
            with activity.Running(activity.RESETTING, lanes):
                activity.at(seed, 0)
                observations, info = self._playing.reset(number)
        except RunError:
            raise
        except Exception as error:
            raise fault(seed, 0, f"raised {describe(error)}") from error
        return Results(observations, None, None, None, *self._read(info), 0.0)

    def step(self, actions: np.ndarray, seed: int, step: int) -> Results:
        began, lanes = time.perf_counter(), self._playing.lanes
        try:
            with activity.Running(activity.STEPPING, lanes):
                activity.at(seed, step)
                observations, rewards, terminated, truncated, info = self._playing.step(actions)
            rewards = np.array(rewards, float).reshape(lanes, -1)
            ended, cut = np.asarray(terminated, bool), np.asarray(truncated, bool)
        except RunError:
            raise
        except Exception as error:
            raise fault(seed, step, f"raised {describe(error)}") from error
        if rewards.shape[1] != 1:
            raise _several_rewards(rewards[0])
        seconds = time.perf_counter() - began
        return Results(observations, rewards[:, 0], ended, cut, *self._read(info), seconds)

    def close(self) -> None:
        _close(self._by_size.values())

    def _read(self, info: Any) -> tuple[tuple[Any, ...], set[Path], list[Any], list[Kept]]:
        paths, keys, masks, infos = self._wanted
        lanes = self._playing.lanes
        return (
            tuple(lane_entries(info, path, lanes) for path in paths),
            set(keys_of(info)) if keys else set(),
            list(lane_entries(info, ("action_mask",), lanes)) if masks else [],
            [Kept(snapshot(of_lane(info, lane))) for lane in range(lanes)] if infos else [],
        )


def fault(seed: int, step: int, what: str) -> RunError:
    return RunError(f"at step {step} of the episode with seed {seed}, the environment {what}")


def _several_rewards(reward: Any) -> InputError:
    return InputError(
        f"the environment's reward is {' '.join(str(reward).split()):.80}, not one number; sum it "
        "in a wrapper, and put its parts in info for labels"
    )


def _made(make: Callable[..., Any], *arguments: Any) -> Any:
    with activity.Running(activity.MAKING):
        return make(*arguments)


def _close(simulators: Iterable[Any]) -> None:
    """One that hangs here has lost nothing."""
    with contextlib.suppress(RunError), activity.Running(activity.CLOSING):
        for number, simulator in enumerate(simulators):
            activity.record[activity.STEP] = number
            simulator.close()


def _copier(space: Any) -> Callable[[Any], Any]:
    """Copies an observation, since instances may share an array, or change it later."""
    parts = getattr(space, "spaces", None)
    if isinstance(parts, Mapping):
        by_key = {key: _copier(part) for key, part in parts.items()}
        return lambda raw: {k: by_key[k](x) if k in by_key else x for k, x in raw.items()}
    if parts is not None:
        in_order = [_copier(part) for part in parts]

        def copy_tuple(raw: Any) -> tuple:
            if len(raw) != len(in_order):
                raise ValueError("wrong number of parts")
            return tuple(copy_part(x) for copy_part, x in zip(in_order, raw))

        return copy_tuple
    if getattr(space, "shape", None) is None or np.dtype(space.dtype).kind not in "biuf":
        return copy.copy  # text
    return _integer if hasattr(space, "n") and space.shape == () else np.array  # type: ignore[return-value]


def _integer(raw: Any) -> Any:
    return raw if type(raw) is int else np.asarray(raw).item()

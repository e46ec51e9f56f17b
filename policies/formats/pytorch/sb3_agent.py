"""A Stable-Baselines3 agent with the wrappers of its training, acting in many episodes at once."""

from __future__ import annotations

import json
import warnings
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.preprocessing import is_image_space, spaces

from policies.formats.memory import Memory
from policies.formats.pytorch.failures import reported
from policies.formats.pytorch.sb3_loading import load_agent
from policies.formats.pytorch.sb3_spaces import channels_first, parts, same_space, shapes
from policies.formats.pytorch.sb3_wrappers import Wrappers, load_statistics
from wae_support.errors import InputError


class Agent:
    """Acts as `predict(deterministic=True)`. `setup` is that of `sb3_files`; `env` is only read."""

    def __init__(self, path: str, setup: dict[str, Any], env: Any) -> None:
        torch.set_num_threads(1)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # advice on training, and on saving the file again
            self._model = model = load_agent(path)
            if setup["if_normalised"] and _shows_normalisation(model):
                raise InputError(setup["if_normalised"])
            _require_kwargs(path, setup["env_kwargs"], env)
            self._wrappers = _wrappers(model, setup, env)
        _require_spaces(path, model, self._wrappers, setup)
        shape = getattr(model.policy, "lstm_hidden_state_shape", None)  # [layers, 1, units]
        self._lstm = shape and Memory(np.zeros((2, shape[0], shape[2]), np.float32))

    def facts(self) -> dict[str, Any]:
        algorithm = type(self._model).__name__
        return {
            "uses_mask": algorithm == "MaskablePPO",
            "has_memory": bool(self._lstm) or self._wrappers.has_memory,
            "summary": " with ".join(filter(None, [algorithm, " and ".join(self._wrappers.names)])),
        }

    def act(
        self, batch: Any, seeds: np.ndarray, steps: np.ndarray, masks: np.ndarray | None
    ) -> np.ndarray:
        given: dict[str, Any] = {} if masks is None else {"action_masks": masks}
        if self._lstm:
            given["state"] = tuple(self._lstm.recall(seeds, steps).transpose(1, 2, 0, 3))
        with reported("the teacher failed"):
            seen = self._wrappers.observe(batch, seeds, steps)
            actions, state = self._model.predict(seen, deterministic=True, **given)
            if self._lstm:
                self._lstm.keep(seeds, np.transpose(state, (2, 0, 1, 3)))
            return self._wrappers.act(actions)


def _wrappers(model: Any, setup: dict[str, Any], env: Any) -> Wrappers:
    """In the Zoo's order. Without its config, the agent's own space tells what it can."""
    wrappers, wanted = Wrappers(env), model.observation_space
    for name, arguments in (*setup["wrappers"], *setup["vec_wrappers"]):
        wrappers.add_named(name, arguments, setup["config"])
    statistics = setup["statistics"] and load_statistics(setup["statistics"])
    wrappers.add_selection(statistics.observation_space if statistics else wanted)
    frames = setup["frames"]
    if not setup["has_config"]:
        frames = _evident_frames(wrappers.observation_space, wanted, statistics)
    if statistics and shapes(statistics.observation_space) != shapes(wrappers.observation_space):
        wrappers.add_frame_stack(frames)  # it was done first
        frames = 1
    if statistics:
        wrappers.add_normalisation(statistics, setup["statistics"])
    wrappers.add_frame_stack(frames)
    return wrappers


def _evident_frames(own: Any, wanted: Any, statistics: Any) -> int:
    """How many observations VecFrameStack joined, or 1 unless the files show that it was used.

    A longer vector alone shows nothing: it may be of another task, or of another wrapper.
    """
    boxes, stacks = parts(own), parts(wanted)
    is_box = all(isinstance(x, spaces.Box) for x in (*boxes.values(), *stacks.values()))
    if set(boxes) != set(stacks) or not is_box:
        return 1
    frames = max(1, spaces.flatdim(wanted) // spaces.flatdim(own))
    if statistics and shapes(statistics.observation_space) == shapes(own):
        return frames
    for box in boxes.values():
        bounds = np.array([box.low, box.high])
        # VecFrameStack repeats each bound, where a wrapper that flattens repeats the whole vector.
        if is_image_space(box) or (bounds != bounds[..., :1]).any():
            return frames
    return 1


def _require_spaces(path: str, model: Any, wrappers: Wrappers, setup: dict[str, Any]) -> None:
    """Other bounds betray a wrapper, unless a config lists the wrappers."""
    seen, wanted = map(channels_first, (wrappers.observation_space, model.observation_space))
    advice = f"if it had wrappers, list them under env_wrapper or frame_stack in {setup['config']}"
    if shapes(seen) != shapes(wanted):
        after = f" after {' and '.join(wrappers.names)}" if wrappers.names else ""
        raise InputError(
            f"{path} takes observations of shape {shapes(wanted)}, but the environment's have "
            f"shape {shapes(seen)}{after}; {advice}"
        )
    if not same_space(wrappers.action_space, model.action_space):
        theirs, ours = (" ".join(str(x.action_space).split()) for x in (model, wrappers))
        raise InputError(
            f"{path} acts in {theirs:.100}, but the environment takes {ours:.100}; {advice}"
        )
    if not (setup["has_config"] or same_space(seen, wanted)):
        raise InputError(
            f"{path} was trained on observations with other bounds than the environment's; "
            f"{advice}, and if it had none, leave that file empty"
        )


def _require_kwargs(path: str, trained: dict[str, Any], env: Any) -> None:
    """The user may choose other values, but must not overlook them."""
    spec = getattr(env, "spec", None)
    trained = {key: value for key, value in trained.items() if key != "render_mode"}
    if spec and (missing := set(trained) - set(getattr(spec, "kwargs", trained))):
        raise InputError(
            f"{path} was trained with --env_kwargs='{json.dumps(trained, default=str)}'; "
            f"give {', '.join(sorted(missing))} too, with these values or others"
        )


def _shows_normalisation(model: Any) -> bool:
    """Without VecNormalize, an off-policy agent's two last observations are of one space."""
    if model._last_obs is None or model._last_original_obs is None:
        return False
    for key, space in parts(model.observation_space).items():
        last, original = (x[key] if key else x for x in (model._last_obs, model._last_original_obs))
        if (last.shape, last.dtype) != (original.shape, original.dtype):
            return True
        if isinstance(space, spaces.Box):
            within = [((space.low <= x) & (x <= space.high)).all() for x in (original, last)]
            if within == [True, False]:
                return True
    return False

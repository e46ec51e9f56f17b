"""The DeepMind Control Suite as a gym environment, from states or from pixels."""

import collections
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import gym
import numpy as np

from reinforcement_learning.tasks.videos import load_clips
from wae_support.errors import unknown
from wae_support.importing import import_extra

FRAMES = 3  # in an observation
MAX_SIZE, MAX_REPEAT = 105, 1000


class ControlSuite(gym.Env):
    """From pixels, an observation is the last three frames, oldest first: [size, size, 9].

    `videos` is a video file or a folder of them. Each episode plays one from a place that its seed
    picks, in place of the sky and the floor.
    """

    def __init__(
        self,
        domain: str = "cartpole",
        task: str = "swingup_sparse",
        pixels: bool = False,
        videos: str | None = None,
        action_repeat: int = 4,
        size: int = 84,
    ) -> None:
        if videos and not pixels:
            raise ValueError('videos show only with "pixels": true')
        if not (8 <= size <= MAX_SIZE and 1 <= action_repeat <= MAX_REPEAT):
            raise ValueError(f"size is from 8 to {MAX_SIZE}, and action_repeat 1 to {MAX_REPEAT}")
        # A thread for rendering is slower, and raises at exit.
        os.environ.setdefault("DISABLE_RENDER_THREAD_OFFLOADING", "1")
        if pixels and sys.platform == "linux":  # dm_control's own choice needs a display
            os.environ.setdefault(
                "MUJOCO_GL", "egl" if Path("/dev/nvidiactl").exists() else "osmesa"
            )
        suite = _suite()
        if (domain, task) not in suite.ALL_TASKS:
            raise unknown("task", f"{domain} {task}", map(" ".join, suite.ALL_TASKS))
        # The pool enforces the time limit.
        self._env = suite.load(domain, task, {"time_limit": np.inf}, {"flat_observation": True})
        self._pixels, self._repeat, self._size = pixels, action_repeat, size
        self._camera = 2 if domain == "quadruped" else 0  # its first two show the whole arena
        self._clips = load_clips(videos, size) if videos else []
        self._frames: collections.deque[np.ndarray] = collections.deque(maxlen=FRAMES)
        spec, state = self._env.action_spec(), self._env.observation_spec()["observations"]
        bounds = (np.float32(np.broadcast_to(b, spec.shape)) for b in (spec.minimum, spec.maximum))
        self.action_space = gym.spaces.Box(*bounds)
        self.observation_space = (
            gym.spaces.Box(0, 255, (size, size, 3 * FRAMES), np.uint8)
            if pixels
            else gym.spaces.Box(-np.inf, np.inf, state.shape, np.float32)
        )

    def reset(self, *, seed: int | None = None, **_: Any) -> np.ndarray:
        super().reset(seed=seed)
        self._env.task.random.seed(self.np_random.integers(2**32))
        if self._clips:
            self._clip = self._clips[self.np_random.integers(len(self._clips))]
            self._place = self.np_random.integers(len(self._clip))
        self._frames.clear()
        return self._observe(self._env.reset())

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, dict]:
        reward = 0.0
        for _ in range(self._repeat):
            step = self._env.step(action)
            reward += step.reward
            if step.last():
                break
        return self._observe(step), reward, step.last(), {}

    def close(self) -> None:
        self._env.physics.free()

    def _observe(self, step: Any) -> np.ndarray:
        if not self._pixels:
            return step.observation["observations"].astype(np.float32)
        self._frames.extend([self._frame()] * (1 if self._frames else FRAMES))
        return np.concatenate(self._frames, -1)

    def _frame(self) -> np.ndarray:
        physics, view = self._env.physics, (self._size, self._size, self._camera)
        frame = physics.render(*view, render_flag_overrides={"shadow": False, "reflection": False})
        if not self._clips:
            return frame.copy()
        kinds = import_extra("mujoco", "dmc")
        number, kind = np.moveaxis(physics.render(*view, segmentation=True), -1, 0)
        planes = np.flatnonzero(physics.model.geom_type == kinds.mjtGeom.mjGEOM_PLANE)
        behind = (number < 0) | ((kind == kinds.mjtObj.mjOBJ_GEOM.value) & np.isin(number, planes))
        self._place = (self._place + 1) % len(self._clip)
        return np.where(behind[..., None], self._clip[self._place], frame)


def _suite() -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # of a missing display
            return import_extra("dm_control.suite", "dmc")
    except AttributeError as error:  # how PyOpenGL fails without its library
        raise ValueError("rendering needs OpenGL: install libosmesa6, or set MUJOCO_GL") from error

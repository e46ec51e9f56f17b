"""A ferry that docks in gusts: a small stand-in for a real simulator, and a pilot for it.

Like many real ones, `Docking-v0` is slow, allows one instance, and tells of a crash only in
`info`. `FastDocking-v0` is the same task without the first two.
"""

import time

import gym
import numpy as np

REVERSE, IDLE, AHEAD = range(3)
THRUST, GUST, SWELL = 0.08, 0.02, 0.05  # changes of speed: by the engine, the wind, and at the quay
SAFE_SPEED = 0.4


class Docking(gym.Env):
    observation_space = gym.spaces.Dict(
        {
            "ferry": gym.spaces.Box(-np.inf, np.inf, (2,), np.float64),  # distance, speed
            "wind": gym.spaces.Box(-np.inf, np.inf, (1,), np.float64),
        }
    )
    action_space = gym.spaces.Discrete(3)
    licence_taken = False

    def __init__(self, like_a_simulator: bool = True) -> None:
        self._like_a_simulator = like_a_simulator
        if like_a_simulator:
            if Docking.licence_taken:
                raise RuntimeError("only one instance may run")
            Docking.licence_taken = True

    def reset(self, *, seed=None, return_info=False, options=None):
        super().reset(seed=seed)
        self._distance, self._speed, self._wind = self.np_random.uniform(8, 12), 0.0, 0.0
        return self._observe()

    def step(self, action):
        if self._like_a_simulator:
            time.sleep(0.001)
        self._wind = 0.7 * self._wind + GUST * self.np_random.normal()
        self._speed += THRUST * (action - IDLE) + self._wind
        self._distance -= self._speed
        docked = self._distance <= 0
        crash = docked and self._speed + SWELL * self.np_random.normal() > SAFE_SPEED
        return self._observe(), -1.0, bool(docked), {"crash": bool(crash)}

    def close(self) -> None:
        if self._like_a_simulator:
            Docking.licence_taken = False

    def _observe(self):
        return {"ferry": np.array([self._distance, self._speed]), "wind": np.array([self._wind])}


def pilot(observation) -> int:
    """Slows down on the way in, and allows for the wind."""
    distance, speed = observation["ferry"]
    excess = speed + observation["wind"][0] - min(0.8, 0.165 + 0.09 * distance)
    return REVERSE if excess > THRUST / 2 else AHEAD if excess < -THRUST / 2 else IDLE


gym.register("Docking-v0", entry_point=Docking, max_episode_steps=80)
gym.register(
    "FastDocking-v0", entry_point=Docking, max_episode_steps=80, kwargs={"like_a_simulator": False}
)

"""Small tasks for the agents of `torch_makers`. They need gymnasium alone."""

import gymnasium
import numpy as np
from gymnasium import spaces

VECTOR = spaces.Box(np.float64([-50, -60, -70]), np.float64([90, 80, 70]), dtype=np.float64)
IMAGE = spaces.Box(0, 255, (6, 7, 2), np.uint8)
OBSERVATIONS = {
    "Vector": VECTOR,
    "Even": spaces.Box(-90, 90, (3,)),
    "Image": IMAGE,
    "Screen": spaces.Box(0, 255, (36, 37, 1), np.uint8),
    "Dict": spaces.Dict(observation=VECTOR, view=IMAGE),
    "Tuple": spaces.Tuple([spaces.Discrete(3), spaces.Discrete(4)]),
    "State": spaces.Discrete(5),
}
ACTIONS = {"Force": spaces.Box(-2, 3, (2,)), "Choice": spaces.Discrete(4)}


class Noise(gymnasium.Env):
    """Observations and masks are random, the reward follows the action, and lengths vary."""

    def __init__(self, observations, actions, **unused):
        self.observation_space, self.action_space = OBSERVATIONS[observations], ACTIONS[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left = self.np_random.integers(4, 12)
        return self._observe(), {}

    def step(self, action):
        self._left -= 1
        return self._observe(), float(np.sum(action)), bool(self._left == 0), False, {}

    def action_masks(self):
        return self._mask

    def _observe(self):
        self._mask = self.np_random.permutation(4) < 2
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


class Halved(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation / 2


for observations in OBSERVATIONS:
    for actions in ACTIONS:
        kwargs = {"observations": observations, "actions": actions}
        gymnasium.register(
            f"{observations}{actions}-v0", Noise, max_episode_steps=20, kwargs=kwargs
        )
gymnasium.register("Wrapped-v0", lambda: Halved(Noise("Vector", "Force")), max_episode_steps=20)

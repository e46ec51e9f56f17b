"""A walk over patches of ice, whose best shield is known: take care on ice, and only there."""

import gym
import numpy as np

STEPS, ICE, SLIP = 8, 0.25, 0.2
FALLS = 1 - (1 - ICE * SLIP) ** STEPS  # of `run`


class IcyWalk(gym.Env):
    """To run on ice may end in a fall. To take care costs a second unit of reward.

    Where it is `hopeless`, care does not help. One key of its observation is called "step".
    """

    observation_space = gym.spaces.Dict(
        {"ice": gym.spaces.Discrete(2), "step": gym.spaces.Box(-np.inf, np.inf, (2,))}
    )

    def __init__(self, continuous=False, hopeless=False):
        self._continuous, self._hopeless = continuous, hopeless
        self.action_space = gym.spaces.Box(0, 1, (1,)) if continuous else gym.spaces.Discrete(2)

    def reset(self, *, seed=None, return_info=False, options=None):
        super().reset(seed=seed)
        return self._observe()

    def step(self, action):
        careful = bool(np.ravel(action)[0] > 0.5)
        exposed = self._ice and (self._hopeless or not careful)
        fell = bool(exposed and self.np_random.random() < SLIP)
        return self._observe(), -1.0 - careful, fell, {"fell": fell}

    def _observe(self):
        self._ice = int(self.np_random.random() < ICE)
        return {"ice": self._ice, "step": self.np_random.normal(size=2).astype(np.float32)}


def run(_):
    return 0


def glide(_):
    return np.array([0.125])


gym.register("IcyWalk-v0", entry_point=IcyWalk, max_episode_steps=STEPS)

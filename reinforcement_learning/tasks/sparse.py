"""gym's cart-pole and pendulum, with rewards that are almost always 0."""

import math

import gym
import numpy as np
from gym.envs.classic_control import CartPoleEnv, PendulumEnv

FORCE = 30.0
SHARE_OF_LIMITS = 0.01
UPRIGHT = math.radians(1)
_RIGHT = np.ones(1, np.float32)  # the action on which gym applies `force_mag`


class SparseCartPole(CartPoleEnv):
    """The action a in [−1, 1] pushes with 30a newtons.

    A step earns 1 if it leaves both cart and pole within 1% of their limits. The dense return of
    gym's task is the length of the episode.
    """

    def __init__(self) -> None:
        super().__init__()
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, dict]:
        self.force_mag = FORCE * min(max(float(action[0]), -1), 1)
        observation, _, done, info = super().step(_RIGHT)
        x, _, angle, _ = self.state
        off_centre = max(abs(x) / self.x_threshold, abs(angle) / self.theta_threshold_radians)
        return observation, float(off_centre <= SHARE_OF_LIMITS), done, info


class SparsePendulum(PendulumEnv):
    """A step earns 1 if it leaves the pendulum within 1° of upright."""

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, dict]:
        observation, _, done, info = super().step(action)
        angle = math.remainder(self.state[0], math.tau)
        return observation, float(abs(angle) <= UPRIGHT), done, info

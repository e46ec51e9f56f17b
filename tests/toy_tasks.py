"""Small environments whose answers are known."""

import gym
import numpy as np

RUNGS, SLIP, LIMIT = 5, 0.04, 12
FALLS = 1 - (1 - SLIP) ** RUNGS  # the chance that `climb` falls
STEPS = FALLS / SLIP  # its mean number of steps


class Ladder(gym.Env):
    """The right action alternates with the rung. It climbs, or slips and ends the episode."""

    observation_space = gym.spaces.Discrete(RUNGS + 1)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, slip=SLIP, fault=None):
        self.slip, self.fault = slip, fault

    def reset(self, *, seed=None, return_info=False, options=None):
        super().reset(seed=None if self.fault == "unseeded" else seed)
        self.rung = 0
        return self.rung

    def step(self, action):
        if self.fault == "raises" and self.rung == 2:
            raise RuntimeError("a rung\nbroke")
        climbs = action == climb(self.rung)
        fell = climbs and self.np_random.random() < self.slip
        self.rung += int(climbs and not fell)
        reward = np.nan if self.fault == "nan" and self.rung == 3 else float(climbs)
        reward *= self.np_random.random() if self.fault == "unseeded" else 1
        return self.rung, reward, fell or self.rung == RUNGS, {"event": "fall"} if fell else {}


def climb(rung):
    return rung % 2


def wait(rung):
    return 1 - climb(rung)


class Drift(gym.Env):
    """A point that the action pushes, with a Tuple observation. It never ends by itself."""

    observation_space = gym.spaces.Tuple(
        [gym.spaces.Box(-np.inf, np.inf, (1, 2), np.float64), gym.spaces.Discrete(2)]
    )
    action_space = gym.spaces.Box(-1, 2, (2,))

    def reset(self, *, seed=None, return_info=False, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, (1, 2))
        return self.place, 0

    def step(self, action):
        assert self.action_space.contains(action)
        self.place = self.place + 0.3 * action
        return (self.place, int(self.place[0, 0] > 0)), -np.abs(self.place).sum(), False, {}


def rest(_):
    return [0]


def centre(observation):
    return np.clip(-2 * observation[0][0], -1, 2)


gym.register("Ladder-v0", entry_point=Ladder, max_episode_steps=LIMIT)
gym.register("Drift-v0", entry_point=Drift, max_episode_steps=8)
gym.register("EndlessDrift-v0", entry_point=Drift)

QUICK = [
    "--import_module=tests.toy_tasks",
    "--max_steps=400",
    "--cycle_steps=400",
    "--round_steps=100",
    "--initial_transitions=500",
    "--transitions_per_step=2",
    "--batch_size=64",
    "--layers=16",
    "--encoder_layers=16",
    "--latent_size=6",
    "--eval_episodes=64",
    "--learning_rate=0.01",
]
AGAIN = ["--import_module=tests.toy_tasks", "--policy_path=tests.toy_tasks:climb"]
LADDER = [
    *QUICK,
    "--env_name=Ladder-v0",
    "--policy_path=tests.toy_tasks:climb",
    "--label=top: obs == 5",
    "--label=roof: obs > 5",
    "--label=high: obs in (2, 3)",
    "--label=higher: obs > 3",
    '--label=fell: info["event"] == "fall"',
    '--property=P<=0.05 [F "fell"]',
    '--property=P>=0.7 [F "top"]',
    "--reward_range=0,1",
    "--fit_episodes=4000",
    "--refit_steps=1500",
    "--layers=48",
]
SWEPT = [*QUICK, *AGAIN, "--env_name=Ladder-v0", "--max_steps=200", "--round_steps=50"]
SWEPT += ["--fit_episodes=200", "--refit_steps=0", "--refine=false", "--episodes=100"]

"""Trains PPO with VecNormalize on CartPole-v1 in a few seconds, for the tutorial.

python examples/sb3_cartpole.py FOLDER

Run it in a Python that has stable-baselines3. It needs nothing of wae-mdp.
"""

import sys
from pathlib import Path

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
torch.set_num_threads(1)
env = VecNormalize(make_vec_env("CartPole-v1", n_envs=32, seed=0), gamma=0.98)
settings = {"n_steps": 64, "batch_size": 512, "learning_rate": 3e-3, "gamma": 0.98}
model = PPO("MlpPolicy", env, **settings, seed=0)
for name, steps in (("early", 2_000), ("ppo", 40_000)):
    model.learn(steps, reset_num_timesteps=False)
    model.save(folder / f"{name}.zip")
    env.save(folder / f"{name}_vecnormalize.pkl")

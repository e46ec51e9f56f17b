"""Trains a small Stable-Baselines3 agent, saves it as SB3's manual does, and evaluates it there.

python benchmarks/agents_training.py NAME FOLDER

Run it in a Python that has stable-baselines3, sb3-contrib and the task's simulator.
"""

import json
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import torch
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.maskable import evaluation as masked
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize


def mujoco():
    env = VecNormalize(make_vec_env("InvertedDoublePendulum-v5", 16, seed=0), gamma=0.98)
    settings = {"n_steps": 128, "batch_size": 256, "learning_rate": 1e-3, "gamma": 0.98}
    model = PPO("MlpPolicy", env, **settings, policy_kwargs={"log_std_init": -1}, seed=0)
    return model.learn(500_000)


def recurrent():
    env = VecNormalize(make_vec_env("CartPole-v1", 16, seed=0), gamma=0.98)
    network = {"lstm_hidden_size": 32, "net_arch": [32]}
    settings = {"n_steps": 32, "batch_size": 256, "learning_rate": 2e-3, "gamma": 0.98}
    return RecurrentPPO("MlpLstmPolicy", env, **settings, policy_kwargs=network, seed=0).learn(
        50_000
    )


def taxi():
    def with_masks(env):
        return ActionMasker(env, lambda env: env.unwrapped.action_mask(env.unwrapped.s))

    env = make_vec_env("Taxi-v4", 32, seed=0, wrapper_class=with_masks)
    settings = {"n_steps": 64, "batch_size": 512, "learning_rate": 5e-3, "gamma": 0.95}
    network = {"net_arch": [64]}
    model = MaskablePPO(
        "MlpPolicy", env, **settings, n_epochs=4, ent_coef=0.02, policy_kwargs=network, seed=0
    )
    return model.learn(500_000)


def highway():
    env = make_vec_env(lambda: gymnasium.make("highway_env:highway-fast-v0"), seed=0)
    settings = {"learning_rate": 5e-4, "learning_starts": 200, "gamma": 0.8, "train_freq": 1}
    network = {"net_arch": [128, 128]}
    model = DQN(
        "MlpPolicy", env, **settings, target_update_interval=50, policy_kwargs=network, seed=0
    )
    return model.learn(10_000)


AGENTS = {agent.__name__: agent for agent in (mujoco, recurrent, taxi, highway)}
EPISODES = {"mujoco": 96, "recurrent": 96, "taxi": 960, "highway": 60}


def main(name: str, folder: str) -> None:
    torch.set_num_threads(1)
    target, start = Path(folder, name), time.process_time()
    model = AGENTS[name]()
    seconds, env = time.process_time() - start, model.get_env()
    target.mkdir(parents=True, exist_ok=True)
    model.save(target / "agent.zip")
    if isinstance(env, VecNormalize):
        env.save(str(target / "vec_normalize.pkl"))
        env.training = False
    evaluate = masked.evaluate_policy if isinstance(model, MaskablePPO) else evaluate_policy
    returns, _ = evaluate(model, env, EPISODES[name], return_episode_rewards=True)
    error = np.std(returns, ddof=1) / np.sqrt(len(returns))
    figures = {"return": np.mean(returns), "error": error, "training_seconds": seconds}
    (target / "evaluation.json").write_text(json.dumps(figures))
    print(name, figures)


if __name__ == "__main__":
    main(*sys.argv[1:])

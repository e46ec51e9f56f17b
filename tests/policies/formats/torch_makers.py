"""Run in the user's Python: saves tiny agents and networks, and plays each as its library does."""

import base64
import copy
import json
import pickle
import shutil
import sys
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import sb3_contrib
import stable_baselines3 as sb3
import torch
from gymnasium import wrappers
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from tests.policies.formats.torch_tasks import Halved

SEEDS = range(6)
OUT = Path(sys.argv[1])
ZOO = "!!python/object/apply:collections.OrderedDict\n- - - n_envs\n    - 1\n"
SMALL = {"net_arch": [8]}
ON_POLICY = {"n_steps": 16, "policy_kwargs": SMALL}
PPO = {**ON_POLICY, "batch_size": 16, "n_epochs": 1}
OFF_POLICY = {"buffer_size": 50, "learning_starts": 12, "batch_size": 4, "policy_kwargs": SMALL}
played = {}


class Flat(BaseFeaturesExtractor):
    """Shows how the pixels were ordered, on images too small for a convolution."""

    def __init__(self, space):
        super().__init__(space, gymnasium.spaces.flatdim(space))

    def forward(self, x):
        parts = [x[key] for key in sorted(x)] if isinstance(x, dict) else [x]
        return torch.cat([part.flatten(1) - 0.5 for part in parts], 1)


FLAT = {**PPO, "policy_kwargs": {**SMALL, "features_extractor_class": Flat}}


def agent(file, algorithm, task, settings, wrap=(), vec=(), statistics="vec_normalize.pkl"):
    def make():
        env = gymnasium.make(task)
        for wrapper in wrap:
            env = wrapper(env)
        return env

    env, path = DummyVecEnv([make]), OUT / file
    for wrapper in vec:
        env = wrapper(env)
    policy = {"dict": "MultiInput", "image": "Cnn", "lstm": "MlpLstm"}.get(path.parent.name, "Mlp")
    model = algorithm(f"{policy}Policy", env, seed=0, **copy.deepcopy(settings)).learn(16)
    (path.parent / statistics).parent.mkdir(parents=True, exist_ok=True)
    model.save(path)
    if normaliser := model.get_vec_normalize_env():
        normaliser.save(path.parent / statistics)
        normaliser.training = normaliser.norm_reward = False
    played[file] = {"task": task, "episodes": [episode(model, env, seed) for seed in SEEDS]}
    return model


def episode(model, env, seed):
    env.seed(seed)
    observation, state, done, rewards = env.reset(), None, [False], []
    while not done[0]:
        masked = isinstance(model, sb3_contrib.MaskablePPO)
        masks = {"action_masks": np.array(env.env_method("action_masks"))} if masked else {}
        action, state = model.predict(observation, state, deterministic=True, **masks)
        observation, reward, done, _ = env.step(action)
        rewards.append(float(reward[0]))
    return rewards


def stack(env):
    return VecFrameStack(env, 3)


def as_of_old(source, target):
    """Spaces of gym 0.21, and schedules that this Python cannot load."""
    with zipfile.ZipFile(OUT / source) as old, zipfile.ZipFile(OUT / target, "w") as new:
        data = json.loads(old.read("data"))
        for name in ("observation_space", "action_space"):
            space = pickle.loads(base64.b64decode(data[name][":serialized:"]))
            vars(space)["shape"] = vars(space).pop("_shape")
            data[name][":serialized:"] = base64.b64encode(of_gym(space)).decode()
        for name in ("lr_schedule", "clip_range"):
            data[name][":serialized:"] = base64.b64encode(b"cutils.gone\nschedule\n.").decode()
        for name in old.namelist():
            new.writestr(name, json.dumps(data) if name == "data" else old.read(name))
    played[target] = played[source]


def of_gym(value):
    return pickle.dumps(value, 2).replace(b"cgymnasium.spaces", b"cgym.spaces")


def agents():
    for algorithm, settings in [
        (sb3.A2C, ON_POLICY),
        (sb3_contrib.TRPO, {**ON_POLICY, "batch_size": 16, "n_critic_updates": 1}),
        (sb3_contrib.ARS, {"n_delta": 1, "zero_policy": False}),
        *((x, OFF_POLICY) for x in (sb3.SAC, sb3.TD3, sb3.DDPG, sb3.DQN)),
        *((x, OFF_POLICY) for x in (sb3_contrib.TQC, sb3_contrib.CrossQ, sb3_contrib.QRDQN)),
    ]:
        name = algorithm.__name__
        task = "VectorChoice-v0" if "DQN" in name else "VectorForce-v0"
        agent(f"{name}/agent.zip", algorithm, task, settings, vec=[VecNormalize])
    lstm = {**PPO, "policy_kwargs": {**SMALL, "lstm_hidden_size": 5, "n_lstm_layers": 2}}
    agent("lstm/agent.zip", sb3_contrib.RecurrentPPO, "VectorForce-v0", lstm, vec=[VecNormalize])
    agent("mask/agent.zip", sb3_contrib.MaskablePPO, "StateChoice-v0", PPO)
    agent("plain/agent.zip", sb3.PPO, "VectorForce-v0", {**PPO, "use_sde": True})
    agent("stack/agent.zip", sb3.PPO, "EvenForce-v0", PPO, vec=[VecNormalize, stack])
    agent("stack_first/agent.zip", sb3.PPO, "VectorForce-v0", PPO, vec=[stack, VecNormalize])
    agent("even/agent.zip", sb3.PPO, "EvenForce-v0", PPO, vec=[stack])
    agent("image/agent.zip", sb3.PPO, "ScreenForce-v0", PPO, vec=[stack])
    agent("dict/agent.zip", sb3.PPO, "DictForce-v0", FLAT, vec=[stack])
    agent("flat/agent.zip", sb3.PPO, "TupleForce-v0", PPO, [wrappers.FlattenObservation])
    view = gymnasium.make("ImageForce-v0").observation_space
    one_key = [lambda env: wrappers.TransformObservation(env, lambda x: x["view"], view)]
    agent("key/agent.zip", sb3.PPO, "DictForce-v0", FLAT, one_key)

    zoo = [Halved, TimeFeatureWrapper, lambda env: wrappers.RescaleAction(env, -1.0, 1.0)]
    vec, statistics = [VecNormalize, stack], "Task-v0/vecnormalize.pkl"
    agent("zoo/Task-v0.zip", sb3.PPO, "VectorForce-v0", PPO, zoo, vec, statistics)
    (OUT / "zoo/Task-v0/config.yml").write_text(
        f"{ZOO}  - - env_wrapper\n    - - tests.policies.formats.torch_tasks.Halved\n"
        "      - sb3_contrib.common.wrappers.TimeFeatureWrapper\n"
        "      - gymnasium.wrappers.RescaleAction: {min_action: -1.0, max_action: 1.0}\n"
        "  - - frame_stack\n    - 3\n  - - normalize\n    - true\n"
    )
    shutil.copy(OUT / "zoo/Task-v0.zip", OUT / "zoo/best_model.zip")
    played["zoo/best_model.zip"] = played["zoo/Task-v0.zip"]

    model = agent("PPO/agent.zip", sb3.PPO, "VectorForce-v0", PPO, vec=[VecNormalize])
    (OUT / "old").mkdir()
    as_of_old("PPO/agent.zip", "old/agent.zip")
    (OUT / "old/vec_normalize.pkl").write_bytes(of_gym(model.get_vec_normalize_env()))
    model.learn(16, CheckpointCallback(8, OUT / "checkpoints", save_vecnormalize=True))


class Summing(torch.nn.Module):
    def forward(self, obs, h):
        return torch.sin(obs + h)[:, :2], obs + h


class Keeping(torch.nn.Module):
    """Keeps the sum in itself, as the policies that Isaac Lab exports do."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1, 2))

    def forward(self, x):
        self.total[:] = self.total + x[:, :2]
        return torch.sin(self.total)


class Keyed(torch.nn.Module):
    def forward(self, x: dict[str, torch.Tensor], deterministic: bool = False):
        mean = torch.sin(x["observation"][:, :2] + x["view"].flatten(1)[:, :2])
        return (mean if deterministic else torch.randn_like(mean)), mean.sum(1)


class Noisy(torch.nn.Module):
    def forward(self, x):
        return torch.rand_like(x[:, :2])


def network(file, task, act):
    """`act` maps the observations of an episode so far to the last action."""
    env, episodes = gymnasium.make(task), []
    for seed in SEEDS:
        seen, rewards, done = [env.reset(seed=seed)[0]], [], False
        while not done:
            observation, reward, done, _, _ = env.step(np.clip(act(seen), -2, 3))
            seen.append(observation)
            rewards.append(reward)
        episodes.append(rewards)
    played[file] = {"task": task, "episodes": episodes}
    return OUT / file


def networks():
    def linear(seen):
        return module(torch.tensor(seen[-1]).float()).detach().numpy()

    def summed(seen):
        return np.sin(np.sum(seen, 0)[:2])

    def keyed(seen):
        return np.sin(seen[-1]["observation"][:2] + seen[-1]["view"].ravel()[:2])

    module, task = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Tanh()), "VectorForce-v0"
    module[0].weight.data /= 30
    x, batch = torch.zeros(2, 3), {0: torch.export.Dim("batch", max=4)}
    torch.jit._trace.trace(module, x).save(network("traced.pt", task, linear))
    torch.save(module, network("whole.pth", task, linear))
    torch.save(module.state_dict(), OUT / "weights.pth")
    torch.export.save(torch.export.export(module, (x,)), network("fixed.pt2", task, linear))
    program = torch.export.export(Summing(), (x, x + 0), dynamic_shapes=(batch, batch))
    torch.export.save(program, network("summing.pt2", task, summed))
    torch.jit._script.script(Keeping()).save(network("keeping.pt", task, summed))
    torch.jit._script.script(Keyed()).save(network("keyed.pt", "DictForce-v0", keyed))
    torch.jit._script.script(Summing()).save(OUT / "summing.pt")
    torch.jit._script.script(Noisy()).save(OUT / "noisy.pt")


torch.set_num_threads(1)
agents()
networks()
(OUT / "played.json").write_text(json.dumps(played))

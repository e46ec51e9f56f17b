import json

import pytest

PLAIN_GYM = """
import gym, json, sys, numpy as np

def played(name):
    env, rng, total = gym.make(name), np.random.default_rng(0), 0
    env.reset(seed=1)
    space = env.action_space
    for _ in range(60):
        action = np.float32(rng.uniform(space.low, space.high)) if space.shape else rng.integers(3)
        observation, reward, *_ = env.step(action)
        total += reward
    return float(total), *observation[:2].tolist()

print(json.dumps(list(map(played, sys.argv[1:]))))
"""
# What that program printed with numpy 1.26, and without this package
UNDER_NUMPY_1 = {
    "Acrobot-v1": (-60.0, 0.9319432377815247, -0.36260417103767395),
    "Pendulum-v1": (-211.99375363078332, -0.6624290347099304, -0.7491246461868286),
    "MountainCarContinuous-v0": (-2.1131631057654943, -0.5016741752624512, -0.004096645396202803),
    "LunarLanderContinuous-v2": (-58.08469704533256, -0.21874289214611053, 1.5693362951278687),
}


def test_a_plain_gym_make_computes_what_it_did_under_numpy_1(python):
    done = python("-c", PLAIN_GYM, *UNDER_NUMPY_1)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [pytest.approx(x, rel=1e-12) for x in UNDER_NUMPY_1.values()]

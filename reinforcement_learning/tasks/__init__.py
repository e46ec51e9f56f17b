"""The environments that this package adds to gym's registry. Importing this loads no heavy library.

`Distracted2/SparseCartPole-v0` is `SparseCartPole-v0` with twice as many entries of noise appended.
"""

import functools
import re
from typing import Any

from reinforcement_learning.tasks import box2d, promotion

# Each one's entry point and time limit
_OWN = {
    "SparseCartPole-v0": ("sparse:SparseCartPole", 200),
    "SparsePendulum-v0": ("sparse:SparsePendulum", 200),
    "DeepMindControl-v0": ("control_suite:ControlSuite", 250),
}
_DISTRACTED = (
    "SparseCartPole-v0",
    "SparsePendulum-v0",
    "MountainCarContinuous-v0",
    "CartPole-v0",
    "MountainCar-v0",
    "Acrobot-v1",
    "Pendulum-v1",
    "LunarLanderContinuous-v2",
)
_FACTORS = (1, 2, 3)
_LANDER = "gym.envs.box2d.lunar_lander"
_WALKERS = "gym.envs.box2d.bipedal_walker", "gymnasium.envs.box2d.bipedal_walker"


@functools.cache
def register() -> None:
    import gym

    if not gym.__version__.startswith(promotion.GYM):  # which they are written for
        return
    for name, (entry, limit) in _OWN.items():
        gym.register(name, entry_point=f"{__name__}.{entry}", max_episode_steps=limit)
    for name in _DISTRACTED:
        for factor in _FACTORS:
            gym.register(
                f"Distracted{factor}/{name}",
                entry_point=f"{__name__}.distractors:make",
                kwargs={"env_name": name, "factor": factor},
                max_episode_steps=gym.spec(name).max_episode_steps,
            )


def repair(env: Any) -> None:
    """Mends the known flaws of a third party's environment, in place."""
    promotion.restore()
    module = type(getattr(env, "unwrapped", env)).__module__
    if module == _LANDER:
        box2d.drop_exhaust(env.unwrapped)
    if module in (_LANDER, *_WALKERS):
        box2d.renew_world(env.unwrapped)


def undistracted(env_name: str) -> str:
    """The task whose presets and teacher apply."""
    return re.sub(r"^Distracted\d/", "", env_name)

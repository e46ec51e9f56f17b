"""Has gym 0.23's tasks compute under numpy 2 what they computed under numpy 1, to the last bit.

There, a float32 scalar became a float64 on meeting a Python number. Without that the continuous
lander raises, and three tasks round otherwise. Acrobot uses a name that numpy has dropped.
Importing this loads no heavy library.
"""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

GYM = "0.23."
_WITH_SCALARS = (
    "gym.envs.classic_control.acrobot",
    "gym.envs.classic_control.pendulum",
    "gym.envs.box2d.lunar_lander",
    "gym.envs.box2d.bipedal_walker",
)
_CAR = "gym.envs.classic_control.continuous_mountain_car"


def plug_in() -> None:
    """gym calls this entry point on import, so that a plain `gym.make` works too."""
    registration = sys.modules["gym.envs.registration"]
    load = registration.load

    def load_and_restore(name: str) -> Any:
        maker = load(name)
        restore()
        return maker

    vars(registration)["load"] = load_and_restore


def restore() -> None:
    """In those of the tasks that have been imported."""
    for name in (*_WITH_SCALARS, _CAR):
        if name in sys.modules:
            _restore(sys.modules[name])


@functools.cache
def _restore(module: Any) -> None:
    np = module.np
    if np.__version__.startswith("1.") or not sys.modules["gym"].__version__.startswith(GYM):
        return
    if module.__name__ == _CAR:
        car = module.Continuous_MountainCarEnv
        car.step = _with_wide_state(car.step)
    else:
        module.np = own = types.ModuleType(np.__name__)
        vars(own).update(
            vars(np),
            float_=np.float64,
            clip=lambda *arguments: np.float64(np.clip(*arguments)),
            sign=lambda number: np.float64(np.sign(number)),
        )


def _with_wide_state(step: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def wide_step(car: Any, action: Any) -> Any:
        car.state = list(map(float, car.state))
        return step(car, list(map(float, action)))

    return wide_step

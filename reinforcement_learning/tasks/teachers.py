"""A teacher for a pool's environment."""

import numpy as np

from policies.loading import Teacher, load_teacher
from policies.spaces.policy import Context, Policy
from reinforcement_learning.pool import EnvPool
from wae_support.errors import InputError
from wae_support.progress import Reporter


def teacher_for(pool: EnvPool, source: Teacher) -> Policy:
    """A model that fits the task only without its distractors is shown the observation without."""
    host, env = pool.host, pool.simulators.environment()
    try:
        teacher = load_teacher(source, pool.observations, pool.actions, pool.lockstep, host, env)
    except InputError as error:
        if not (clean := pool.undistracted):
            raise
        try:
            teacher = load_teacher(source, clean, pool.actions, host=host, env=env)
        except InputError:
            raise error from None
        return _Undistracted(teacher, clean.size)
    if getattr(teacher, "uses_mask", False):
        pool.use_masks()
    pool.keeps_info = getattr(teacher, "uses_info", False)
    return teacher


def announce(teacher: Policy, reporter: Reporter) -> None:
    """Says what was found beside a saved agent, since its return depends on that."""
    if summary := getattr(getattr(teacher, "teacher", teacher), "summary", None):  # in a shield
        reporter.say(f"the teacher is {summary}")


class _Undistracted:
    def __init__(self, teacher: Policy, size: int) -> None:
        self._teacher, self._size = teacher, size
        self.has_memory = getattr(teacher, "has_memory", False)

    def __call__(self, rows: np.ndarray, context: Context) -> np.ndarray:
        return self._teacher(rows[:, : self._size], context._replace(raw=None))

"""An episode as a seed and its reseedings, which is all that it takes to play it again."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from policies.networks.devices import CPU
from policies.spaces.policy import Context, Policy
from reinforcement_learning import rollout
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.rollout import Episodes
from reinforcement_learning.simulation.seeds import draws
from wae_support.errors import InputError

SEEDS = 2**31
Reseeds = tuple[tuple[int, int], ...]  # (step, seed), by rising step


class Path(NamedTuple):
    """From the step of a reseeding on, the simulator and the teacher draw from its seed."""

    seed: int
    reseeds: Reseeds = ()

    def branch(self, step: int, seed: int) -> Path:
        return Path(self.seed, (*self.reseeds, (step, seed)))


def format_reseeds(reseeds: Reseeds) -> str:
    return ",".join(f"{step}:{seed}" for step, seed in reseeds)


def parse_reseeds(text: str) -> Reseeds:
    advice = f"--reseed takes STEP:SEED,… with rising steps and seeds below 2^31, not {text!r}"
    try:
        pairs = (pair.split(":") for pair in text.split(",") if text)
        reseeds = tuple((int(step), int(seed)) for step, seed in pairs)
    except ValueError as error:
        raise InputError(advice) from error
    steps = [step for step, _ in reseeds]
    if steps != sorted(set(steps)) or not all(0 <= n < SEEDS for pair in reseeds for n in pair):
        raise InputError(advice)
    return reseeds


def play(pool: EnvPool, policy: Policy, path: Path) -> Episodes:
    """Alone, and from its reset."""
    if pool.lockstep:
        raise InputError("an episode of a batched simulator cannot be reseeded")

    def act(observations: np.ndarray, context: Context) -> np.ndarray:
        passed = [pair for pair in path.reseeds if pair[0] <= context.step[0]]
        if not passed:
            return policy(observations, context)
        step, seed = passed[-1]
        if step == context.step[0]:
            pool.reseed(np.zeros(1, int), np.array([seed]))
        return policy(observations, context._replace(draw=draws(np.array([seed]), context.step)))

    with tf.device(CPU):
        return rollout.play(pool, act, np.array([path.seed]))

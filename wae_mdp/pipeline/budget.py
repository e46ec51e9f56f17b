"""How many steps a run takes by default, and in how many instances, from the measured speed."""

import dataclasses
import math

from policies.spaces.observations import ObservationLayout
from policies.spaces.policy import Policy
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.settings import EnvSettings
from reinforcement_learning.simulation.probing import episode_length, measure_speed
from wae_mdp.inputs.task import Task
from wae_mdp.pipeline.settings import RunSettings

MAX_STEPS, SINGLE_INSTANCE_STEPS, MIN_STEPS = 4_000_000, 150_000, 1000
MAX_OBSERVED_NUMBERS, MAX_OBSERVED_BYTES = 2e8, 4e9  # so that a run fits in memory: floats, frames
# Of playing; training adds up to four minutes. A run that needs no more than the second is not cut.
SECONDS, TOLERATED_SECONDS = 360, 420
SHORT_EPISODE = 5  # steps
# There are enough instances once a step of all takes the first, or making them takes the second.
SECONDS_A_CALL, SECONDS_OF_MAKING, MIN_INSTANCES = 0.05, 20, 4


def choose(pool: EnvPool, teacher: Policy, settings: RunSettings) -> tuple[int, float]:
    """The default budget, and the seconds of a step, or 0 if `settings` give the budget.

    Otherwise this measures the speed, and may lower the pool's `num_envs`.
    """
    most = _most_steps(pool)
    if settings.default_budget:
        return min(settings.default_budget, most), 0.0
    speed = measure_speed(pool, teacher)
    seconds, instances = (
        speed.step + speed.reset / SHORT_EPISODE,
        SECONDS_OF_MAKING / speed.instance,
    )
    if most * seconds > TOLERATED_SECONDS:
        length = episode_length(pool, teacher)
        seconds = speed.step + speed.reset / length
        if min(most, planned_steps(settings, length)) * seconds > TOLERATED_SECONDS:
            most = max(int(float(f"{SECONDS / seconds:.2g}")), MIN_STEPS)
            instances = min(instances, SECONDS_A_CALL / speed.step)
    # An episode of a batched simulator depends on its batch, so time must not set that.
    if instances < pool.settings.num_envs == EnvSettings.num_envs and not pool.lockstep:
        fewer = 2 ** int(math.log2(max(instances, MIN_INSTANCES)))
        pool.settings = dataclasses.replace(pool.settings, num_envs=fewer)
    return most, speed.step


def planned_steps(settings: RunSettings, length: float) -> float:
    """About the most that a run takes if no budget cuts it, with episodes of this length."""
    training = settings.training
    episodes = training.eval_episodes * (2 + training.max_steps / training.cycle)
    episodes += 2 * (settings.extraction.episodes(length) + settings.certificate.episodes)
    return episodes * length + training.max_steps * training.transitions_per_step


def estimate(settings: RunSettings, task: Task, length: float, seconds_a_step: float) -> str:
    """What the run will take, and what a budget that cuts nothing would."""
    planned = planned_steps(settings, length)
    steps = min(task.budget, planned)
    said = (
        f"{settings.env.env_name}: up to about {steps:,.0f} environment steps, "
        f"which take about {_duration(steps * seconds_a_step)} beside training"
    )
    if planned < 2 * steps:
        return said
    return (
        f"{said}. --max_env_steps={float(f'{planned:.2g}'):.0f} would take about "
        f"{_duration(planned * seconds_a_step)}, and give more episodes to learn from, to fit the "
        "model on and to certify with"
    )


def cut_note(task: Task, played: int, wanted: int) -> str:
    """For a certificate with fewer held-out episodes than were asked for."""
    return (
        f"The budget of {task.budget:,} steps (--max_env_steps) allowed {played} of the {wanted} "
        f"held-out episodes. All of them would make the intervals about "
        f"{math.sqrt(wanted / played):.2g} times as narrow, or more for a rare event; "
        "wae_mdp.certify plays more in the same folder."
    )


def settled(settings: RunSettings, task: Task) -> RunSettings:
    """With what was chosen by the speed, so that these settings repeat the run."""
    instances = (settings.env if task.pool.lockstep else task.pool.settings).num_envs
    renews = task.pool.settings.new_instances
    env = dataclasses.replace(settings.env, num_envs=instances, new_instances=renews)
    return dataclasses.replace(settings, env=env, default_budget=task.default_budget)


def as_recorded(settings: RunSettings, recorded: RunSettings) -> RunSettings:
    """With what the speed chose for the run that these settings continue."""
    renews = settings.env.new_instances or recorded.env.new_instances
    env = dataclasses.replace(settings.env, new_instances=renews)
    if recorded.default_budget and env.num_envs == EnvSettings.num_envs:
        env = dataclasses.replace(env, num_envs=recorded.env.num_envs)
    steps = settings.default_budget or recorded.default_budget or MAX_STEPS
    return dataclasses.replace(settings, env=env, default_budget=steps)


def _most_steps(pool: EnvPool) -> int:
    most = SINGLE_INSTANCE_STEPS if pool.settings.num_envs == 1 else MAX_STEPS
    return int(min(most, _steps_that_fit(pool.observations)))


def _steps_that_fit(layout: ObservationLayout) -> float:
    if layout.row_dtype == "uint8" or layout.packing:
        return MAX_OBSERVED_BYTES / layout.row_bytes
    return MAX_OBSERVED_NUMBERS / layout.size


def _duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds < 120 else ("min", 60) if seconds < 7200 else ("hours", 3600)
    return f"{seconds / size:,.0f} {unit}"

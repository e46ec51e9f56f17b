"""Collects the transitions that a round of training adds to the replay buffer."""

import math

from policies.spaces.policy import Policy
from reinforcement_learning import rollout
from reinforcement_learning.simulation.seeds import Purpose, episode_seeds
from wae_mdp.inputs.batches import seed_batches
from wae_mdp.inputs.task import Task
from wae_mdp.training.progress import Progress
from wae_mdp.training.replay import Replay
from wae_mdp.training.samples import make_samples
from wae_mdp.training.settings import TrainingSettings

COLLECTION_SHARE = 0.3  # of the budget of environment steps


def collect(
    task: Task,
    latent_policy: Policy,
    replay: Replay,
    settings: TrainingSettings,
    progress: Progress,
    seed: int,
) -> None:
    """Adds whole episodes, if the next round is due any, and counts them in `progress`."""
    end = progress.step + settings.round_steps
    due = settings.initial_transitions + settings.transitions_per_step * end
    # Under a tight budget, early rounds get more: training may well stop before its last one.
    due = min(due, COLLECTION_SHARE * task.budget * math.sqrt(min(1, end / settings.max_steps)))
    count = math.ceil((due - progress.collected) / progress.length)
    if count <= 0:
        return
    seeds = episode_seeds(seed, Purpose.TRAIN, count, progress.episodes)
    behaviour = _behaviour_policy(task.teacher, latent_policy, settings, progress.step)
    before = progress.collected, progress.episodes
    for batch in seed_batches(task.pool, seeds, due - progress.collected):
        steps = rollout.perturbed(task.pool, behaviour, batch, settings.environment_perturbation)
        taught = steps.action if behaviour is task.teacher else rollout.relabel(task.teacher, steps)
        replay.add(make_samples(steps, taught, task.labels, replay.stored))
        progress.episodes += len(batch)
        progress.collected += len(taught)
    progress.length = (progress.collected - before[0]) / (progress.episodes - before[1])


def _behaviour_policy(
    teacher: Policy, latent_policy: Policy, settings: TrainingSettings, step: int
) -> Policy:
    if settings.relabel:
        return latent_policy if step else teacher
    epsilon = settings.epsilon_greedy * (1 - settings.epsilon_greedy_decay_rate) ** step
    return rollout.mix(teacher, latent_policy, epsilon)

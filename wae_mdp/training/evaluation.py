"""Evaluates the teacher, random play and the latent policy on the same seeds."""

import math
from collections.abc import Callable

import numpy as np

from policies.spaces.policy import Policy
from reinforcement_learning import rollout
from reinforcement_learning.simulation.seeds import Purpose, episode_seeds
from wae_mdp.abstraction import counting, model_error
from wae_mdp.abstraction.encoded_episodes import EncodedEpisodes
from wae_mdp.inputs.batches import play_within
from wae_mdp.inputs.task import Task
from wae_mdp.latent.policy import LatentPolicy
from wae_mdp.training import shortfalls
from wae_mdp.training.progress import Progress
from wae_mdp.training.settings import TrainingSettings
from wae_support.batching import in_chunks

EVALUATION_SHARE = 0.12  # of the budget of environment steps
PILOT_EPISODES, RANDOM_EPISODES = 4, 16
MAX_OVERRUN = 3  # an evaluation's steps, as a multiple of those that were planned
HISTOGRAM_BINS = 64


class Evaluator:
    def __init__(self, task: Task, seed: int) -> None:
        self._task, self._seed = task, seed

    def play(self, policy: Policy, count: int, length: float = math.inf) -> rollout.Episodes:
        """Large episodes are fewer, if they are far longer than the expected `length`."""
        seeds = episode_seeds(self._seed, Purpose.SELECT, count)
        return play_within(self._task.pool, policy, seeds, MAX_OVERRUN * count * length)

    def baselines(
        self,
        settings: TrainingSettings,
        progress: Progress,
        on_pilot: Callable[[float, float], None],
    ) -> tuple[rollout.Episodes, rollout.Episodes]:
        """The episodes of the teacher and of random play. Their statistics go into `progress`."""
        task = self._task
        length = self.play(task.teacher, PILOT_EPISODES).lengths.mean()
        progress.seconds_a_step = task.seconds_a_step
        on_pilot(length, progress.seconds_a_step)
        share = EVALUATION_SHARE / (2 + settings.max_steps / settings.cycle)
        count = progress.eval_episodes = task.affordable(settings.eval_episodes, length, share)
        teacher = self.play(task.teacher, count)
        progress.teacher_return = teacher.returns().mean()
        progress.teacher_returns = teacher.returns().tolist()
        measures = shortfalls.measure(task, teacher)
        progress.teacher_measures = {name: values.tolist() for name, values in measures.items()}
        progress.length = progress.teacher_length = teacher.lengths.mean()
        few = task.affordable(min(count, RANDOM_EPISODES), task.pool.horizon, share)
        random = self.play(rollout.uniform(task.pool), few)
        progress.random_return = random.returns().mean()
        return teacher, random

    def curve_point(self, policy: LatentPolicy, episodes: rollout.Episodes) -> dict:
        """The network's local losses, and the value gap of the model counted from `episodes`."""
        encoded = EncodedEpisodes.of(episodes, policy)
        codes, unit = encoded.codes, float(policy.model.reward_unit.numpy())
        steps = codes[encoded.sources], encoded.latent_actions, codes[encoded.sources + 1]
        predicted = in_chunks(policy.network_step, *steps)
        visited, visits = np.unique(codes, return_counts=True)
        counted = counting.count(policy, self._task.pool.horizon, [encoded], [codes])
        bins = visited * HISTOGRAM_BINS >> policy.model.size
        return {
            "return": episodes.returns().mean(),
            "states": len(visited),
            "L_R": unit * abs(predicted["reward"] - episodes.steps.reward).mean(),
            "L_P": 1 - float(predicted["probability"].mean()),
            "value_gap": unit * model_error.value_gap(counted, encoded),
            "histogram": np.bincount(bins, visits, HISTOGRAM_BINS).tolist(),
            "episodes": len(episodes.seeds),
        }

"""Plays the fresh episodes that the models are counted from. Nothing here computes a model."""

from collections.abc import Callable

import numpy as np

from policies.spaces.policy import Context, Policy
from reinforcement_learning import rollout
from reinforcement_learning.rollout import Episodes
from reinforcement_learning.simulation.seeds import Purpose, episode_seeds
from verification import monitor
from wae_mdp.abstraction.criteria import declared_probabilities
from wae_mdp.abstraction.encoded_episodes import EncodedEpisodes
from wae_mdp.inputs.batches import play_within
from wae_mdp.inputs.task import Task
from wae_mdp.inputs.traces import make_traces
from wae_mdp.latent.policy import LatentPolicy
from wae_support.batching import in_chunks

EXPLORATION_RATE = 0.15  # of an exploring episode's steps take a uniform latent action
FIRST_EXPLORING = 2**25  # the number of the first exploring episode among those for fitting
RARE_EVENT_COUNT = 100  # occurrences, which give a probability to about a tenth of itself
MAX_FACTOR, MAX_STEPS_FOR_RARE_EVENTS = 10, 200_000  # times the planned episodes; of one policy
MAX_BYTES = 400e6  # of the observations of one policy; a quarter as many explore

OnEpisodes = Callable[[int], object] | None  # hears how many episodes have just ended


def on_policy(
    task: Task,
    policy: Policy,
    seed: int,
    count: int,
    most: int,
    on_episodes: OnEpisodes = None,
    played: Episodes | None = None,
) -> Episodes:
    """`count` episodes, or up to `most` if a declared event occurs in them but is rare.

    Their seeds are the first for fitting. `played` are any that were played ahead, from the first.
    """

    def extended(episodes: Episodes | None, total: int) -> Episodes:
        done = len(episodes.seeds) if episodes else 0
        room = _max_steps(task) - (episodes.lengths.sum() if episodes else 0)
        if episodes and (total <= done or room <= 0):
            return episodes
        seeds = episode_seeds(seed, Purpose.FIT, total - done, done)
        more = play_within(task.pool, policy, seeds, room, on_episodes)
        return episodes.join(more) if episodes else more

    planned = extended(played, count)
    return extended(planned, min(_wanted(task, planned), most))


def exploring(
    task: Task, policy: LatentPolicy, seed: int, count: int, on_episodes: OnEpisodes = None
) -> EncodedEpisodes:
    """Episodes of the latent policy that try other latent actions now and then."""

    def usual(codes: np.ndarray, context: Context) -> np.ndarray:
        return in_chunks(policy.choose, codes, context.draw)

    def uniform(codes: np.ndarray, context: Context) -> np.ndarray:
        return (context.draw * policy.model.action_count).astype(np.int64)

    choose = rollout.mix(usual, uniform, EXPLORATION_RATE)

    def explore(observations: np.ndarray, context: Context) -> np.ndarray:
        codes = policy.encode(rows := observations.astype(np.float32, copy=False)).numpy()
        return policy.take(rows, codes, choose(codes, context)).numpy()

    seeds = episode_seeds(seed, Purpose.FIT, count, FIRST_EXPLORING)
    episodes = play_within(task.pool, explore, seeds, _max_steps(task) / 4, on_episodes)
    steps = episodes.steps
    taken = choose(in_chunks(policy.encode, steps.rows)[steps.source], steps.context)
    return EncodedEpisodes.of(episodes, policy, taken)


def _max_steps(task: Task) -> float:
    return MAX_BYTES / task.pool.observations.row_bytes


def _wanted(task: Task, episodes: Episodes) -> int:
    """How many episodes would show each declared event that occurred often enough."""
    count, traces = len(episodes.seeds), make_traces(episodes, task.labels.names)
    satisfied = [monitor.evaluate(p, traces).sum() for p in declared_probabilities(task.properties)]
    rarest = min(filter(None, (min(n, count - n) for n in satisfied)), default=RARE_EVENT_COUNT)
    affordable = MAX_STEPS_FOR_RARE_EVENTS / episodes.lengths.sum()
    return int(count * min(RARE_EVENT_COUNT / rarest, affordable, MAX_FACTOR))

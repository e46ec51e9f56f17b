"""What a task and its episodes must pass before a run relies on them."""

from collections.abc import Hashable, Iterable

import numpy as np
import tensorflow as tf

from policies.formats.functions import FunctionPolicy
from policies.networks.devices import CPU
from reinforcement_learning import rollout
from reinforcement_learning.labelling.labels import Labels
from reinforcement_learning.rollout import Episodes
from reinforcement_learning.simulation.probing import MIN_AGREEING
from reinforcement_learning.simulation.seeds import Purpose, episode_seeds
from verification.statistical.evidence import Evidence, Reader, episode_values
from verification.statistical.terms import Ranges
from verification.statistical.traces import Traces
from wae_mdp.certification import recording, renewal, replay_tests
from wae_mdp.certification.held_out import Player
from wae_mdp.certification.replay_tests import Fault
from wae_mdp.inputs.task import Task
from wae_support.errors import InputError

REPLAYED_STEPS, REPLAY_SHARE = 6000, 0.015  # of one test: at most, and of the budget
MAX_REPLAYED_EPISODES = 1000
SEARCH_EPISODES, SEARCH_SHARE = 1000, 0.05  # of each policy, for a key of `info` that has not come
TESTED_BATCHES, TESTED_LANES = 12, 32  # of a batched simulator, for the independence of its lanes
SEARCH_BATCH, MAX_SEARCH_NUMBERS = 64, 2**24


def replayed_steps(task: Task) -> float:
    return min(REPLAYED_STEPS, REPLAY_SHARE * task.budget)


def pilot_faults(task: Task, episodes: Episodes, ranges: Ranges, seed: int) -> list[Fault]:
    """Refuses labels and ranges that the teacher's first episodes contradict, and replays those."""
    _find_every_key(task, episodes.lengths.mean(), seed)
    traces = recording.with_actions(recording.record(episodes, task.labels.names), episodes, 0)
    ranges.require(traces)
    for prop in task.properties:
        episode_values(prop, 1.0, task.labels.unset_at_start, traces)
    if task.pool.lockstep:
        return _lockstep_faults(task, traces, seed)
    order = recording.rarest_first(recording.outcomes(traces), traces.returns())
    recorded = list(recording.unpack(traces, order[traces.measures["has_actions"][order]]))
    return replay_tests.memory_faults(task.teacher, episodes) or renewal.replay_faults(
        task.pool, task.teacher, recorded, replayed_steps(task)
    )


def held_out_faults(evidence: Evidence, player: Player, steps: float) -> list[Fault]:
    """Replays each policy's rarest episodes, for about so many steps."""
    faults = []
    for name in evidence.policies:
        policy = player.policy(name)
        if player.pool.lockstep:
            batches = recording.rarest_batches(evidence, name, steps)
            faults += replay_tests.batch_faults(player.pool, policy, batches)
            continue
        is_network = name == "teacher" and not isinstance(policy, FunctionPolicy)
        recorded = recording.rarest(evidence, name, MAX_REPLAYED_EPISODES, is_network)
        faults += replay_tests.replay_faults(player.pool, policy, recorded, steps)
    return faults


def replay_one(evidence: Evidence, player: Player, name: str, seed: int) -> tuple[Episodes, bool]:
    """The episode, and whether it is the recorded one, if the run has recorded it."""
    recorded = recording.of_seed(evidence, name, seed)
    policy = player.policy(name)
    if not (isinstance(policy, FunctionPolicy) or player.pool.lockstep):
        policy = replay_tests.Guided(policy, recorded)
    seeds = recording.batch_of(evidence, name, seed) if player.pool.lockstep else np.array([seed])
    with tf.device(CPU):
        played = rollout.play(player.pool, policy, seeds)
    episode = played.between(mine := played.seeds.tolist().index(seed), mine + 1)
    (again,) = recording.unpack(recording.record(episode, player.pool.labels.names), [0])
    return episode, all(before.matches(again) for before in recorded)


def variety_faults(evidence: Evidence) -> list[Fault]:
    """Where a policy has too few episodes to tell, the other's must differ."""
    found = {p: evidence.read(p, {"variety": signatures})[0] for p in evidence.policies}
    most = max(map(len, found.values()))
    enough = (x for x in found.values() if len(x) >= min(most, evidence.terms.planned_episodes))
    return [fault for x in enough for fault in replay_tests.variety_faults(x)]


def signatures(traces: Traces) -> np.ndarray:
    return traces.measures["signature"] ^ traces.measures.get("info_signature", 0)


def label_notes(labels: Labels, names: Iterable[str] | None = None) -> list[str]:
    return [f"In the episodes played, {absence}." for absence in labels.absences(True, names)]


def clock_notes(evidence: Evidence, task: Task) -> list[str]:
    """Where the time limit is in doubt: one was found by playing, or one may have been missed."""
    if task.pool.own_clock and any(p.threshold and p.kind == "R" for p in task.properties):
        return [
            f"The time limit of {task.pool.horizon} steps was found by playing. Verdicts on "
            "rewards assume that no episode lasts longer."
        ]
    readers: dict[Hashable, Reader] = {
        "length": lambda traces: traces.lengths,
        "truncated": lambda traces: traces.truncated,
    }
    read = (evidence.read(policy, readers) for policy in evidence.policies)
    lengths, truncated = map(np.concatenate, zip(*read, strict=True))
    longest = int(lengths.max())
    if truncated.sum() < MIN_AGREEING or lengths[truncated > 0].min() < longest:
        return []
    return [
        f'Every "truncated" episode ended at step {longest}, and none lasted longer. If that is a '
        f'time limit, --max_episode_steps={longest} makes them "timeout".'
    ]


def require_every_key(labels: Labels, names: Iterable[str] | None = None) -> None:
    labels.refuse_misspelt()
    for absence in labels.absences(False, names):
        raise InputError(
            f"{absence}, so the label could not fire; if that is only rare, write info.get(…)"
        )


def _lockstep_faults(task: Task, pilot: Traces, seed: int) -> list[Fault]:
    lanes = min(TESTED_LANES, task.pool.settings.num_envs)
    count = max(2, task.affordable(TESTED_BATCHES, lanes * pilot.lengths.mean(), SEARCH_SHARE))
    seeds = episode_seeds(seed, Purpose.RANK, count * lanes).reshape(count, lanes)
    batches = [rollout.play(task.pool, task.teacher, batch) for batch in seeds]
    return replay_tests.lane_faults(batches) + replay_tests.batch_faults(
        task.pool, task.teacher, [pilot]
    )


def _find_every_key(task: Task, length: float, seed: int) -> None:
    """A key may come only with a failure, which random actions tend to bring about."""
    pool, first = task.pool, 0
    most = task.affordable(SEARCH_EPISODES, length, SEARCH_SHARE)
    size = int(
        np.clip(MAX_SEARCH_NUMBERS / (pool.horizon * pool.observations.size), 1, SEARCH_BATCH)
    )
    while first < most and task.labels.absences(optional=False):
        task.labels.refuse_misspelt()
        seeds = episode_seeds(seed, Purpose.RANK, min(size, most - first), first)
        for policy in (task.teacher, rollout.uniform(pool)):
            rollout.play(pool, policy, seeds)
        first += len(seeds)
    require_every_key(task.labels)

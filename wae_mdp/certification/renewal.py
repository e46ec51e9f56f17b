"""Finds simulators whose `reset` leaves something of the last episode, and gives each a new one.

New instances would also hide a generator that ignores the seed: each would repeat the same draws.
So the same seeds are played in rounds in one instance. What an episode leaves behind comes back
in every round, or grows, while a generator's draws come and go.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from policies.spaces.policy import Policy
from reinforcement_learning import rollout
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.rollout import Episodes
from wae_mdp.certification import recording, replay_tests
from wae_mdp.certification.recording import Recorded
from wae_mdp.certification.replay_tests import Fault

ROUNDS, LEAST_EPISODES = 4, 4
UNCLEAR = (
    f"A used instance differs from a new one, and no new one from another. {replay_tests.SEEDING}; "
    "if it does, and only first episodes matter, give --new_instances"
)


def replay_faults(
    pool: EnvPool, teacher: Policy, episodes: Sequence[Recorded], steps: float
) -> list[Fault]:
    """The faults of a replay that new instances do not mend. Else `pool` gets them."""
    faults = replay_tests.replay_faults(pool, teacher, episodes, steps)
    if not faults or faults[0].seed is None or pool.settings.new_instances:
        return faults
    chosen = replay_tests.within(episodes, steps / ROUNDS, LEAST_EPISODES)
    seeds = np.array([*(e.seed for e in chosen if e.seed != faults[0].seed), faults[0].seed])
    _renew(pool, True)
    new = rollout.play(pool, teacher, seeds)
    traces = recording.with_actions(recording.record(new, pool.labels.names), new, 0)
    recorded = list(recording.unpack(traces, np.flatnonzero(traces.measures["has_actions"])))
    still = replay_tests.replay_faults(pool, teacher, recorded, steps)
    _renew(pool, False)
    if still:
        return faults
    guided = replay_tests.Guided(teacher, recorded)
    rounds = [rollout.play(pool, guided, seeds, slots=1) for _ in range(ROUNDS)]
    found = [
        _is_left_over([x.between(i, i + 1) for x in (new, *rounds)]) for i in range(len(seeds))
    ]
    if found.count(True) <= found.count(False):
        return [faults[0]._replace(advice=UNCLEAR)]
    _renew(pool, True)
    return []


def _renew(pool: EnvPool, wanted: bool) -> None:
    pool.settings = dataclasses.replace(pool.settings, new_instances=wanted)
    pool.simulators.renew(wanted)


def _is_left_over(plays: list[Episodes]) -> bool | None:
    """One episode, in a new instance and then in each round. None if they are all alike.

    Where only a label or the ending differs, hidden state decides the verdict, and that is for
    the user to rule out.
    """
    length = min(int(play.lengths[0]) for play in plays) + 1
    numbers = np.array(
        [np.c_[x.observations(), np.r_[0, x.steps.reward]][:length] for x in plays], float
    )
    labels = np.array([play.labels()[:length] for play in plays])
    numbers_differ, labels_differ = ((x != x[0]).any(axis=(0, 2)) for x in (numbers, labels))
    if not numbers_differ.any():
        is_alike = not labels_differ.any() and len({int(x.lengths[0]) for x in plays}) == 1
        return None if is_alike else False
    step = int(numbers_differ.argmax())
    shifts = numbers[1:, step] - numbers[0, step]
    if not shifts[1:].any():  # the first round follows any episode, and the others the same one
        return None
    return _is_steady(np.abs(shifts).max(axis=1)) and not labels_differ[:step].any()


def _is_steady(sizes: np.ndarray) -> bool:
    """Whether a shift is the same in all rounds but one, or moves one way."""
    repeats = max(np.sum(sizes == size) for size in sizes[sizes > 0])
    changes = np.diff(sizes)
    is_monotone = sizes.all() and ((changes >= 0).all() or (changes <= 0).all())
    return bool(repeats >= len(sizes) - 1 or is_monotone)

"""Times the same episodes in this process and through --python.

python -m benchmarks.python [SECONDS_A_ROW]
"""

import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.pages import fill, table
from wae_support.quiet import import_quietly

ROUND_SECONDS, LEAST_ROUNDS = 0.3, 5
RULE = "benchmarks.python_teachers:"
CASES = [  # the task, its teacher (None for the shipped SavedModel), and the instances
    ("CartPole-v0", RULE + "balance", 256),
    ("CartPole-v0", None, 256),
    ("LunarLander-v2", "examples.controllers:lander", 256),
    ("CartPole-v0", RULE + "balance", 1),
    ("CartPole-v0", None, 1),
    ("LunarLander-v2", "examples.controllers:lander", 1),
]


def player(name: str, source: str | None, instances: int, python: str | None) -> tuple[Any, Any]:
    from policies.loading import shipped_teacher
    from reinforcement_learning.labelling.labels import Labels
    from reinforcement_learning.pool import EnvPool
    from reinforcement_learning.settings import EnvSettings
    from reinforcement_learning.tasks.teachers import teacher_for
    from wae_support.processes.settings import HostSettings

    pool = EnvPool(EnvSettings(name, num_envs=instances, host=HostSettings(python)))
    pool.labels = Labels({"left": "obs[0] < 0"}, pool.observations)
    return pool, teacher_for(pool, source or shipped_teacher(name))


def measure(name: str, source: str | None, instances: int, seconds: float) -> list[str]:
    """The two take turns on the same seeds, so that both meet the same load on the machine."""
    from reinforcement_learning import rollout

    players = [player(name, source, instances, python) for python in (None, sys.executable)]
    rounds, count, deadline = list[list[float]](), instances, time.monotonic() + seconds
    while len(rounds) <= LEAST_ROUNDS or time.monotonic() < deadline:
        seeds, times, returns = np.arange(count) + 10_000 * len(rounds), [], []
        for pool, teacher in players:
            began = time.perf_counter()
            episodes = rollout.play(pool, teacher, seeds)
            times.append((time.perf_counter() - began) / episodes.lengths.sum())
            returns.append(episodes.returns())
        assert np.array_equal(*returns)
        if not rounds:  # it has made the instances, and is not counted
            count *= max(1, round(ROUND_SECONDS / (times[0] * episodes.lengths.sum())))
        rounds.append(times)
    for pool, _ in players:
        pool.close()
    here, there = (1e6 * statistics.median(column) for column in zip(*rounds[1:], strict=True))
    cost = statistics.median(theirs / ours - 1 for ours, theirs in rounds[1:])
    teacher = "a function" if source else "a SavedModel"
    return [name, teacher, str(instances), f"{here:.1f}", f"{there:.1f}", f"{cost:+.0%}"]


def main() -> None:
    import_quietly("tensorflow", "gym", "tf_agents")
    rows = []
    for case in CASES:
        rows.append(measure(*case, float(sys.argv[1]) if sys.argv[1:] else 7))
        print(*rows[-1], flush=True)
    header = ["task", "teacher", "instances", "here, µs a step", "with --python", "cost"]
    fill(Path(__file__).resolve().with_suffix(".md"), {"traffic": table(header, rows)})


if __name__ == "__main__":
    main()

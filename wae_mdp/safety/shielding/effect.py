"""What a shield changes: the teacher plays the same held-out seeds with it and without."""

from collections.abc import Callable
from typing import Any

import numpy as np

from policies.spaces.policy import Context
from reinforcement_learning import rollout
from reinforcement_learning.simulation.seeds import Purpose, episode_seeds
from verification.logic.parser import parse
from verification.statistical import paired
from verification.statistical.claims import ends
from verification.statistical.evidence import Evidence
from verification.statistical.intervals import paired_sequence
from verification.statistical.quantities import TOTAL
from wae_mdp.inputs.task import Task
from wae_mdp.inputs.traces import make_traces
from wae_mdp.safety.failure import Failure
from wae_mdp.safety.shielding.saved import Shielded

SAFER, LESS_SAFE, NOT_SHOWN = "safer", "less safe", "not shown to be safer"
MAX_FACTOR = 20  # times the planned episodes, while the change in failure is undecided


def measure(
    evidence: Evidence,
    task: Task,
    shielded: Shielded,
    failure: Failure,
    planned: int,
    steps: int,
    on_episodes: Callable[[int], object],
) -> dict[str, Any]:
    """`planned` pairs, and more until the change in failure is shown, within about `steps`.

    The two intervals hold together. That of the return rests on the planned pairs.
    """
    alpha, pool = (1 - evidence.terms.confidence) / 2, task.pool
    (lengths,) = evidence.read("teacher", {"length": lambda traces: traces.lengths})
    most = int(np.clip(steps / 2 / lengths.mean(), 2, MAX_FACTOR * planned))
    planned, batch = min(planned, most), max(int(evidence.facts["episodes_a_batch"]), 1)
    columns = np.zeros((6, 0))
    while (done := columns.shape[1]) < most:
        count = min(batch, (planned if done < planned else most) - done)
        seeds = episode_seeds(evidence.facts["seed"], Purpose.HELD_OUT, count, done)
        pair, overrides = _play(task, shielded, seeds, on_episodes)
        failed = [failure.happened(make_traces(one, pool.labels.names)) for one in pair]
        played = [*failed, *(one.returns() for one in pair), overrides, pair[1].lengths]
        columns = np.hstack([columns, played])
        changes = columns[1] - columns[0]
        change = paired_sequence((changes > 0).sum(), (changes < 0).sum(), len(changes), alpha)
        if done + count >= planned and not change.lower <= 0 <= change.upper:
            break
    returns = columns[2:4, :planned]
    interval, method = paired.difference(
        evidence, evidence, parse(TOTAL, ()), returns[1] - returns[0], alpha
    )
    return {
        "property": failure.prop.text,
        "verdict": SAFER if change.upper < 0 else LESS_SAFE if change.lower > 0 else NOT_SHOWN,
        "confidence": evidence.terms.confidence,
        "failure": _change(columns[:2], *change) | {"method": "exact binomial"},
        "return": _change(returns, *interval) | {"method": method},
        "overridden": float(columns[4].sum() / columns[5].sum()),
    }


def _play(
    task: Task, shielded: Shielded, seeds: np.ndarray, on_episodes: Callable[[int], object]
) -> tuple[list[rollout.Episodes], np.ndarray]:
    """The episodes without the shield and with it, and the overrides [E] in the latter."""
    places = []

    def counted(rows: np.ndarray, context: Context) -> np.ndarray:
        taught = np.asarray(shielded.teacher(rows, context), task.pool.actions.dtype)
        actions = shielded.correct(rows, context.step, taught)
        differs = (actions != taught).reshape(len(rows), -1).any(1)
        places.append(context.seed[differs] << 32 | context.step[differs])
        return actions

    pair = [rollout.play(task.pool, p, seeds, on_episodes) for p in (shielded.teacher, counted)]
    steps = pair[1].steps  # a policy is also asked about final observations, which do not count
    overridden = np.isin(steps.seed << 32 | steps.step, np.concatenate(places))
    return pair, np.add.reduceat(overridden.astype(int), pair[1].starts)


def _change(pairs: np.ndarray, lower: float, upper: float) -> dict[str, Any]:
    before, after = pairs.mean(1).tolist()
    found = {"before": before, "after": after, "episodes": pairs.shape[1]}
    return found | {"estimate": after - before} | ends(lower, upper)

"""Counts a model of the shield's decisions, and solves it for the fewest overrides.

A state is a level of risk with a level of gain. Its two actions are to follow the teacher and to
take the proposed fallback. The Lagrangian of the problem overrides where the gain passes a
threshold, so only such policies are checked: a free choice in each state would exploit thin rows.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import special

from verification.logic.parser import parse
from verification.models.episodic import episodic
from verification.models.latent import LatentMdp
from verification.solvers import checking
from wae_mdp.safety import counting
from wae_mdp.safety.counting import Visits
from wae_mdp.safety.shielding.experience import Experience
from wae_mdp.safety.shielding.network import Proposal

GAINS = 2.0 ** np.arange(-20, 0.1, 0.5)  # the thresholds that are tried
RISKS = special.expit(np.arange(-16, 8, 0.5))  # the borders of the levels of risk
NEAR_BEST = 1.2  # where the aim is out of reach: times the least chance of failure
_LEVELS, _FAILED = len(GAINS) + 1, "failed"
_CHANCE = parse(f'P=? [F "{_FAILED}"]', [_FAILED])


class Solution(NamedTuple):
    threshold: float  # infinite if the teacher needs no override
    chance: float  # of failure, in the model
    states: int


def solve(seen: Experience, predicted: Proposal, aim: float, most: float) -> Solution:
    """The highest threshold at which the model's chance of failure is at most `aim`.

    It overrides at `most` this share of the steps seen, since the model holds only near them.
    """
    lowest = np.searchsorted(GAINS, np.quantile(predicted.gain, 1 - min(most, 1)), "right")
    model, chances = _count(seen, predicted), list[float]()
    known = np.pad(model.known, ((0, 0), (0, 2 - model.known.shape[1])))
    for level in range(_LEVELS, lowest, -1):
        overrides = np.where(known.all(1), model.states % _LEVELS >= level, known[:, 1])
        policy = np.eye(model.policy.shape[1])[overrides.astype(int)]
        # Every ending is a counted transition, so the chain needs no horizon.
        chain = episodic(dataclasses.replace(model, policy=policy), follow_policy=True).body
        chances.append(checking.check(chain, _CHANCE, precision=1e-2).lower)
        if chances[-1] <= aim:
            break
    best = int(np.argmax(np.array(chances) <= max(aim, NEAR_BEST * min(chances))))
    return Solution(GAINS[-best] if best else np.inf, chances[best], len(model.states))


def _count(seen: Experience, predicted: Proposal) -> LatentMdp:
    cells = np.searchsorted(RISKS, predicted.values[:, 0]) * _LEVELS
    cells += np.searchsorted(GAINS, predicted.gain, "right")
    overridden = seen.choice != seen.following
    kept = seen.is_open & (~overridden | (seen.choice == predicted.choice))
    no, settles = np.zeros(kept.sum(), bool), seen.settles[kept]
    before = Visits(cells[kept], no[:, None], no, no)
    after = Visits(np.roll(cells, -1)[kept] * ~settles, seen.fails[kept, None], settles, no)
    is_first, actions = np.roll(seen.is_last, 1)[kept], overridden[kept].astype(int)
    return counting.count((_FAILED,), 1, before, after, is_first, actions).model

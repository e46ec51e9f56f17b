"""Where a latent policy is clearly behind its teacher, from their episodes on the same seeds."""

from collections.abc import Mapping

import numpy as np

from reinforcement_learning.rollout import Episodes
from verification import monitor
from verification.logic.formulas import RELATIONS, Property
from wae_mdp.inputs.task import Task
from wae_mdp.inputs.traces import make_traces

RETURN, ENDINGS = "return", "early endings"  # any other measure is named by its property's text
MAX_EARLY_ENDINGS = 0.02  # as a share of the episodes, beyond the teacher's
STANDARD_ERRORS = 1.25  # of a difference that counts. One odd episode gives 1, and two give 1.4.
MAX_VALUE = 1e12  # in place of the infinite reward until a goal that is not reached

Measures = Mapping[str, np.ndarray]  # [E] each


def measure(task: Task, episodes: Episodes) -> dict[str, np.ndarray]:
    """Each episode's return, whether it ended early, and its value for each declared claim."""
    traces = make_traces(episodes, task.labels.names)
    values = {
        claim.text: monitor.evaluate(claim, traces).clip(-MAX_VALUE, MAX_VALUE)
        for claim in _claims(task)
    }
    return {RETURN: episodes.returns(), ENDINGS: episodes.ended.astype(float)} | values


def find(task: Task, latent: Measures, teacher: Measures, tolerance: float) -> list[str]:
    """The measures in which `latent` falls short. `tolerance` is that of the return.

    `teacher` may have more episodes, and lack measures.
    """
    teacher = {name: values[: len(latent[RETURN])] for name, values in teacher.items()}
    lost = teacher[RETURN] - latent[RETURN]
    found = [RETURN] * _exceeds(lost, tolerance)
    if ENDINGS in teacher:
        # An ending counts against the policy that earned less. One that earns more is a goal.
        alone = latent[ENDINGS] - teacher[ENDINGS]
        found += [ENDINGS] * _exceeds(alone * (alone * lost > 0), MAX_EARLY_ENDINGS)
    claims = (claim for claim in _claims(task) if claim.text in teacher)
    return found + [c.text for c in claims if _breaks(c, latent[c.text], teacher[c.text])]


def _claims(task: Task) -> list[Property]:
    return [prop for prop in task.properties if prop.threshold and prop.optimum is None]


def _breaks(claim: Property, latent: np.ndarray, teacher: np.ndarray) -> bool:
    """Whether only the teacher's mean meets the threshold, and the two means clearly differ."""
    assert claim.threshold
    meets, bound = RELATIONS[claim.threshold.relation], claim.threshold.bound
    if meets(latent.mean(), bound) or not meets(teacher.mean(), bound):
        return False
    return _exceeds((latent - teacher) * np.sign(latent.mean() - teacher.mean()), 0)


def _exceeds(differences: np.ndarray, tolerance: float) -> bool:
    error = differences.std() / np.sqrt(max(len(differences) - 1, 1))
    return bool(differences.mean() > max(tolerance, STANDARD_ERRORS * error))

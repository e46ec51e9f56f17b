"""The importance of a state: the number of particles of weight 1 that it should have.

Only the order of the model's risks is used, since coarse cells get their size wrong. The weights of
the particles say how seldom so high a risk is reached, and how seldom so rare a state.
"""

import numpy as np

from wae_mdp.safety.rare.model import Model, Scores, Steps, Visits

NOVELTY = 0.2  # the share of the effort that goes to rare states, once the model has a failure
SCALES = np.geomspace(1e-4, 1, 41)  # of the importance, among which the best is taken
# Screening plays all of the first seeds in its order: enough to fill this share of the steps that
# the resets take, and at least this multiple of the chance of failure.
PLAYED_STEPS, PLAYED_FAILURES = 0.4, 30
FLOOR = 0.4  # of the other seeds it plays at least so many for each of those


class Tail:
    """The weighted share of a sample that is at least as high as a score."""

    def __init__(self, scores: np.ndarray, weights: np.ndarray) -> None:
        self._scores, place = np.unique(scores, return_inverse=True)
        self._shares = np.cumsum(np.bincount(place, weights)[::-1])[::-1] / weights.sum()

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return self._shares.take(np.searchsorted(self._scores, scores), mode="clip")


class Priority:
    """A mix of powers of the scores' tails. With the power -1, each tenfold gets the same effort.

    Its mean over the steps is 1.
    """

    def __init__(
        self, model: Model, steps: Steps, scores: Scores, chance: float, exponent: float
    ) -> None:
        """`chance` is that of failure so far. No state needs more particles than its inverse."""
        weight, is_first = steps.weight, steps.before.step == 0
        self._model, self._exponent, self._most = model, exponent, 1 / chance if chance else np.inf
        self._tails = [Tail(score, weight) for score in scores]
        self._first_tails = [Tail(score[is_first], weight[is_first]) for score in scores]
        self._first_tails[0] = self._tails[0]  # a risk means the same at every step
        parts = self._parts(scores, is_first)
        novelty = NOVELTY if scores.risk.any() else 1
        shares = np.array([1 - novelty, novelty / 2, novelty / 2])
        self._shares = shares / np.average(parts, 1, weight)
        self.of_steps = self._shares @ parts

    def __call__(self, visits: Visits) -> np.ndarray:
        return self._shares @ self._parts(self._model.scores(visits), visits.step == 0)

    def _parts(self, scores: Scores, is_first: np.ndarray) -> np.ndarray:
        tails = np.stack([tail(score) for tail, score in zip(self._tails, scores, strict=True)])
        for row, (tail, score) in enumerate(zip(self._first_tails, scores, strict=True)):
            tails[row, is_first] = tail(score[is_first])
        return np.minimum(tails**-self._exponent, self._most)


class Splitting:
    """The priority, scaled. A lower scale draws more roots, and roulette keeps the better ones."""

    def __init__(self, model: Model, steps: Steps, chance: float, exponent: float) -> None:
        is_first = steps.before.step == 0
        self._priority = Priority(model, steps, model.scores_of_steps, chance, exponent)
        first, weight = self._priority.of_steps[is_first], steps.weight[is_first]
        scales = SCALES / first.min()
        survivals = np.minimum(np.outer(scales, first), 1)
        costs = 1 + scales * steps.weight.sum() / weight.sum()
        best = (costs * np.average(first / survivals, 1, weight)).argmin()
        self._scale, self.cost = scales[best], float(costs[best])  # in steps, for each root

    def __call__(self, visits: Visits) -> np.ndarray:
        return self._scale * self._priority(visits)


class Screening:
    """The chance that a seed is played on, which falls with the square of its rank."""

    def __init__(self, model: Model, steps: Steps, chance: float, failing_rank: float) -> None:
        """`failing_rank` is the mean rank of the failures so far, each before it was played."""
        is_first = steps.before.step == 0
        scores = Scores(*(score[is_first] for score in model.scores_of_steps))
        self._priority = Priority(model, steps.take(is_first), scores, chance, 1.0)
        first, weight = self._priority.of_steps, steps.weight[is_first]
        self._tail, length = Tail(first, weight), steps.weight.sum() / weight.sum()
        ranks = self._tail(first)
        needs = PLAYED_STEPS / length, PLAYED_FAILURES * chance, 2 * failing_rank, ranks.min()
        self._played = max(needs)
        self.cost = float(1 + length * np.average(self.survival(ranks), weights=weight))

    def rank(self, visits: Visits) -> np.ndarray:
        """The share of the seeds that go before each of these first observations."""
        return self._tail(self._priority(visits))

    def survival(self, ranks: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum((self._played / ranks) ** 2, FLOOR * self._played), 1)

"""Records the particles' steps, refits the model on them, and keeps each weight in its window."""

import collections
from typing import NamedTuple

import numpy as np

from wae_mdp.safety.rare.cells import Sample
from wae_mdp.safety.rare.importance import Screening, Splitting
from wae_mdp.safety.rare.model import Model, Steps, Visits
from wae_mdp.safety.rare.population import Observed
from wae_mdp.safety.rare.simulation import Method, Simulation

MAX_OFFSPRING = 8
# Between two fits, the steps grow by this share of those so far, within these shares of the budget.
GROWTH, MIN_INTERVAL, MAX_INTERVAL = 0.3, 0.01, 0.15
MIN_NEW_STEPS, MAX_NEW_STEPS = 2000, 300_000  # between two fits, whatever the budget
KEPT_FAILURES = 2000


class Window(NamedTuple):
    """Of weight × importance. Below it a particle faces roulette, and above it is split."""

    low: float
    high: float
    exponent: float  # of the importance; a lower one splits less


WINDOWS = {Method.CLONING: Window(0.2, 3, 0.9), Method.REPLAY: Window(0.05, 4, 0.75)}


class Guide:
    """It leaves all particles alone until `fit` is called, and from then on refits by itself."""

    def __init__(self, simulation: Simulation, method: Method, slots: int, length: float) -> None:
        """`length` is that of a usual episode."""
        self._simulation, self._method, self._budget = simulation, method, simulation.budget
        names = simulation.pool.labels.names
        self._labels = [names.index(name) for name in simulation.label_names]
        self._importance: Splitting | Screening | None = None
        self.cost = length  # the steps that a root is expected to take, with all its offspring
        self._steps: list[Steps] = []
        self._fitted_at, self._new_steps = self._budget.spent, 0
        self._roots, self._failed_weight, self._failed_ranks = 0, 0.0, 0.0
        self._failing = collections.deque[tuple[np.ndarray, float]](maxlen=KEPT_FAILURES)
        # Of each slot: its last visit, where a failure would have come from, and its seed's rank
        self._last: Visits
        self._origins: np.ndarray
        self._ranks = np.zeros(slots)

    def offspring(self, observed: Observed) -> np.ndarray:
        visits = Visits(
            self._simulation.points(observed.values),
            self._simulation.encode(observed.values),
            observed.labels[:, self._labels],
            observed.terminated,
            observed.truncated,
            observed.step,
            observed.memory,
        )
        self._record(observed, visits)
        if self._importance and self._is_due():
            self.fit()
        expected, importance = np.ones(len(visits.step)), self._importance
        if isinstance(importance, Splitting) and (rows := observed.goes_on).any():
            low, high, _ = WINDOWS[self._method]
            wanted = observed.weight[rows] * importance(visits.take(rows))
            is_outside = (wanted < low) | (wanted > high)
            expected[rows] = np.where(is_outside, np.minimum(wanted, MAX_OFFSPRING), 1)
        if isinstance(importance, Screening) and (rows := visits.step == 0).any():
            self._ranks[observed.slot[rows]] = ranks = importance.rank(visits.take(rows))
            expected[rows] = importance.survival(ranks)
        return expected

    def fit(self) -> None:
        if not self._new_steps:
            return
        simulation, window = self._simulation, WINDOWS.get(self._method)
        steps, chance = Steps.joined(self._steps), self._failed_weight / self._roots
        model = Model(simulation, steps, self._failures(), splits=bool(window))
        importance: Splitting | Screening
        if window:
            importance = Splitting(model, steps, chance, window.exponent)
        else:
            failing_rank = chance and self._failed_ranks / self._failed_weight
            importance = Screening(model, steps, chance, failing_rank)
        self._importance, self.cost = importance, importance.cost
        if self._method is Method.REPLAY:  # the prefixes are not recorded
            self.cost *= (self._budget.spent - self._fitted_at) / self._new_steps
        self._steps = [steps.thinned(model.edges_of_steps, simulation.rng)]
        self._fitted_at, self._new_steps = self._budget.spent, 0

    def _failures(self) -> Sample | None:
        """Full weights would let a few decide, and none would favour what was split most."""
        if not self._failing:
            return None
        points, weights = map(np.array, zip(*self._failing, strict=True))
        return Sample(points, np.sqrt(weights))

    def _is_due(self) -> bool:
        limit, since = self._budget.limit, self._budget.spent - self._fitted_at
        interval = min(max(GROWTH * self._fitted_at, MIN_INTERVAL * limit), MAX_INTERVAL * limit)
        return since >= max(interval, MIN_NEW_STEPS) or self._new_steps >= MAX_NEW_STEPS

    def _record(self, observed: Observed, visits: Visits) -> None:
        slot, weight, is_first = observed.slot, observed.weight, visits.step == 0
        if not self._roots:
            self._last = visits.take(np.zeros(len(self._ranks), int))
            self._origins = self._last.point.copy()
        self._roots += int((is_first & ~observed.is_new).sum())
        for row in np.flatnonzero(observed.failed):
            self._failed_weight += weight[row]
            self._failed_ranks += weight[row] * self._ranks[slot[row]]
            origin = visits.point[row] if is_first[row] else self._origins[slot[row]]
            self._failing.append((origin.copy(), weight[row]))
        if len(moved := np.flatnonzero(~is_first & ~observed.is_new)):
            ends = self._last.take(slot[moved]), visits.take(moved)
            self._steps.append(Steps(*ends, weight[moved], np.ones(len(moved))))
            self._new_steps += len(moved)
        for column, values in zip(self._last, visits, strict=True):
            column[slot] = values
        origins = is_first if self._method is Method.SCREENING else slice(None)
        self._origins[slot[origins]] = visits.point[origins]

"""The steps that the particles took, and the model that is counted on them."""

from typing import NamedTuple

import numpy as np

from wae_mdp.safety import counting
from wae_mdp.safety.rare.cells import Cells, Features, Sample
from wae_mdp.safety.rare.simulation import Simulation
from wae_mdp.safety.risk import Risk
from wae_support.batching import in_chunks

MAX_CELLS, STEPS_A_CELL = 400, 40
MAX_ENCODER_STATES = 1000  # each adds a cell; any more share those of the others
KEPT = 12  # steps from one state to another, when the steps are thinned


class Visits(NamedTuple):
    """V observations."""

    point: np.ndarray  # [V, D] float32
    state: np.ndarray  # the encoder's, or 0
    labels: np.ndarray  # [V, L] those that the property names
    terminated: np.ndarray
    truncated: np.ndarray
    step: np.ndarray
    memory: np.ndarray

    def take(self, index: np.ndarray) -> Visits:
        return Visits(*(column[index] for column in self))


class Steps(NamedTuple):
    before: Visits
    after: Visits
    weight: np.ndarray  # in episodes
    times: np.ndarray  # the steps that each stands for, since they were thinned

    @staticmethod
    def joined(parts: list[Steps]) -> Steps:
        before, after, *rest = zip(*parts, strict=True)
        ends = (Visits(*map(np.concatenate, zip(*end, strict=True))) for end in (before, after))
        return Steps(*ends, *map(np.concatenate, rest))  # type: ignore[call-arg,arg-type]

    def take(self, index: np.ndarray) -> Steps:
        ends = self.before.take(index), self.after.take(index)
        return Steps(*ends, self.weight[index], self.times[index])

    def thinned(self, kinds: np.ndarray, rng: np.random.Generator) -> Steps:
        """Few steps of each kind [N], with the weight and the number of them all."""
        order = rng.permutation(len(kinds))
        order = order[np.argsort(kinds[order], kind="stable")]
        _, first, kind = np.unique(kinds[order], return_index=True, return_inverse=True)
        is_kept = np.arange(len(order)) - first[kind] < KEPT
        kept, own = order[is_kept], kind[is_kept]
        weight, times = (
            x[kept] * (np.bincount(kind, x[order]) / np.bincount(own, x[kept]))[own]
            for x in (self.weight, self.times)
        )
        return self.take(kept)._replace(weight=weight, times=times)


class Scores(NamedTuple):
    """Three reasons to look closer at each of V observations. Only their order means anything."""

    risk: np.ndarray
    rareness: np.ndarray  # of its state
    distance: np.ndarray  # from the usual observation


class _Region(NamedTuple):
    cells: Cells
    whitened: Features

    @staticmethod
    def fit(steps: Steps, covered: Visits, failing: Sample | None) -> _Region:
        usual = Sample(steps.before.point, steps.weight)
        forecast = Features.forecast(usual, np.hstack([steps.after.point, steps.after.labels]))
        features = forecast.stretched(usual, failing) if failing else forecast
        most = min(MAX_CELLS, len(covered.step) // STEPS_A_CELL)
        most += min(MAX_ENCODER_STATES, len(np.unique(covered.state)))
        cells = Cells.fit(features, covered.point, covered.state, most)
        return _Region(cells, forecast.whitened(usual))

    def locate(self, visits: Visits) -> tuple[np.ndarray, np.ndarray]:
        """The cells and the distances."""
        cells = in_chunks(self.cells.of, visits.point, visits.state)
        return cells, np.square(self.whitened(visits.point)).sum(1)


class Model:
    """First observations have cells of their own, since screening sees no others."""

    def __init__(
        self, simulation: Simulation, steps: Steps, failing: Sample | None, splits: bool
    ) -> None:
        """`failing` is where failures came from: the step before if it `splits`, else the start."""
        is_first = steps.before.step == 0
        firsts = steps.take(is_first)
        self._first = _Region.fit(firsts, firsts.before, None if splits else failing)
        self._later = _Region.fit(steps, steps.after, failing if splits else None)
        (before, distances), (after, _) = self._locate(steps.before), self._locate(steps.after)
        self._counted = counted = counting.count(
            simulation.label_names,
            simulation.pool.horizon,
            before,
            after,
            is_first,
            weights=steps.times,
        )
        self._risk, sources = Risk(counted.model, simulation.failure), counted.index(before)
        # The last entry is for the state -1.
        self._occupancy = np.bincount(sources, steps.weight, len(counted.keys) + 1)
        self.scores_of_steps = self._scores(steps.before, sources, distances)
        self.edges_of_steps = sources * len(counted.keys) + counted.index(after)

    def scores(self, visits: Visits) -> Scores:
        located, distances = self._locate(visits)
        return self._scores(visits, self._counted.index(located), distances)

    def _scores(self, visits: Visits, states: np.ndarray, distances: np.ndarray) -> Scores:
        risks = np.where(states < 0, 0, self._risk.at(visits.step, states, visits.memory))
        return Scores(risks, -self._occupancy[states], distances)

    def _locate(self, visits: Visits) -> tuple[counting.Visits, np.ndarray]:
        cells, distances = np.zeros(len(visits.step), np.int64), np.zeros(len(visits.step))
        for number, region in enumerate((self._first, self._later)):
            if (rows := np.minimum(visits.step, 1) == number).any():
                own, distances[rows] = region.locate(visits if rows.all() else visits.take(rows))
                cells[rows] = 2 * own + number
        endings = visits.terminated, visits.truncated
        return counting.Visits(cells, visits.labels, *endings), distances

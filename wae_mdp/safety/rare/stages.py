"""The two stages of a search: one looks for failures, and the next estimates their chance."""

import heapq

import numpy as np

from wae_mdp.safety.rare.guide import Guide
from wae_mdp.safety.rare.paths import Path
from wae_mdp.safety.rare.population import Observed, Particle
from wae_mdp.safety.rare.simulation import Simulation

ENOUGH_FAILURES = 10  # of different roots, to end the exploration
CONFIRMED = 2  # particles of the exploration that are played again, whether they failed or not
CANDIDATES = 50  # failing particles that are kept, of which some become witnesses
MARGIN = 0.1  # at most this share of its budget is left for the particles of the last repeat
AHEAD = 0.03  # the share of the budget that the roots in play are expected still to take
PRIOR_REPEATS = 2  # the model's forecast of the cost of a root counts as that of so many repeats


class _Stage:
    def __init__(self, simulation: Simulation, guide: Guide) -> None:
        self._simulation, self._guide, self._budget = simulation, guide, simulation.budget
        self._likeliest: dict[int, Particle] = {}  # by the root's seed
        self.failures = 0
        self._paid_until = float(self._budget.spent)

    def _affordable(self, count: int, is_idle: bool) -> int:
        """Roots start no faster than the steps that they will need are taken."""
        spent = self._budget.spent
        self._paid_until = spent if is_idle else max(self._paid_until, spent)
        allowed = (spent + AHEAD * self._budget.limit - self._paid_until) / self._guide.cost
        return min(count, max(int(allowed), is_idle))

    def _drawn(self, count: int) -> list[Path]:
        self._paid_until += count * self._guide.cost
        return self._simulation.roots(count) if count else []

    @property
    def candidates(self) -> list[Particle]:
        """Failing particles of different roots, the heaviest first."""
        return sorted(self._likeliest.values(), key=lambda p: (-p.weight, len(p.path.reseeds)))

    def offspring(self, observed: Observed) -> np.ndarray:
        return self._guide.offspring(observed)

    def ended(self, slot: int, particle: Particle, failed: bool) -> None:
        if not failed:
            return
        self.failures += 1
        rival = self._likeliest.get(particle.path.seed)
        if rival.weight < particle.weight if rival else len(self._likeliest) < CANDIDATES:
            self._likeliest[particle.path.seed] = particle


class Exploration(_Stage):
    """Until enough failures are seen, or the budget is spent up to `stop`."""

    def __init__(self, simulation: Simulation, guide: Guide, kept: int) -> None:
        """It leaves room for `kept` episodes."""
        super().__init__(simulation, guide)
        self.stop, self._kept = 0.0, kept
        self.most_split: list[Particle] = []  # of those that ended

    def ended(self, slot: int, particle: Particle, failed: bool) -> None:
        super().ended(slot, particle, failed)
        if particle.path.reseeds:
            self.most_split = heapq.nlargest(
                CONFIRMED, [*self.most_split, particle], lambda p: len(p.path.reseeds)
            )

    def _is_over(self) -> bool:
        return self._budget.spent >= self.stop or len(self._likeliest) >= ENOUGH_FAILURES

    def roots(self, count: int, room: int, is_idle: bool) -> list[Particle]:
        if self._is_over():
            return []
        count = max(0, min(self._affordable(count, is_idle), room - self._kept))
        return [Particle(path) for path in self._drawn(count)]

    def owed(self) -> int:
        return self._kept

    def offspring(self, observed: Observed) -> np.ndarray:
        """In the end nothing is split, and what is still running may fail or not."""
        expected = super().offspring(observed)
        return np.minimum(expected, 1) if self._is_over() else expected


class Estimation(_Stage):
    """Each repeat is the mean failing weight of its roots, whose number is fixed as it begins.

    Should the budget have room for no more, the last root takes the shares of the others. So the
    shares of a repeat add up to 1, each is set before its root is played, and it is unbiased.
    """

    def __init__(
        self, simulation: Simulation, guide: Guide, repeats: int, slots: int, kept: int
    ) -> None:
        """It leaves room for `kept` episodes."""
        super().__init__(simulation, guide)
        budget, longest = simulation.budget, simulation.longest
        margin = kept * longest + min(MARGIN * budget.left, slots * longest)
        self._stop, self._kept, self._start = budget.limit - margin, kept, budget.spent
        self._forecast = guide.cost
        self.repeats = np.zeros(repeats)
        self._repeat, self._size, self._left, self._begun = -1, 0, 0, 0

    def roots(self, count: int, room: int, is_idle: bool) -> list[Particle]:
        roots: list[Particle] = []
        count = self._affordable(count, is_idle)
        while len(roots) < count and (self._left or self._plan()):
            spare = room - len(roots) - self.owed()
            if spare > 0:
                number = taken = min(count - len(roots), self._left, spare)
            elif self._left == 1 or (is_idle and not roots):
                number, taken = 1, self._left
            else:
                break
            share = taken / number / self._size
            roots += [Particle(path, self._repeat, share) for path in self._drawn(number)]
            self._left, self._begun = self._left - taken, self._begun + number
        return roots

    def owed(self) -> int:
        """One for each repeat that has roots to come."""
        return self._kept + len(self.repeats) - 1 - self._repeat + bool(self._left)

    def ended(self, slot: int, particle: Particle, failed: bool) -> None:
        super().ended(slot, particle, failed)
        self.repeats[particle.repeat] += failed * particle.share * particle.weight

    def _plan(self) -> bool:
        """Begins the next repeat, if there is one."""
        if not (to_come := len(self.repeats) - 1 - self._repeat):
            return False
        spent = self._budget.spent
        prior = max(1, PRIOR_REPEATS * (self._stop - self._start) / len(self.repeats))
        cost = (prior + spent - self._start) / (prior / self._forecast + self._begun)
        self._size = self._left = max(1, round((self._stop - spent) / to_come / cost))
        self._repeat += 1
        return True

"""Play, refit, solve, and again. Then the cheapest shield that seems safe enough plays on."""

import dataclasses
from typing import Any

import numpy as np

from reinforcement_learning import rollout
from reinforcement_learning.simulation.seeds import Purpose, episode_seeds
from wae_mdp.inputs.task import Task
from wae_mdp.inputs.traces import make_traces
from wae_mdp.safety.failure import Failure
from wae_mdp.safety.shielding import solving
from wae_mdp.safety.shielding.critic import Critic
from wae_mdp.safety.shielding.experience import Collector, Experience, Outcomes
from wae_mdp.safety.shielding.fallbacks import fallbacks
from wae_mdp.safety.shielding.network import Encoder, Shield
from wae_support.errors import InputError
from wae_support.progress import Reporter

ROUNDS, COUNTED_ROUNDS = 8, 3  # the model is counted on the latest
PILOT_EPISODES, PILOT_SHARE, CHOICE_SHARE = 200, 0.03, 0.25  # the shares are of the budget
EXPLORING = 0.6  # of a round's episodes
# A shield must stay under the limit for episodes to show it. These are shares of the limit.
AIM, ACCEPTED = 0.4, 0.55
UNSTATED_LIMIT = 0.25  # of the teacher's chance of failure, for a property with no threshold
STRIDE = 0.4  # each round aims at this share of the last one's aim, until it reaches the final one
# The failures that a shield at the aim would have: in a round, and before it is chosen.
ROUND_FAILURES, CHOSEN_FAILURES, MIN_ROUND_EPISODES = 8, 12, 1000
PRIOR_FAILURES, MAX_OPTIMISM = 4, 3  # in the correction of the aim by what was played
MORE_OVERRIDES = 0.15  # as a share of the steps, that one round may add
MAX_NUMBERS = 40_000_000  # features that are kept, of the latest rounds


@dataclasses.dataclass
class Candidate:
    weights: list[np.ndarray]
    solution: solving.Solution | None  # None for the teacher itself
    outcomes: Outcomes

    @property
    def chance(self) -> float:
        """Of failure: its episodes, with the model's answer as a prior worth one failure."""
        failed = self.outcomes.failed
        prior = self.solution.chance if self.solution else 1
        return (failed.sum() + 1) / (len(failed) + 1 / max(prior, 1 / len(failed)))


class Synthesis:
    """It plays about `budget` steps at most."""

    def __init__(
        self, task: Task, failure: Failure, encoder: Encoder | None, seed: int, budget: int
    ) -> None:
        self._task, self._failure, self._seed, self._budget = task, failure, seed, budget
        self._played, self._last_step = 0, task.pool.steps_taken + budget
        pool, rng = task.pool, np.random.default_rng([seed, Purpose.SHIELD])
        count = int(np.clip(PILOT_SHARE * budget / pool.horizon, 2, PILOT_EPISODES))
        pilot = rollout.play(pool, task.teacher, self._seeds(count))
        if not failure.settled_at(make_traces(pilot, pool.labels.names)).any():
            raise InputError(f"{failure.prop.text} is settled before the first action")
        steps, layouts = pilot.steps, (pool.observations, pool.actions)
        actions = fallbacks(pool.actions, steps.action, rng)
        self.shield = Shield(layouts, pool.horizon, encoder, actions, rng)
        self.shield.fit_scales(steps.observation, steps.step, steps.action)
        self._length = pilot.lengths.mean()
        self.shield.typical_length.assign(self._length)
        self._typical_return = abs(pilot.returns()).mean() or 1.0
        self._collector = Collector(pool, task.teacher, self.shield, failure)
        self._critic = Critic(self.shield, self._typical_return, rng)
        self._limit, self._candidates = failure.limit, list[Candidate]()

    def run(self, reporter: Reporter) -> dict[str, Any]:
        """Leaves the chosen weights in `shield`, and returns what the certificate says of them."""
        rounds, solution = list[Experience](), None
        for number in range(ROUNDS + 1):
            count = self._round_episodes(ROUNDS - number + 1 - EXPLORING)
            exploring = int(EXPLORING * count) * (number < ROUNDS)
            seen = [self._try(solution, count - int(EXPLORING * count))]
            reporter.say(f"round {number} of {ROUNDS}: {_told(self._candidates[-1].outcomes)}")
            if not exploring or (not number and self._needs_no_shield()):
                break
            seen.append(self._collector.play(self._seeds(exploring), exploring=True)[0])
            rounds.append(Experience.joined(seen))
            self._length = len(rounds[-1].choice) / count
            while len(rounds) > 1 and sum(part.features.size for part in rounds) > MAX_NUMBERS:
                del rounds[0]
            solution = self._improve(rounds, number)
        chosen = self._choose(reporter)
        self._load(chosen)
        return {
            "rounds": len(self._candidates) - 1,
            "fallbacks": self.shield.fallbacks.tolist(),
            "states": chosen.solution and chosen.solution.states,
            "model_chance": chosen.solution and chosen.solution.chance,
        }

    def _seeds(self, count: int) -> np.ndarray:
        self._played += count
        return episode_seeds(self._seed, Purpose.SHIELD, count, self._played - count)

    @property
    def _allowed(self) -> float:
        """The chance of failure that the shield must stay under."""
        if self._limit is not None:
            return self._limit
        return UNSTATED_LIMIT * (self._candidates[0].chance if self._candidates else 1)

    def _episodes_for(self, failures: int) -> float:
        return failures / max(AIM * self._allowed, 1e-9)

    def _round_episodes(self, rounds_left: float) -> int:
        left = self._last_step - CHOICE_SHARE * self._budget - self._task.pool.steps_taken
        wanted = max(MIN_ROUND_EPISODES, self._episodes_for(ROUND_FAILURES))
        return int(max(3, min(wanted, left / rounds_left / self._length)))

    def _needs_no_shield(self) -> bool:
        return self._candidates[0].chance <= AIM * self._allowed

    def _try(self, solution: solving.Solution | None, count: int) -> Experience:
        seen, outcomes = self._collector.play(self._seeds(count), exploring=False)
        weights = [variable.numpy() for variable in self.shield.variables]
        self._candidates.append(Candidate(weights, solution, outcomes))
        return seen

    def _improve(self, rounds: list[Experience], number: int) -> solving.Solution:
        for _ in range(1 if number else 2):  # the first fit starts from nothing
            self._critic.fit(Experience.joined(rounds))
        recent = Experience.joined(rounds[-COUNTED_ROUNDS:])
        aim = max(AIM * self._allowed, self._candidates[0].chance * STRIDE ** (number + 1))
        aim /= self._optimism()
        # It grows with the rounds too, or a single state that is common could never be overridden.
        most = MORE_OVERRIDES + max(self._candidates[-1].outcomes.overridden, number / ROUNDS / 2)
        solution = solving.solve(recent, self._critic.propose(recent), aim, most)
        self.shield.threshold.assign(solution.threshold)
        return solution

    def _optimism(self) -> float:
        """How many times as often the latest shields failed as their models said."""
        latest = [(c.outcomes.failed, c.solution) for c in self._candidates[-2:]]
        seen = sum(failed.sum() for failed, solution in latest if solution)
        expected = sum(len(failed) * solution.chance for failed, solution in latest if solution)
        return float(
            np.clip((seen + PRIOR_FAILURES) / (expected + PRIOR_FAILURES), 1, MAX_OPTIMISM)
        )

    def _choose(self, reporter: Reporter) -> Candidate:
        """Whichever leads plays more, until it leads on enough episodes or the steps run out."""
        while True:
            accepted = max(ACCEPTED * self._allowed, min(c.chance for c in self._candidates))
            best = min((c for c in self._candidates if c.chance <= accepted), key=self._cost)
            left = (self._last_step - self._task.pool.steps_taken) / best.outcomes.lengths.mean()
            wanted = self._episodes_for(CHOSEN_FAILURES) - len(best.outcomes.failed)
            if (count := int(min(wanted, left, len(best.outcomes.failed)))) < 2:
                number = next(i for i, c in enumerate(self._candidates) if c is best)
                reporter.say(f"chose round {number}: {_told(best.outcomes)}")
                return best
            self._load(best)
            more = self._collector.play(self._seeds(count), exploring=False)[1]
            best.outcomes = Outcomes(*map(np.concatenate, zip(best.outcomes, more, strict=True)))

    def _cost(self, candidate: Candidate) -> float:
        """In overrides an episode."""
        lost = self._candidates[0].outcomes.returns.mean() - candidate.outcomes.returns.mean()
        steps = max(lost, 0) / self._typical_return * self.shield.typical_length.numpy()
        return candidate.outcomes.overrides.mean() + steps

    def _load(self, candidate: Candidate) -> None:
        for variable, weights in zip(self.shield.variables, candidate.weights, strict=True):
            variable.assign(weights)


def _told(outcomes: Outcomes) -> str:
    return (
        f"{outcomes.failed.sum()} of {len(outcomes.failed)} episodes fail, "
        f"return {outcomes.returns.mean():.4g}, "
        f"{outcomes.overridden:.1%} of steps overridden"
    )

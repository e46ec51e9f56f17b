import json

import numpy as np
import pytest

from reinforcement_learning.labelling.labels import Labels
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.settings import EnvSettings
from reinforcement_learning.tasks.teachers import teacher_for
from tests import rare_tasks
from tests.rare_tasks import LIMIT, Counter, calm, floods, restless
from verification.logic.parser import parse
from verification.statistical.intervals import mixture_bound
from wae_mdp.safety.failure import Failure
from wae_mdp.safety.rare import fidelity, paths
from wae_mdp.safety.rare.population import Particle, Population
from wae_mdp.safety.rare.search import search
from wae_mdp.safety.rare.simulation import Budget, Method, Simulation
from wae_support.errors import InputError

ENDS = 'P<=0 [F "terminated"]'


def simulation(steps, teacher=calm, claim=ENDS, name="Tide-v0", num_envs=256, seed=1, **kwargs):
    pool = EnvPool(EnvSettings(name, env_kwargs=json.dumps(kwargs), num_envs=num_envs))
    pool.labels = Labels({"high": "obs[0] >= 3", "low": "obs[0] == 0"}, pool.observations)
    failure = Failure.of(parse(claim, pool.labels.names))
    return Simulation(pool, teacher_for(pool, teacher), failure, Budget(steps), seed)


def assert_near(repeats, exact, precision):
    """Within four standard errors, which are at most the share `precision` of the answer."""
    error = repeats.std(ddof=1) / len(repeats) ** 0.5
    assert abs(repeats.mean() - exact) < 4 * error < 4 * precision * exact


class Erratic:
    """Splits and kills at random, and more by the level."""

    def __init__(self, played, count):
        self.rng, self.weights = np.random.default_rng(0), np.zeros(count)
        self.waiting = [Particle(path, n) for n, path in enumerate(played.roots(count))]

    def roots(self, count, room, is_idle):
        given, self.waiting = self.waiting[:count], self.waiting[count:]
        return given

    def owed(self):
        return len(self.waiting)

    def offspring(self, observed):
        wanted = observed.weight * 2.0 ** observed.values[:, 0]
        return np.minimum(wanted * self.rng.uniform(0.6, 1.6, len(wanted)), 3)

    def ended(self, slot, particle, failed):
        self.weights[particle.repeat] += failed * particle.weight


def comes_back():
    """The chance that the tide reaches the level 3, and then 0 again."""
    chain = np.zeros((2, LIMIT + 2, 2, LIMIT + 2))
    for seen, level in np.ndindex(2, LIMIT + 1):
        chain[seen, level, int(seen or level >= 2), level + 1] += rare_tasks.RISE
        chain[seen, level, seen, max(level - 1, 0)] += 1 - rare_tasks.RISE
    chain[1, 0] = 0
    chain[1, 0, 1, 0] = 1
    return np.linalg.matrix_power(chain.reshape(2 * LIMIT + 4, -1), LIMIT)[0, LIMIT + 2]


@pytest.mark.parametrize(
    ("method", "claim", "top", "exact"),
    [
        (Method.CLONING, 'P<=0 [F ("high" & F "low")]', 99, comes_back()),
        (Method.REPLAY, 'P>=1 [G<=9 !"high"]', 99, floods(3, 9)),
        (Method.SCREENING, 'P>=1 [F "timeout"]', 2, floods(2)),
    ],
)
def test_any_steering_leaves_the_failing_weight_unbiased(method, claim, top, exact):
    played = simulation(10**6, claim=claim, top=top)
    steering = Erratic(played, 1200)
    Population(played, method, may_wait=10**6).play(steering, 256)
    assert_near(steering.weights, exact, 0.13)


def test_a_failure_that_sampling_would_not_meet_is_found_and_estimated():
    played = simulation(40_000, top=10)
    found = search(played)
    assert floods(10) < 2e-6 and found.method is Method.CLONING and not found.notes
    assert_near(found.repeats, floods(10), 0.35)
    assert floods(10) / 4 < mixture_bound(found.repeats, 0.045) < floods(10)
    assert len({witness.path.seed for witness in found.witnesses}) == 5
    fresh = simulation(1000, top=10)
    for path, step in found.witnesses:
        assert path.reseeds and fresh.play(path).observations()[step, 0] == 10


@pytest.mark.parametrize(
    ("settings", "method", "note"),
    [
        ({"kind": "second"}, Method.CLONING, None),
        ({"teacher": restless, "rise": 0}, Method.CLONING, None),
        ({"kind": "locked"}, Method.REPLAY, "cannot be copied"),
        ({"kind": "shared"}, Method.REPLAY, "went on otherwise"),
        ({"kind": "global", "num_envs": 1}, Method.REPLAY, "one instance"),
    ],
)
def test_each_simulator_gets_a_method_that_is_faithful_to_it(settings, method, note):
    found = search(simulation(2000 if "num_envs" in settings else 6000, top=3, **settings))
    assert found.method is method and found.witnesses
    assert note in found.notes[0] if note else not found.notes
    assert_near(found.repeats, floods(3), 1 if "num_envs" in settings else 0.5)


def test_a_teacher_with_memory_sees_the_prefix_again():
    found = search(simulation(3000, Counter, 'P<=0 [F<=4 "terminated"]', top=4))
    assert found.method is Method.REPLAY and found.notes == ["No cloning: the teacher has memory."]
    assert_near(found.repeats, rare_tasks.RISE**2, 0.5)


def test_copies_that_go_wrong_only_near_the_failure_lose_their_estimate():
    found = search(simulation(12_000, top=9, kind="late"))
    assert found.method is Method.REPLAY and "by cloning was dropped" in found.notes[0]
    assert mixture_bound(found.repeats, 0.045) < floods(9)


@pytest.mark.parametrize(
    ("kind", "note"),
    [
        ("hidden", "neither splitting nor screening"),
        ("scripted", "not every seed changes"),
        ("unseeded", "neither cloning nor replay"),
    ],
)
def test_a_simulator_that_cannot_be_split_is_named(kind, note):
    found = search(simulation(2500, top=8, kind=kind))
    assert found.method is Method.SCREENING and note in found.notes[-1]


@pytest.mark.parametrize("noisy", [False, True])
def test_seeds_are_screened_where_the_start_decides(noisy):
    played = simulation(30_000, name="Throw-v0", noisy=noisy)
    found = search(played)
    assert found.method is Method.SCREENING and "chance is in the start" in found.notes[0]
    assert_near(found.repeats, rare_tasks.overshoots(), 0.5)
    assert found.failures > 3 * 30_000 / LIMIT * rare_tasks.overshoots()  # as sampling would meet


def test_an_episode_that_ends_at_once_does_not_hide_the_chance_in_the_others():
    rng = np.random.default_rng(0)
    walks = np.cumsum(rng.normal(size=(4, 2, 30, 1)), axis=2, dtype=np.float32)
    walks[:, :, :2] = rng.normal(size=(4, 1, 1, 1))
    families = [list(family) for family in walks]
    families[0][0] = families[0][0][:2]
    assert not fidelity.start_decides(families)
    assert fidelity.start_decides([[walk, walk + 0.01] for walk in walks[:, 0]])


@pytest.mark.parametrize(("steps", "kind"), [(170, "plain"), (1360, "plain"), (1500, "locked")])
def test_the_budget_counts_every_reset_and_step_and_is_never_passed(steps, kind, monkeypatch):
    calls = []
    for name in ("reset", "step"):

        def counted(self, *given, method=getattr(rare_tasks.Tide, name), seed=None):  # noqa: B008
            calls.append(1)
            return method(self, *given) if given else method(self, seed=seed)

        monkeypatch.setattr(rare_tasks.Tide, name, counted)
    played = simulation(steps, top=5, kind=kind)
    assert len(search(played).repeats) > 1
    assert steps / 2 < len(calls) == played.budget.spent <= steps


@pytest.mark.parametrize("claim", ['P<=0 [F "low"]', 'P>=1 [G<=0 "high"]'])
def test_a_failure_at_the_first_observation_has_the_chance_one(claim):
    found = search(simulation(1400, claim=claim))
    assert found.repeats == pytest.approx(np.ones(len(found.repeats)))
    assert found.witnesses[0].step == 0


def test_the_lower_bound_holds_on_repeats_with_a_heavy_tail():
    rng = np.random.default_rng(0)
    samples = 1e-9 * rng.lognormal(-2, 2, (150, 40)) * 2 * (rng.random((150, 40)) < 0.5)
    bounds = np.array([mixture_bound(repeats, 0.1) for repeats in samples])
    assert np.mean(bounds > 1e-9) <= 0.1 and np.median(bounds) > 1e-10
    assert 0.85 < mixture_bound(np.ones(40), 0.045) < 1 and mixture_bound(np.zeros(9), 0.1) == 0


@pytest.mark.parametrize("text", ["3", "3:4:5", "a:1", "4:1,3:1", "3:1,3:2", "-1:2", f"1:{2**31}"])
def test_bad_reseedings_are_refused(text):
    with pytest.raises(InputError, match="--reseed takes"):
        paths.parse_reseeds(text)

import gym
import numpy as np
import pytest
from scipy import stats
from tf_agents.environments import suite_gym

from examples.controllers import lander
from policies.loading import load_teacher
from policies.spaces.policy import Context
from reinforcement_learning import rollout
from reinforcement_learning.learning.replay_buffer import ReplayBuffer
from reinforcement_learning.pool import EnvPool
from reinforcement_learning.settings import EnvSettings
from reinforcement_learning.simulation.probing import find_horizon
from reinforcement_learning.simulation.seeds import Purpose, draws, episode_seeds
from tests import kiln_tasks, toy_tasks
from wae_support.errors import InputError, RunError


def climb(observations, _):
    return observations[:, 0].astype(int) % 2


def ladder(kwargs="{}", **more):
    return EnvPool(EnvSettings("Ladder-v0", env_kwargs=kwargs, **more))


def test_the_wrapper_has_the_analytic_stationary_distribution():
    slip, epsilon = 0.2, 0.75
    steps = rollout.perturbed(ladder('{"slip": 0.2}'), climb, np.arange(6000), epsilon)
    reached = (1 - slip) ** np.arange(6)
    visits = np.r_[reached * np.r_[[1 + slip] * 5, 1], 1 / (1 - epsilon)]  # a fall shows twice
    states = np.where(steps.reset, 6, steps.observation[:, 0]).astype(int)
    assert np.bincount(states) / len(states) == pytest.approx(visits / visits.sum(), abs=0.008)
    assert steps.next_reset[steps.reset].mean() == pytest.approx(epsilon, abs=0.01)
    assert (steps.next_reset & ~steps.reset).sum() == 6000
    assert not steps.reward[steps.reset | steps.next_reset].any()


@pytest.mark.parametrize(
    ("name", "suite"),
    [("CartPole-v0", "gym"), ("LunarLanderContinuous-v2", "gym"), ("CartPole-v1", "gymnasium")],
)
def test_an_episode_depends_on_its_seed_alone(name, suite):
    def play(num_envs, seeds):
        pool = EnvPool(EnvSettings(name, suite, num_envs=num_envs))
        assert pool.library == suite
        return rollout.play(pool, rollout.uniform(pool), seeds)

    seeds = np.arange(12)
    assert play(5, seeds).returns().tolist() == play(1, seeds[::-1]).returns()[::-1].tolist()


def test_episodes_are_those_of_a_plain_gym_loop_so_short_ones_are_not_favoured():
    env, expected = gym.make("CartPole-v0"), []
    for seed in range(30):
        observations, done = [env.reset(seed=seed)], False
        while not done:
            observation, _, done, _ = env.step(int(observations[-1][2] > 0))
            observations.append(observation)
        expected += observations
    pool = EnvPool(EnvSettings("CartPole-v0", num_envs=8))
    episodes = rollout.play(pool, lambda o, _: o[:, 2] > 0, np.arange(30))
    assert np.array_equal(episodes.observations(), expected)


def test_the_landers_episodes_are_those_of_a_new_unchanged_instance():
    pool = EnvPool(EnvSettings("LunarLander-v2", num_envs=1))
    episodes = rollout.play(pool, lambda rows, _: [lander(row) for row in rows], np.arange(6))
    expected = []
    for seed in range(6):
        env = gym.make("LunarLander-v2")
        observation, done = env.reset(seed=seed), False
        while not done:
            observation, reward, done, _ = env.step(lander(observation))
            expected.append([*observation, reward])
    steps = episodes.steps
    assert np.array_equal(np.column_stack([steps.next_observation, steps.reward]), expected)


def test_a_tf_agents_environment_plays_like_the_gym_one_inside_it():
    wrapped = EnvSettings("mine", num_envs=2, factory=lambda: suite_gym.load("Ladder-v0"))
    pool = EnvPool(wrapped)
    assert pool.horizon == toy_tasks.LIMIT
    mine, plain = (rollout.play(p, climb, np.arange(40)) for p in (pool, ladder()))
    assert mine.lengths.tolist() == plain.lengths.tolist()
    assert mine.terminated.all()


@pytest.mark.parametrize("limit", [None, 7])
def test_a_time_out_inside_tf_agents_is_no_termination(limit):
    pool = EnvPool(
        EnvSettings("mine", factory=lambda: suite_gym.load("Ladder-v0", max_episode_steps=limit))
    )
    waited = rollout.play(pool, lambda rows, context: 1 - climb(rows, context), np.arange(2))
    assert waited.lengths.tolist() == [limit or toy_tasks.LIMIT] * 2 and not waited.terminated.any()


def test_a_teacher_with_memory_relabels_interleaved_steps_as_it_played_them():
    pool = EnvPool(EnvSettings("Kiln-v0", num_envs=7))
    teacher = load_teacher(kiln_tasks.Counter, pool.observations, pool.actions)
    steps = rollout.perturbed(pool, teacher, np.arange(50), 0.5)
    blank = steps._replace(action=0 * steps.action)
    assert steps.action.any() and rollout.relabel(teacher, blank).tolist() == steps.action.tolist()


@pytest.mark.parametrize(("limit", "terminated"), [(4, False), (5, True)])
def test_ending_at_the_limit_is_termination_and_not_a_timeout(limit, terminated):
    episodes = rollout.play(ladder('{"slip": 0}', max_episode_steps=limit), climb, np.arange(2))
    assert episodes.lengths.tolist() == [limit] * 2
    assert episodes.terminated.tolist() == [terminated] * 2


@pytest.mark.parametrize(
    ("fault", "message"), [("raises", "raised RuntimeError: a rung broke"), ("nan", "returned NaN")]
)
def test_a_fault_names_the_step_and_the_seed(fault, message):
    with pytest.raises(RunError, match=f"at step 3 of the episode with seed 77, .* {message}"):
        rollout.play(ladder(f'{{"slip": 0, "fault": "{fault}"}}'), climb, np.array([77]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (EnvSettings("cartpole-v0"), "nearest: CartPole-v0"),
        (EnvSettings("EndlessDrift-v0"), "--max_episode_steps"),
        (EnvSettings("Ladder-v0", env_kwargs='{"slop": 1}'), "slop"),
        (EnvSettings("Ladder-v0", import_modules=("no_such_module",)), "cannot import"),
    ],
)
def test_an_environment_that_cannot_be_played_is_refused(settings, message, monkeypatch):
    monkeypatch.setattr("reinforcement_learning.simulation.probing.MAX_OWN_LIMIT", 50)
    with pytest.raises(InputError, match=message):
        find_horizon(EnvPool(settings))


def test_purposes_share_no_seed_and_draws_are_uniform():
    seeds = np.concatenate([episode_seeds(1, purpose, 20_000) for purpose in Purpose])
    assert len(set(seeds)) == len(seeds) and seeds.min() >= 0 and seeds.max() < 2**31
    first, second = draws(np.arange(20_000), 0), draws(np.arange(20_000), 1)
    assert stats.kstest(first, "uniform").pvalue > 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


def test_mixing_switches_with_probability_epsilon_and_passes_uniform_draws_on():
    mixed = rollout.mix(lambda _, c: c.draw, lambda _, c: -c.draw, 0.3)(
        np.zeros((9999, 1)), Context(np.arange(9999), np.zeros(9999), draws(np.arange(9999), 0))
    )
    assert (mixed < 0).mean() == pytest.approx(0.3, abs=0.02)
    assert stats.kstest(abs(mixed), "uniform").pvalue > 0.01


def test_the_replay_buffer_keeps_the_newest_rows_also_after_a_restore():
    steps = Context(*np.tile(np.arange(17), (len(Context._fields), 1)))
    buffer, restored = ReplayBuffer(10), ReplayBuffer(10)
    buffer.add(steps.take(slice(13)))
    restored.restore(buffer.rows(), 13)
    for each in (buffer, restored):
        each.add(steps.take(slice(13, 17)))
        assert set(each.sample((20, 20), np.random.default_rng(0)).seed.ravel()) == set(
            range(7, 17)
        )

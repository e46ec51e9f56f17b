import gym
import numpy as np
import pytest

from policies.spaces.observations import ObservationLayout
from tests.walks import LIMIT, NAMES, walks
from verification.logic.parser import parse
from verification.statistical.traces import Traces
from wae_mdp.inputs.columns import Columns
from wae_mdp.safety.explanation.induction import find_rules
from wae_mdp.safety.explanation.rules import Condition, Variables, holds, rule_entry
from wae_mdp.safety.failure import Failure
from wae_mdp.safety.monitoring.measurement import HeldOut
from wae_mdp.safety.monitoring.outcomes import Outcomes

LAYOUT = ObservationLayout(gym.spaces.Box(-9, 9, (4,)))
VARIABLES = Variables(Columns(LAYOUT, ",".join(NAMES)), ["far"])


def rules_of(outcomes, values, discrete=False):
    values = np.column_stack([values, outcomes.step])
    return find_rules(outcomes, values, np.full(values.shape[1], discrete))


@pytest.mark.parametrize("seed", range(3))
def test_rules_name_the_place_and_the_storm_and_not_the_noise(seed):
    outcomes, values = walks(3000, seed)
    found = rules_of(outcomes, values)
    texts = [part.text(VARIABLES) for part in found.rules[0]]
    assert texts[0].startswith("abs(place) >= ") and texts[1:] == ["storm >= 1"]
    assert not {0, 3} & set(found.ranked)


@pytest.mark.parametrize("count", [60, 3000])
def test_noise_alone_gives_no_rule(count):
    outcomes, values = walks(count, 0)
    assert outcomes.failed.any()
    noise = np.random.default_rng(0).normal(size=(len(values), 20))
    assert rules_of(outcomes, noise).rules == []


def test_a_discrete_observation_gets_its_values_listed():
    outcomes, values = walks(3000, 0)
    (first, *_), _ = rules_of(outcomes, values[:, 1:2], discrete=True)
    assert first == [Condition(0, "in", [-3, 3])]


def test_a_missed_deadline_is_explained_by_the_start_and_not_by_the_last_steps():
    start = np.random.default_rng(0).uniform(0, 4, 1000)
    lengths = np.ceil(30 - start).astype(int)
    place = np.concatenate([x + np.arange(n + 1) for x, n in zip(start, lengths, strict=True)])
    ends = np.ones(1000, bool)
    traces = Traces(("home",), np.arange(1000), lengths, ends, place[:, None] >= 30, np.zeros(0))
    outcomes = Outcomes(Failure.of(parse('P>=0.9 [F<=29 "home"]', ["home"])), traces)
    ((when, where),) = rules_of(outcomes, place[:, None]).rules
    assert (when, where) == (
        Condition(1, "in", [0]),
        Condition(0, "<=", pytest.approx(1, abs=0.02)),
    )


def test_a_rules_risk_and_share_count_episodes_that_meet_it_before_the_outcome():
    outcomes, values = walks(500, 0)
    values = np.column_stack([values, outcomes.traces.labels[:, 1]])

    def entry(*rule):
        leads = outcomes.leads(holds(rule, values))
        return rule_entry(rule, VARIABLES, HeldOut(outcomes.failed, 500, 0.05), leads)

    far = entry(Condition(4, "in", [1]))
    reached = len(set(outcomes.episode[(abs(values[:, 1]) == 2) & (outcomes.step < LIMIT)]))
    assert (far["rule"], far["share_of_failures"]["estimate"]) == ('"far"', 1)
    assert far["risk"]["estimate"] == outcomes.failed.sum() / reached
    too_late = entry(Condition(1, ">=", 4, True))
    assert too_late["share_of_failures"]["count"] == 0 and too_late["lead_time"] is None

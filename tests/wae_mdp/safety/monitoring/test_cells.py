import numpy as np
import pytest

from tests.walks import LIMIT, exact_risk, walks
from wae_mdp.safety.monitoring.cells import fit_cells


def predicted(prop, steps=None):
    outcomes, values = walks(3000, 0, prop)
    roots = np.zeros(len(values), np.int64)
    cells = fit_cells(outcomes, roots, values, LIMIT)
    outcomes, values = walks(500, 1, prop)
    steps = outcomes.step if steps is None else np.full(len(values), steps)
    return outcomes, values, cells(np.zeros(len(values), np.int64), values, steps)[0].numpy()


@pytest.mark.parametrize(
    ("prop", "deadline"),
    [('P<=0.1 [F "fell"]', LIMIT), ('P>=0.9 [G !"fell"]', LIMIT), ('P<=0.1 [F<=15 "fell"]', 15)],
)
def test_the_risk_is_the_exact_one(prop, deadline):
    outcomes, values, risks = predicted(prop)
    exact = exact_risk(values, outcomes.step, deadline)[outcomes.is_open]
    assert exact.std() > 0.09
    assert np.sqrt(np.mean((risks[outcomes.is_open] - exact) ** 2)) < 0.025


def test_there_is_no_risk_after_a_deadline():
    assert predicted('P>=0.5 [F<=12 "far"]', 11)[2].max() > 0.9
    assert predicted('P>=0.5 [F<=12 "far"]', 13)[2].max() == 0


def test_a_formula_with_memory_gets_its_chance_at_the_start():
    outcomes, _, risks = predicted('P<=0.1 [F ("far" & X X "far")]')
    assert risks[outcomes.step == 0].mean() == pytest.approx(outcomes.failed.mean(), abs=0.06)


def test_without_a_failure_there_is_no_risk():
    assert not predicted('P<=0.1 [F<=2 "fell"]')[2].any()

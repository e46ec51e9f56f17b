import numpy as np
import pytest

from wae_mdp.report.safety import monitor_notes
from wae_mdp.safety.monitoring.calibration import calibrate_alarm, calibrate_distance
from wae_mdp.safety.monitoring.familiarity import fit_clusters
from wae_mdp.safety.monitoring.measurement import HeldOut, measure


@pytest.mark.parametrize(("failures", "promised"), [(4, 0.8), (9, 0.9), (44, 1 - 4 / 45)])
def test_the_alarm_catches_what_it_promises(failures, promised):
    """Failures have uniform peaks, so a threshold t catches 1 − t of them."""
    rng = np.random.default_rng(0)
    alarms = [
        calibrate_alarm(rng.random(failures), np.ones(failures, bool), 0.9) for _ in range(3000)
    ]
    assert {alarm.promised for alarm in alarms} == {promised}
    assert 1 - np.mean([alarm.threshold for alarm in alarms]) == pytest.approx(promised, abs=0.01)


def test_failures_without_any_warning_lower_the_promise_and_not_the_threshold():
    peaks = np.array([-np.inf] * 3 + [0] * 2 + [0.5] * 14 + [0] * 50)
    alarm = calibrate_alarm(peaks, np.arange(69) < 19, 0.9)
    assert alarm.promised == 0.7 and 0 < alarm.threshold <= 0.5


def test_without_a_failure_the_alarm_promises_nothing_and_seldom_sounds():
    peaks = np.arange(199, dtype=np.float32) / 200
    alarm = calibrate_alarm(peaks, np.zeros(199, bool), 0.9)
    assert alarm.promised is None and 0 < np.mean(peaks >= alarm.threshold) <= 0.05


def test_a_threshold_falls_as_far_as_costs_hardly_a_false_alarm():
    peaks = np.r_[np.full(50, 0.99), np.linspace(0, 0.2, 999)].astype(np.float32)
    alarm = calibrate_alarm(peaks, np.arange(1049) < 50, 0.9)
    assert np.sum(peaks[50:] >= alarm.threshold) == 9


def test_the_interval_of_the_lead_time_holds_as_often_as_stated():
    rng = np.random.default_rng(0)
    held = HeldOut(np.ones(25, bool), 25, 0.1)
    entries = [held.lead_time(rng.integers(1, 1002, 25), 2000) for _ in range(300)]
    assert np.mean([e["lower"] <= 501 <= e["upper"] for e in entries]) >= 0.9
    assert np.mean([e["upper"] - e["lower"] for e in entries]) < 700
    few = HeldOut(np.ones(3, bool), 3, 0.1).lead_time(np.array([5, 6, 7]), 2000)
    assert (few["lower"], few["estimate"], few["upper"]) == (1, 6, 2000)


def test_later_failures_count_for_the_share_of_the_failures_alone():
    failed, warned = np.array([[1, 0, 0, 0, 1, 1], [1, 1, 0, 0, 1, 0]], bool)
    held = HeldOut(failed, 4, 0.1)
    assert held.share_of_failures(warned)["estimate"] == 2 / 3
    assert held.share(failed, warned)["estimate"] == 1 / 2 == held.share(warned)["estimate"]


@pytest.mark.parametrize(
    ("fitted", "calibrated", "promised", "words"),
    [(0, 0, None, "promises nothing"), (2, 0, None, "no share"), (5, 3, 0.75, "75% of the")],
)
def test_few_failures_are_pointed_out(fitted, calibrated, promised, words):
    none = np.zeros(100, bool)
    monitor = measure(HeldOut(none, 100, 0.05), np.zeros(100, int), none, 10) | {
        "promised": promised
    }
    monitor["wanted"], monitor["fitted_on"] = 0.9, {"episodes": 900, "failures": fitted}
    monitor["calibrated_on"] = {"episodes": 900, "failures": calibrated}
    assert words in monitor_notes(monitor)[0]
    assert [monitor["caught"][key] for key in ("estimate", "lower", "upper")] == [None, 0, 1]


def test_a_point_is_unfamiliar_off_the_data_even_inside_each_features_range():
    rng = np.random.default_rng(0)

    def ring(count, radius=1.0, constant=7.0):
        angles, radii = rng.uniform(0, 7, count), radius + 0.02 * rng.normal(size=count)
        columns = radii * np.cos(angles), radii * np.sin(angles), np.full(count, constant)
        return np.column_stack(columns).astype(np.float32)

    clusters = fit_clusters(ring(5000))
    threshold = calibrate_distance(clusters(ring(1000)).numpy())
    assert np.mean(clusters(ring(2000)) > threshold) < 0.035
    assert np.all(clusters(ring(100, radius=0.7)) > threshold)
    assert np.all(clusters(ring(100, constant=7.05)) > threshold)

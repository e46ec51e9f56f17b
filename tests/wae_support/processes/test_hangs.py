"""The rule that tells a hang from a slow call, on a clock of the test's own."""

import types

import pytest

from wae_support.processes import activity, hangs


@pytest.fixture
def seconds_until_stopped(monkeypatch):
    clock = types.SimpleNamespace(now=0.0)
    clock.monotonic = clock.time = lambda: clock.now
    monkeypatch.setattr(hangs, "time", clock)
    fields = activity.new_record()
    watch = hangs.Watch(fields)
    activity.record[activity.HANG_SECONDS] = 0

    def call(lasting, tick=1.0):
        fields[activity.KIND] = activity.STEPPING
        fields[activity.CALLS + activity.STEPPING] += 1
        for waited in range(lasting + 1):
            if watch.hang():
                return waited
            clock.now += tick
        return None

    return call


def test_a_first_call_may_compile_and_a_later_one_gets_a_minute(seconds_until_stopped):
    assert seconds_until_stopped(0) is None
    assert seconds_until_stopped(999) == 61


def test_a_first_call_is_stopped_after_five_minutes(seconds_until_stopped, capsys):
    assert seconds_until_stopped(999) == 301
    assert capsys.readouterr().err.count("has not returned for 20 s; it may take 300 s") == 1


def test_a_simulator_that_is_always_slow_is_never_stopped(seconds_until_stopped):
    assert [seconds_until_stopped(seconds) for seconds in (100, 100, 900, 50)] == [None] * 4


def test_time_in_which_the_job_was_suspended_does_not_count(seconds_until_stopped):
    assert [seconds_until_stopped(5, tick=3600) for _ in range(3)] == [None] * 3


def test_past_the_deadline_a_few_seconds_are_enough(seconds_until_stopped):
    seconds_until_stopped(0)
    with activity.until(activity.DEADLINE, 0):
        assert seconds_until_stopped(999) == 4

"""Played episodes in the form that properties are evaluated on."""

from reinforcement_learning.rollout import Episodes
from verification.statistical.traces import Traces


def make_traces(episodes: Episodes, label_names: tuple[str, ...]) -> Traces:
    return Traces(
        label_names=label_names,
        seeds=episodes.seeds,
        lengths=episodes.lengths,
        terminated=episodes.terminated,
        labels=episodes.labels(),
        rewards=episodes.steps.reward,
        truncated=episodes.truncated,
    )

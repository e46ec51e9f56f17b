"""What a warning did on held-out episodes: the monitor's alarm, or a rule."""

import bisect
from typing import Any, NamedTuple

import numpy as np

from verification.statistical.intervals import Sampling, binomial_interval, binomial_sequence


class HeldOut(NamedTuple):
    """E episodes: a number that was fixed in advance, and then any later ones that failed.

    How many failed later depends on when the run stopped, so their intervals hold at any size.
    """

    failed: np.ndarray  # bool [E]
    planned: int
    alpha: float

    def share(self, hits: np.ndarray, among: Any = True) -> dict[str, Any]:
        """Of those planned episodes that are `among` [E]."""
        hits = hits[among & (np.arange(len(hits)) < self.planned)]
        return _entry(hits, binomial_interval(int(hits.sum()), len(hits), self.alpha))

    def share_of_failures(self, hits: np.ndarray) -> dict[str, Any]:
        hits, sampling = (
            hits[self.failed],
            Sampling(self.alpha, int(self.failed[: self.planned].sum())),
        )
        return _entry(hits, sampling.probability(hits) if len(hits) else (0, 1))

    def lead_time(self, leads: np.ndarray, horizon: int) -> dict[str, Any]:
        """The median of the failures' positive `leads` [E], between two order statistics."""
        leads = np.sort(leads[self.failed & (leads > 0)])
        count, ordered = len(leads), [1, *leads.tolist(), horizon]
        rank = bisect.bisect(
            range(count), 0.5, key=lambda below: binomial_sequence(below, count, self.alpha).upper
        )
        estimate = float(np.median(leads)) if count else None
        ends = {"lower": ordered[rank], "upper": ordered[-1 - rank]}
        return {"estimate": estimate, **ends, "episodes": count}


def measure(
    held: HeldOut, leads: np.ndarray, unfamiliar: np.ndarray, horizon: int
) -> dict[str, Any]:
    """`leads` [E] are the steps from the first alarm to the outcome, or 0."""
    return {
        "caught": held.share_of_failures(leads > 0),
        "false_alarms": held.share(leads > 0, ~held.failed),
        "lead_time": held.lead_time(leads, horizon),
        "unfamiliar": held.share(unfamiliar),
    }


def _entry(hits: np.ndarray, interval: tuple[float, float]) -> dict[str, Any]:
    """Without an episode there is no estimate."""
    ends = {"lower": float(interval[0]), "upper": float(interval[1])}
    estimate = float(hits.mean()) if len(hits) else None
    return {"estimate": estimate, **ends, "count": int(hits.sum()), "episodes": len(hits)}

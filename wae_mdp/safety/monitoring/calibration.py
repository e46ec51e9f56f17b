"""The monitor's two thresholds, by split conformal prediction on episodes that fitted nothing.

A new episode is exchangeable with n of those, so its score lies below their k-th lowest with a
chance of at most k / (n + 1).
"""

import math
from typing import NamedTuple

import numpy as np

UNFAMILIAR_SHARE = 0.02  # of the episodes in the certified environment are called unfamiliar
# A threshold is lowered until so many false alarms, for an earlier warning; further if few fail.
FREE_ALARMS, FALLBACK_ALARMS = 0.01, 0.05
MARGIN = 1.01  # on a distance, whose rounding depends on the batch


class Alarm(NamedTuple):
    threshold: float  # it sounds at this risk or more, which is never 0
    promised: float | None  # the share of failures that it catches, on average over calibrations


def calibrate_alarm(peaks: np.ndarray, failed: np.ndarray, recall: float) -> Alarm:
    """`peaks` [E] are each episode's highest risk while its outcome was open."""
    ordered, count = np.sort(peaks[failed]), int(failed.sum())
    wanted = math.floor((1 - recall) * (count + 1) + 1e-9)
    rank = max(wanted, int((ordered <= 0).sum()) + 1)  # a failure without any risk is missed
    threshold, promised = (
        (ordered[rank - 1], 1 - rank / (count + 1)) if rank <= count else (1, None)
    )
    if not failed.all():
        share = FREE_ALARMS if rank == wanted else FALLBACK_ALARMS
        usual = np.float32(max(upper_quantile(peaks[~failed], share), 0))
        threshold = min(threshold, max(np.nextafter(usual, np.float32(2)), np.finfo("f").tiny))
    return Alarm(float(threshold), promised)


def calibrate_distance(peaks: np.ndarray) -> float:
    """`peaks` [E] are each episode's greatest distance. No radius is less than a cluster's own."""
    return MARGIN * max(upper_quantile(peaks, UNFAMILIAR_SHARE), 1)


def upper_quantile(scores: np.ndarray, share: float) -> float:
    """A new score exceeds it with a chance of at most `share`, or 1 / (n + 1) if that is more."""
    return float(np.sort(scores)[-max(math.floor(share * (len(scores) + 1)), 1)])

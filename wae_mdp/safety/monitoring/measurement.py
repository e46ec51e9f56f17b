"""What the monitor did on held-out episodes, whose number was fixed before they were played."""

from typing import Any

import numpy as np
from scipy import special

from wae_mdp.safety.monitoring.outcomes import share_entry


def measure(
    failed: np.ndarray, leads: np.ndarray, unfamiliar: np.ndarray, alpha: float, horizon: int
) -> dict[str, Any]:
    """Each array is [E]. `leads` are the steps from the first alarm to the outcome, or 0."""
    return {
        "caught": share_entry(leads[failed] > 0, alpha),
        "false_alarms": share_entry(leads[~failed] > 0, alpha),
        "lead_time": median_entry(leads[failed & (leads > 0)], alpha, horizon),
        "unfamiliar": share_entry(unfamiliar, alpha),
    }


def median_entry(leads: np.ndarray, alpha: float, horizon: int) -> dict[str, Any]:
    """Between two order statistics, which holds for any distribution on 1 to `horizon`."""
    count, ordered = len(leads), [1, *np.sort(leads).tolist(), horizon]
    rank = int((special.bdtr(np.arange(count), count, 0.5) <= alpha / 2).sum())
    estimate = float(np.median(leads)) if count else None
    ends = {"lower": ordered[rank], "upper": ordered[-1 - rank]}
    return {"estimate": estimate, **ends, "episodes": count}

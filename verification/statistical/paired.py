"""Two runs on the same seeds: an interval for each paired difference, and whether it is a loss."""

from collections.abc import Sequence

import numpy as np

from verification.logic.formulas import Property
from verification.statistical import claims
from verification.statistical.claims import Entry, ends
from verification.statistical.evidence import ASYMPTOTIC, Evidence
from verification.statistical.intervals import Interval, Sampling, paired_sequence
from wae_support.errors import InputError

SHOWN_SEEDS = 20
BETTER, WORSE, UNCLEAR, SAME = "better", "regression", "undecided", "no change shown"


def compare(
    before: Evidence,
    after: Evidence,
    policy: str,
    properties: Sequence[Property],
    confidence: float,
) -> list[Entry]:
    """All the intervals hold together, wherever either run stopped playing."""
    seeds = [evidence.seeds(policy) for evidence in (before, after)]
    count = min(map(len, seeds))
    if not np.array_equal(seeds[0][:count], seeds[1][:count]):
        raise InputError(
            f"{before.run} and {after.run} played other seeds; make both with one --seed"
        )
    alpha = (1 - confidence) / len(properties)
    return [
        _entry(before, after, policy, prop, seeds[0][:count], alpha) | {"confidence": confidence}
        for prop in properties
    ]


def exit_status(entries: Sequence[Entry]) -> int:
    verdicts = {entry["verdict"] for entry in entries}
    return claims.VIOLATED if WORSE in verdicts else claims.UNDECIDED if UNCLEAR in verdicts else 0


def preference(prop: Property) -> int:
    """1 if a higher value is better, -1 if a lower one is, and 0 if the property does not say."""
    if prop.threshold:
        return 1 if ">" in prop.threshold.relation else -1
    return int(prop.reads_rewards)


def _entry(
    before: Evidence, after: Evidence, policy: str, prop: Property, seeds: np.ndarray, alpha: float
) -> Entry:
    old, new = (e.values(policy, [prop], 1.0)[0][: len(seeds)] for e in (before, after))
    kept = ~np.isnan(old) & ~np.isnan(new)
    old, new, seeds, sign = old[kept], new[kept], seeds[kept], preference(prop)
    if not (np.isfinite(old).all() and np.isfinite(new).all()):
        raise InputError(f"{prop.text} is infinite on some episodes, so it has no difference")
    interval, method = difference(before, after, prop, new - old, alpha)
    change = 1 if interval.lower > 0 else -1 if interval.upper < 0 else 0
    if not change:
        verdict = SAME
    elif sign and method != ASYMPTOTIC:
        verdict = BETTER if change == sign else WORSE
    else:
        verdict = SAME if change == sign else UNCLEAR
    entry = {"property": prop.text, "policy": policy, "episodes": len(seeds)}
    if prop.threshold:
        held = [claims.observe(e, [prop], 1.0, policy)[0]["verdict"] for e in (before, after)]
        entry["thresholds"] = dict(zip(("before", "after"), held, strict=True))
        verdict = WORSE if held == ["holds", "violated"] else verdict
    loss = (old - new) * sign if sign else abs(new - old)
    worse = np.flatnonzero(loss > 0)
    return entry | {
        "before": float(old.mean()),
        "after": float(new.mean()),
        "difference": ends(*interval) | {"estimate": float((new - old).mean()), "method": method},
        "verdict": verdict,
        "worse_episodes" if sign else "changed_episodes": len(worse),
        "seeds": seeds[worse[np.argsort(-loss[worse], kind="stable")[:SHOWN_SEEDS]]].tolist(),
    }


def difference(
    before: Evidence, after: Evidence, prop: Property, differences: np.ndarray, alpha: float
) -> tuple[Interval, str]:
    """For the mean of the paired `differences`, and the name of its method."""
    if prop.kind == "P":
        up, down = int((differences > 0).sum()), int((differences < 0).sum())
        return paired_sequence(up, down, len(differences), alpha), "exact binomial"
    old, new = (e.terms.ranges.of(prop, e.terms.horizon) for e in (before, after))
    sampling = Sampling(alpha, before.terms.planned_episodes)
    if old and new and np.isfinite([*old, *new]).all():
        return sampling.mean(differences, (new[0] - old[1], new[1] - old[0])), "betting"
    return sampling.mean(differences, None), ASYMPTOTIC

"""What a search's findings allow us to say, as JSON and in words."""

import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np

from verification.statistical.claims import Entry
from verification.statistical.intervals import mixture_bound
from wae_mdp.safety.failure import Failure
from wae_mdp.safety.rare.paths import format_reseeds
from wae_mdp.safety.rare.search import Findings, Witness

FEW_REPEATS = 4  # an estimate that in effect rests on fewer gets a warning


def conclude(
    findings: Findings, failure: Failure, held_out: Entry, steps: int, replay: Sequence[str]
) -> Entry:
    """Every number is about the chance of failure.

    `held_out` is the teacher's interval on the run's own episodes. It alone gives the upper bound,
    since a failure that gives no warning escapes any steering. `replay` begins that command.
    """
    repeats, confidence = findings.repeats, held_out["confidence"]
    lower = mixture_bound(repeats, 1 - confidence) if len(repeats) else 0.0
    upper = max(failure.chance(held_out[end]) for end in ("lower", "upper"))
    return {
        "property": failure.prop.text,
        "failure": "satisfies" if failure.satisfies else "breaks",
        "estimate": float(repeats.mean()) if len(repeats) else None,
        "standard_error": float(repeats.std(ddof=1) / len(repeats) ** 0.5)
        if repeats.any()
        else None,
        "lower": lower,
        "upper": max(upper, lower),
        "confidence": confidence,
        "held_out_episodes": held_out["episodes"],
        "verdict": _verdict(failure, lower, held_out, bool(findings.witnesses)),
        "method": findings.method.value,
        "repeats": len(repeats),
        "env_steps": steps,
        "witnesses": [_witness(witness, replay) for witness in findings.witnesses],
        "notes": findings.notes + _warnings(findings),
    }


def _verdict(failure: Failure, lower: float, held_out: Entry, is_witnessed: bool) -> str | None:
    """A witness alone shows that the chance is not 0."""
    if (limit := failure.limit) is None:
        return None
    return "violated" if lower > limit or (is_witnessed and limit == 0) else held_out["verdict"]


def _witness(witness: Witness, replay: Sequence[str]) -> Entry:
    (seed, reseeds), step = witness
    flags = [f"--episode_seed={seed}", *[f"--reseed={format_reseeds(reseeds)}"] * bool(reseeds)]
    command = shlex.join([*replay, *flags])
    return {"seed": seed, "reseeds": list(map(list, reseeds)), "step": step, "replay": command}


def _warnings(findings: Findings) -> list[str]:
    repeats, found = findings.repeats, []
    if findings.failures and not findings.witnesses:
        found.append("No failure happened again when it was played alone, so there is no witness.")
    if not len(repeats):
        found.append("The budget had no room left for an estimate.")
    elif not repeats.any():
        what = "fell in the repeats" if findings.failures else "was found"
        found.append(f"No failure {what}. An estimate of 0 does not show that there is none.")
    elif np.square(repeats / repeats.sum()).sum() > 1 / FEW_REPEATS:
        found.append("The estimate rests on few failures, so it and its error may be far off.")
    return found


def in_words(entry: dict[str, Any]) -> str:
    estimate, error = entry["estimate"], entry["standard_error"]
    rows = {
        "estimate": ("none" if estimate is None else f"{estimate:.3g}")
        + (f" ± {error:.2g} (standard error)" if error else ""),
        "at least": f"{entry['lower']:.3g}, at confidence {entry['confidence']}",
        "at most": f"{entry['upper']:.3g}, from the run's {entry['held_out_episodes']:,} episodes",
        "played": f"{entry['env_steps']:,} steps, by {entry['method']}",
    }
    lines = [
        entry["property"] + (f": {entry['verdict']}" if entry["verdict"] else ""),
        f"The chance that an episode of the teacher {entry['failure']} the formula in brackets:",
        *(f"  {name:<10}{text}" for name, text in rows.items()),
        *(f"! {note}" for note in entry["notes"]),
    ]
    for witness in entry["witnesses"][:1]:
        lines += [f"This episode fails at step {witness['step']}:", f"  {witness['replay']}"]
    return "\n".join(lines)

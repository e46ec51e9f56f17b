"""Answers as text, for a model file and for a run alike."""

import decimal
import math
from collections.abc import Sequence
from typing import Any

from verification.statistical.claims import DISAGREES, FELL_SHORT, KEYS, VALUES, Entry
from verification.statistical.evidence import ASYMPTOTIC

NAMES = {"latent": "latent policy", "teacher": "teacher"}
MODEL_NAMES = {"latent": "model, latent policy", "teacher": "model, teacher"}
RUN_DIGITS, FILE_DIGITS = 4, 12
NO_RANGE = (
    "Without --reward_range or --return_range the real intervals are asymptotic, "
    "and decide no verdict."
)


def format_interval(interval: dict[str, Any] | None, digits: int = RUN_DIGITS) -> str:
    """Rounded outwards, so that the printed interval holds too."""
    if not interval:
        return "-"

    def rounded(end: Any, way: str) -> str:
        if not math.isfinite(end := float(end)):
            return f"{end:g}"
        return f"{float(decimal.Context(digits, way).create_decimal(str(end))) + 0:.{digits}g}"

    lower, upper = interval["lower"], interval["upper"]
    return f"[{rounded(lower, decimal.ROUND_FLOOR)}, {rounded(upper, decimal.ROUND_CEILING)}]"


def remarks(entry: Entry) -> list[str]:
    """What a reader must know about an entry, beside its numbers."""
    parts = [entry[key] for key in KEYS.values() if entry[key]]
    found = [
        f"The model of the {NAMES[policy]} lies outside the real interval: do not trust it here."
        for policy, key in DISAGREES.items()
        if entry.get(key)
    ]
    if entry.get("declared") is False:
        found.append("Asked after the episodes were played: each interval holds alone.")
    if any(part["method"] == ASYMPTOTIC for part in parts):
        found.append(NO_RANGE)
    if any("attained_by" in part for part in parts):
        found.append(
            "Min and max are over all policies. One end comes from the best that has played, "
            "and no sample narrows the other."
        )
    return found


def format_table(entries: Sequence[Entry]) -> str:
    notes = list(dict.fromkeys(note for entry in entries for note in entry.get("notes", ())))
    lines = [f"{note}\n" for note in notes if note == FELL_SHORT]
    for entry in entries:
        lines.append(f"{entry['property']}   {entry.get('verdict', '').upper()}".rstrip())
        if "notes" in entry:
            lines += _rows(entry) + [f"  ! {remark}" for remark in remarks(entry)]
        else:
            lines.append(f"  {format_interval(entry['value'], FILE_DIGITS)}")
    return "\n".join(lines + [f"! {note}" for note in notes if note != FELL_SHORT])


def format_comparison(entries: Sequence[Entry]) -> str:
    lines = []
    for entry in entries:
        kind = "worse" if "worse_episodes" in entry else "changed"
        lines += [
            f"{entry['property']}   {entry['verdict'].upper()}",
            f"  {NAMES[entry['policy']]}: {entry['before']:.4g} before, {entry['after']:.4g} after",
            f"  difference {format_interval(entry['difference'])}, from {entry['episodes']} pairs, "
            f"confidence {entry['confidence']:g}",
        ]
        if held := entry.get("thresholds"):
            lines.append(f"  the threshold: {held['before']} before, {held['after']} after")
        if count := entry[f"{kind}_episodes"]:
            lines.append(
                f"  {count} {kind}, among them the seeds {', '.join(map(str, entry['seeds'][:5]))}"
            )
        if entry["difference"]["method"] == ASYMPTOTIC:
            lines.append(f"  ! {NO_RANGE}")
        elif entry["verdict"] == "undecided":
            lines.append("  ! It has changed; only a threshold says which way is worse.")
    return "\n".join(lines + [f"! {note}" for note in entries[0]["notes"]])


def title(policy: str, part: Entry) -> str:
    """Of a real interval."""
    return "any policy" if "attained_by" in part else NAMES[policy]


def _rows(entry: Entry) -> list[str]:
    lines = []
    for policy in reversed(KEYS):
        part = entry[KEYS[policy]]
        if part:
            row = f"  {'real, ' + title(policy, part):<22}{format_interval(part):<24} "
            row += f"{part['episodes']} episodes"
            if best := part.get("attained_by"):
                row += f" of the {NAMES.get(best, 'optimal scheduler')}"
            row += f", confidence {part['confidence']:g}"
            lines.append(row + (f": {part['verdict']}" if "verdict" in part else ""))
        if part and part.get("verdict") == "violated" and part["witnesses"]:
            lines.append(f"    seeds that show it: {', '.join(map(str, part['witnesses']))}")
            lines += [f"    {part['replay']}"] if "replay" in part else []
        if (value := entry[VALUES[policy]]) and not (part and "attained_by" in part):
            lines.append(f"  {MODEL_NAMES[policy]:<22}{format_interval(value)}")
    return lines

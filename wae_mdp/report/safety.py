"""The rules, the monitor and the shield in words, for the report and the terminal alike."""

import math
from typing import Any

from verification.io.tables import format_interval
from verification.statistical.evidence import ASYMPTOTIC

NEARLY_ALWAYS = 0.9  # false alarms, past which an alarm says nothing
Row = tuple[str, str, str, str]  # a title, an estimate, an interval and a remark


def failure_text(failure: dict[str, Any]) -> tuple[str, str]:
    """What a failing episode does to which path formula."""
    path = failure["property"].partition("[")[2].rpartition("]")[0].strip()
    return "satisfies" if failure["satisfies"] else "breaks", path


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def percent_interval(entry: dict[str, Any]) -> str:
    """Rounded outwards."""
    lower, upper = math.floor(1000 * entry["lower"]), math.ceil(1000 * entry["upper"])
    return f"[{lower / 10:g}%, {upper / 10:g}%]"


def share_cells(entry: dict[str, Any]) -> tuple[str, str, str]:
    estimate = "-" if entry["estimate"] is None else percent(entry["estimate"])
    return estimate, percent_interval(entry), f"{entry['count']} of {entry['episodes']}"


def monitor_rows(monitor: dict[str, Any]) -> list[Row]:
    """What no episode measured is left out, and so is the alarm of a monitor without any risk."""
    rows, lead = list[Row](), monitor["lead_time"]
    has_alarm = monitor["fitted_on"]["failures"] or monitor["caught"]["episodes"]
    for key, title in ("caught", "failures warned of in time"), ("false_alarms", "false alarms"):
        if has_alarm and monitor[key]["episodes"]:
            rows.append((title, *share_cells(monitor[key])))
    if lead["episodes"]:
        rows.append(
            ("median lead time", f"{lead['estimate']:g}", format_interval(lead, 7), "steps")
        )
    return [*rows, ("episodes called unfamiliar", *share_cells(monitor["unfamiliar"]))]


def monitor_notes(monitor: dict[str, Any]) -> list[str]:
    """Where the alarm promises less than was asked."""
    fitted, calibrated, promised = (
        monitor["fitted_on"],
        monitor["calibrated_on"],
        monitor["promised"],
    )
    if not fitted["failures"]:
        return [
            f"None of the {fitted['episodes']} episodes that fitted the monitor failed, so it "
            "knows no risk and its alarm promises nothing. Only unfamiliar says something."
        ]
    seen = f"{calibrated['failures']} of the {calibrated['episodes']} calibration episodes failed"
    notes = []
    if promised is None:
        notes.append(f"The alarm promises no share of the failures: {seen}, none after a warning.")
    elif promised < monitor["wanted"] - 1e-9:
        notes.append(
            f"The alarm promises {percent(promised)} of the failures, not "
            f"{percent(monitor['wanted'])}: {seen}."
        )
    if notes:
        notes[0] += " A larger --fit_episodes sees more of them."
    if not monitor["caught"]["episodes"]:
        notes.append("No held-out episode failed, so the share that it catches is not measured.")
    if (monitor["false_alarms"]["estimate"] or 0) > NEARLY_ALWAYS:
        notes.append(
            "The alarm sounds in nearly every episode: it sees too few of the failures coming. "
            "A lower --alarm_recall sounds less."
        )
    return notes


def shield_verdict(shield: dict[str, Any]) -> str:
    return (
        f"The shielded teacher is {shield['verdict']} for {shield['property']}, against the "
        f"teacher alone on the same seeds, at confidence {shield['confidence']:g}:"
    )


def shield_rows(shield: dict[str, Any]) -> list[Row]:
    rows = list[Row]()
    for name, key in ("chance of failure", "failure"), ("return", "return"):
        change = shield[key]
        remark = f"from {change['before']:.4g} to {change['after']:.4g}"
        remark += ", asymptotic" * (change["method"] == ASYMPTOTIC)
        estimate = f"{change['estimate']:+.4g}"
        rows.append((f"change in the {name}", estimate, format_interval(change), remark))
    return [*rows, ("share of steps overridden", percent(shield["overridden"]), "", "")]

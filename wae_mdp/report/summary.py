"""The verdict in one sentence, and the closing table."""

from pathlib import Path
from typing import Any

from verification.io.tables import format_interval, format_table, title
from verification.statistical import claims
from wae_mdp.report import safety
from wae_mdp.report.safety import Row
from wae_mdp.storage.run_folder import SHIELD

RETURNS = {
    "teacher_return": "return of the teacher",
    "return": "return of the latent policy",
    "return_difference": "their paired difference",
    "agreement": "share of steps with the teacher's action",
}
APPENDIX = {
    "L_R": "L_R",
    "L_P": "L_P of the checked model",
    "L_P_network": "L_P of the network",
    "value_gap": "value gap",
    "unknown_states": "share of steps in unknown states",
    "unknown_transitions": "share of steps on unknown transitions",
    "abstraction_bound": "abstraction bound",
    "representation_bound": "representation bound",
}
DEPLOYED = {
    "both": "both the latent policy and the teacher",
    "latent": "the latent policy",
    "teacher": "the teacher",
}


def verdict(certificate: dict[str, Any]) -> tuple[str, str]:
    """The worst verdict, or "" where no threshold was asked, and a sentence that states it."""
    found, sentence = _on_thresholds(certificate)
    if SHIELD not in certificate["terms"]["hashes"]:
        return found, sentence
    sentence = f"With the shield: {sentence}"
    if (shield := certificate.get("shield")) and shield["verdict"] != "safer":
        sentence = f"{sentence[:-1]}, and the shielded teacher is {shield['verdict']}."
        found = "violated" if found == "violated" else "undecided"
    return found, sentence


def _on_thresholds(certificate: dict[str, Any]) -> tuple[str, str]:
    entries = certificate["claims"]
    gates = [entry for entry in entries if "verdict" in entry]
    if not gates:
        whose, value = _deciding(entries[0], certificate["terms"]["deployed"])
        return "", f"No threshold was asked; for {whose}, {entries[0]['property']} is in {value}."
    worst = min(gates, key=lambda e: ("violated", "undecided", "holds").index(e["verdict"]))
    found, deployed = worst["verdict"], worst["deployed"]
    if found == "holds":
        confidence = certificate["terms"]["confidence"]
        return found, f"Every threshold holds for {DEPLOYED[deployed]}, at confidence {confidence}."
    whose, value = _deciding(worst, deployed)
    return found, f"{worst['property']} is {found}: for {whose}, the real value is in {value}."


def _deciding(entry: claims.Entry, deployed: str) -> tuple[str, str]:
    """A deployed policy that has the entry's verdict, and its real interval."""
    parts = [(p, entry[claims.KEYS[p]]) for p in [*reversed(claims.deciding(deployed)), "latent"]]
    for policy, part in parts:
        if part and part.get("verdict") == entry.get("verdict"):
            whose = "the best policy" if "attained_by" in part else f"the {title(policy, part)}"
            return whose, format_interval(part)
    return DEPLOYED[deployed], "no known interval"


def quantity_rows(certificate: dict[str, Any], titles: dict[str, str]) -> list[Row]:
    """The title, estimate, interval and caveats of those quantities that the run has."""
    rows = []
    for name, text in titles.items():
        if not (entry := certificate["quantities"].get(name)):
            continue
        caveats = ", ".join(word for word in ("vacuous", "asymptotic") if entry.get(word))
        rows.append((text, f"{float(entry['estimate']):.4g}", format_interval(entry), caveats))
    return rows


def summarise(run: Path, certificate: dict[str, Any]) -> str:
    """The verdict comes first. The paper's losses and bounds, which decide nothing, come last."""
    table, (_, sentence) = format_table(certificate["claims"]), verdict(certificate)
    rows = quantity_rows(certificate, RETURNS)
    if model := certificate.get("model"):
        kind = f"{model['bits']} bits, {model['transitions']} P̄"
        rows.append(("latent states", str(model["states"]), kind, ""))
    appendix = _lines(
        [(f"  {name}", *rest) for name, *rest in quantity_rows(certificate, APPENDIX)]
    )
    blocks = [
        [] if table.startswith(claims.FELL_SHORT) else [sentence],
        [table],
        _shield(certificate),
        _rules(certificate),
        _monitor(run, certificate),
        _lines(rows),
        ["Appendix: the paper's losses and bounds, which decide no verdict", *appendix]
        * bool(model),
        [f"The report is {run / 'report.html'}"],
    ]
    return "\n" + "\n\n".join("\n".join(block) for block in blocks if block)


def _shield(certificate: dict[str, Any]) -> list[str]:
    if not (shield := certificate.get("shield")):
        return []
    rows = [(f"  {name}", *cells) for name, *cells in safety.shield_rows(shield)]
    return [safety.shield_verdict(shield), *_lines(rows)]


def _rules(certificate: dict[str, Any]) -> list[str]:
    if not (rules := certificate.get("rules")):
        return []
    lines = ["What leads the teacher to fail, on held-out episodes:"]
    for rule in rules:
        risk, share = (safety.share_cells(rule[key]) for key in ("risk", "share_of_failures"))
        lines.append(f"  {rule['rule']}")
        lines.append(f"    risk {risk[0]} {risk[1]}, share of the failures {share[0]} {share[1]}")
    return lines


def _monitor(run: Path, certificate: dict[str, Any]) -> list[str]:
    if not (monitor := certificate.get("monitor")):
        return []
    rows = [(f"  {name}", *cells) for name, *cells in safety.monitor_rows(monitor)]
    notes = [f"  ! {note}" for note in safety.monitor_notes(monitor)]
    return [f"The teacher's monitor, {run / 'monitor'}:", *_lines(rows), *notes]


def _lines(rows: list) -> list[str]:
    return [
        f"{name:<42}{value:>10}  {interval:<23} {remark}".rstrip()
        for name, value, interval, remark in rows
    ]

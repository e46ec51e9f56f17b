"""The run's `report.html`: one file with no script, which works offline."""

from typing import Any

import jinja2

from verification.io import tables
from verification.io.descriptions import Descriptions
from verification.statistical import claims
from verification.statistical.evidence import Evidence
from wae_mdp.report import figures, plots, safety, summary
from wae_mdp.report.graph import latent_graph
from wae_mdp.report.sample import Sample
from wae_mdp.storage import run_folder
from wae_support.files import read_arrays, read_json


def render(evidence: Evidence, certificate: dict[str, Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"interval": tables.format_interval, "remarks": tables.remarks}
    templates.globals |= {"safety": safety, "summary": summary, "heat": plots.heat}
    entries, found = certificate["claims"], certificate["quantities"]
    returns = {"teacher": found["teacher_return"], "latent policy": found.get("return")}
    example = _example(evidence, certificate)

    def path(policy: str, steps: list[dict]) -> list[tuple[str, str]]:
        return list(Descriptions(evidence, policy).path([(s["state"], s["labels"]) for s in steps]))

    return templates.get_template("report.html").render(
        c=certificate,
        parts=[(policy, claims.KEYS[policy]) for policy in reversed(claims.KEYS)],
        title=tables.title,
        path=path,
        fell_short=claims.FELL_SHORT if claims.fell_short(entries) else None,
        rulers=[figures.claim_ruler(entry, evidence.label_names) for entry in entries],
        returns=figures.ruler({name: entry for name, entry in returns.items() if entry}),
        notices=evidence.notes(),
        example=example,
        model=_model_figures(evidence, certificate, example.get("names", ())),
    )


def _example(evidence: Evidence, certificate: dict[str, Any]) -> dict[str, Any]:
    """A failing episode, if the monitor was measured on one."""
    if "monitor" not in certificate or not certificate["monitor"]["caught"]["episodes"]:
        return {}
    examples = read_arrays(evidence.run / run_folder.EXAMPLES)
    return {
        "seed": examples["seeds"][0],
        "typical": len(examples["seeds"]) - 1,
        "names": examples["names"].tolist(),
        "plots": figures.episodes(examples, certificate["monitor"]["threshold"]),
    }


def _model_figures(
    evidence: Evidence, certificate: dict[str, Any], telling: list[str]
) -> dict[str, Any]:
    if not evidence.models:
        return {}
    sample = Sample(evidence, certificate)
    training = read_json(evidence.run / run_folder.TRAINING)["training"]
    return {
        "sample": sample,
        "curves": figures.learning_curves(training),
        "graph": latent_graph(sample),
        "partition": figures.partition(sample, telling),
        "calibration": figures.calibration(sample),
    }

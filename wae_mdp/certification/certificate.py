"""The certificate: its terms, what the episodes were played on, and every claim."""

import dataclasses
import importlib.metadata
import platform
from collections.abc import Sequence
from typing import Any

from verification.logic.formulas import Property
from verification.logic.parser import parse
from verification.statistical import claims, quantities
from verification.statistical.evidence import Evidence
from verification.statistical.terms import FORMAT_VERSION, OPTIMUM, Terms
from wae_mdp import __version__
from wae_mdp.certification import environment
from wae_mdp.certification.settings import CertificateSettings
from wae_mdp.inputs.columns import Columns
from wae_mdp.inputs.task import Task
from wae_mdp.storage import run_folder
from wae_support.files import digest

LIBRARIES = ("tensorflow", "tensorflow-probability", "tf-agents", "gym", "numpy", "scipy")
LABELS_VERSION = 2


def declare(settings: CertificateSettings, task: Task, episodes: int, named: str | None) -> Terms:
    """The thresholds of the deployed policies share the risk. `named` is --policy_path."""
    gates = {(p.path, p.optimum): p for p in task.properties if p.threshold}.values()
    signed = {
        policy: [prop.text for prop in gates if bool(prop.optimum) == (policy == OPTIMUM)]
        for policy in [*claims.deciding(settings.deployed), OPTIMUM]
    }
    return Terms(
        confidence=settings.confidence,
        declared=[prop.text for prop in task.properties],
        signed=signed,
        intervals=sum(map(len, signed.values())),
        planned_episodes=episodes,
        horizon=task.pool.horizon,
        reward_range=list(settings.reward_range) if settings.reward_range else None,
        return_range=list(settings.return_range) if settings.return_range else None,
        deployed=settings.deployed,
        hashes={"teacher": task.teacher_hash}
        | ({run_folder.SHIELD: digest(task.shield)} if task.shield else {}),
        replay=environment.replay_command(task.pool.settings, named, task.teacher_file),
    )


def describe(task: Task, seed: int, named: str | None) -> dict[str, Any]:
    """What the episodes are played on."""
    return {
        "environment": environment.describe(task.pool),
        "labels": task.labels.texts,
        "labels_version": LABELS_VERSION,
        "observation_names": Columns(task.pool.observations, task.observation_names).named,
        "unset_at_start": sorted(task.labels.unset_at_start),
        "teacher": task.teacher_file.name if task.teacher_file else named or "a Python function",
        "seed": seed,
        "versions": {"wae-mdp": __version__, "python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in LIBRARIES}
        | environment.library_version(task.pool),
        "schedulers": {},
        "independence": independence([]),
        "notes": [],
    }


def independence(overridden: Sequence[str]) -> dict[str, Any]:
    return {"passed": not overridden, "overridden": list(dict.fromkeys(overridden))}


def compile_certificate(
    evidence: Evidence, asked: Sequence[Property], deployed: str | None = None
) -> dict[str, Any]:
    texts = dict.fromkeys([*(prop.text for prop in asked), quantities.RETURN])
    properties = [parse(text, evidence.label_names) for text in texts]
    entries = claims.answer(evidence, properties, deployed=deployed)
    discounted = next(entry for entry in entries if entry["property"] == quantities.RETURN)
    played = [*evidence.policies, *evidence.facts["schedulers"]]
    fresh = {
        "format_version": FORMAT_VERSION,
        "claims": entries,
        "quantities": quantities.quantities(evidence, discounted),
        "episodes": {policy: len(evidence.seeds(policy)) for policy in played},
        "first_episode_seeds": evidence.seeds("teacher")[:5].tolist(),
        "terms": dataclasses.asdict(evidence.terms),
    }
    return fresh | {key: value for key, value in evidence.facts.items() if key not in fresh}

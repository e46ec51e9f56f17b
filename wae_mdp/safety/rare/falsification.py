"""From a finished run to what a search for its teacher's failures shows."""

import contextlib
from collections.abc import Sequence

import tensorflow as tf

from policies.networks.devices import CPU
from verification.logic.parser import parse
from verification.statistical import claims
from verification.statistical.claims import Entry
from verification.statistical.evidence import Evidence
from wae_mdp.certification.finished_run import FinishedRun
from wae_mdp.safety.failure import Failure
from wae_mdp.safety.rare.conclusion import conclude
from wae_mdp.safety.rare.search import search
from wae_mdp.safety.rare.simulation import Budget, Simulation
from wae_support.errors import InputError
from wae_support.progress import Reporter


def falsify(
    source: FinishedRun,
    claim: str | None,
    max_env_steps: int,
    seed: int | None,
    replay: Sequence[str],
    reporter: Reporter,
) -> Entry:
    """`replay` begins the command that shows a witness."""
    evidence = Evidence.of(source.run)
    failure = _failure(evidence, claim)
    (held_out,) = claims.observe(evidence, [failure.prop], deployed="teacher")
    player, seed = (
        source.player(with_teacher=True),
        evidence.facts["seed"] if seed is None else seed,
    )
    is_distilled = "latent" in evidence.policies
    with (
        contextlib.closing(player.pool),
        tf.device(CPU),
        reporter.bar("falsifying", max_env_steps, "step") as bar,
    ):
        encode = player.model(evidence.followed("teacher")).encode if is_distilled else None
        budget = Budget(max_env_steps, bar.update)
        teacher = player.policy("teacher")
        findings = search(Simulation(player.pool, teacher, failure, budget, seed, encode))
    findings.notes[:0] = evidence.notes()
    replay = [*replay, f"--property={failure.prop.text}"]
    return conclude(findings, failure, held_out["teacher"], budget.spent, replay)


def _failure(evidence: Evidence, claim: str | None) -> Failure:
    _, traces = next(evidence.shards("teacher"))
    if claim:
        return Failure.of(parse(claim, evidence.label_names), traces)
    declared = [parse(text, evidence.label_names) for text in evidence.terms.declared]
    if failure := Failure.declared(declared, traces):
        return failure
    raise InputError(f"{evidence.run} claims no probability: name one with --property")

"""Chooses a method, looks for failures, estimates their chance, and replays the witnesses."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wae_mdp.safety.rare import fidelity
from wae_mdp.safety.rare.guide import Guide
from wae_mdp.safety.rare.paths import Path
from wae_mdp.safety.rare.population import Particle, Population
from wae_mdp.safety.rare.simulation import Method, Simulation, Unfaithful
from wae_mdp.safety.rare.stages import AHEAD, CONFIRMED, Estimation, Exploration
from wae_support.errors import InputError

REPEATS, WITNESSES, SURVEYED = 40, 5, 8
# In episodes at their longest: what any search needs, and what one needs to try the methods.
MIN_ROOM, MIN_ROOM_TO_SPLIT = 10, 80
ROOM_A_REPEAT = 4
# Shares of the budget: for plain episodes before the first model, at most for the exploration,
# and at most for the particles that wait for a slot.
PILOT, WAITING = 0.005, 0.1
EXPLORATION = {Method.CLONING: 0.35, Method.REPLAY: 0.35, Method.SCREENING: 0.1}
_NEITHER = "so episodes cannot be split, and only their seeds are screened"


class Witness(NamedTuple):
    path: Path
    step: int  # at which its failure is certain


@dataclasses.dataclass
class Findings:
    method: Method = Method.SCREENING
    repeats: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))  # each unbiased
    failures: int = 0  # particles that failed, in the exploration too
    witnesses: list[Witness] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)


def search(simulation: Simulation) -> Findings:
    """A method that proves unfaithful on the way loses its repeats, and the next takes over."""
    _admit(simulation)
    findings, length = Findings(), float(simulation.pool.horizon)
    if simulation.room < MIN_ROOM_TO_SPLIT:
        needed = MIN_ROOM_TO_SPLIT * simulation.longest
        findings.notes.append(f"To test the simulator takes --max_env_steps={needed}, {_NEITHER}.")
    else:
        survey = fidelity.survey(simulation, min(SURVEYED, simulation.room // 20))
        length = survey.length
        for method in _splitting_methods(simulation, survey, findings.notes):
            try:
                return _searched(simulation, method, length, findings)
            except Unfaithful as error:
                findings.notes.append(f"The estimate by {method.value} was dropped: {error}.")
    if simulation.room < MIN_ROOM:
        return findings
    return _searched(simulation, Method.SCREENING, length, findings)


def _admit(simulation: Simulation) -> None:
    if simulation.pool.lockstep:
        raise InputError(
            "a batched simulator allows neither cloning nor replay of one lane, and its seeds "
            "cannot be screened; certify the teacher without --vectorized, and give that run"
        )
    if simulation.room < MIN_ROOM:
        raise InputError(
            f"--max_env_steps must be at least {MIN_ROOM * simulation.longest}, which is "
            f"{MIN_ROOM} episodes at the time limit"
        )


def _splitting_methods(
    simulation: Simulation, survey: fidelity.Survey, notes: list[str]
) -> Iterator[Method]:
    """Those that pass their trial, the cheapest first. `notes` hears why any is passed over."""
    if survey.is_scripted:
        notes.append(f"The steps draw from a generator that not every seed changes, {_NEITHER}.")
        return
    for method in (Method.CLONING, Method.REPLAY):
        if simulation.room < 2 * MIN_ROOM + fidelity.MIN_ROOTS * fidelity.EPISODES_A_ROOT:
            notes.append(f"The budget has no room left to test {method.value}, {_NEITHER}.")
            return
        try:
            families = _tried(simulation, method, survey.length)
        except Unfaithful as error:
            notes.append(f"No {method.value}: {error}.")
            continue
        if reason := _against_splitting(families, survey):
            notes.append(reason)
            return
        yield method
    notes.append(f"The simulator allows neither cloning nor replay, {_NEITHER}.")


def _tried(simulation: Simulation, method: Method, length: float) -> list[list[np.ndarray]]:
    if method is Method.CLONING and getattr(simulation.teacher, "has_memory", False):
        raise Unfaithful("the teacher has memory")
    if method is Method.CLONING and simulation.pool.settings.num_envs == 1:
        raise Unfaithful("the run allows one instance of the environment")
    return fidelity.tried(simulation, method, length)


def _against_splitting(families: list[list[np.ndarray]], survey: fidelity.Survey) -> str | None:
    """Paths that are all alike may still differ seldom, if their steps draw from a generator."""
    if not all(map(fidelity.are_alike, families)):
        slight = "Nearly all chance is in the start, so the seeds are screened."
        return slight if fidelity.start_decides(families) else None
    if survey.draws:
        return None
    if fidelity.are_alike([family[0][0] for family in families]):
        return (
            "Reseeding changes nothing, and the first observations are alike: the simulator allows "
            "neither splitting nor screening, and this is plain sampling."
        )
    return "Reseeding changes nothing: all chance is in the start, so the seeds are screened."


def _searched(
    simulation: Simulation, method: Method, length: float, findings: Findings
) -> Findings:
    budget, start = simulation.budget, simulation.budget.spent
    slots = min(simulation.pool.settings.num_envs, 1 + int(2 * AHEAD * budget.limit / length))
    guide = Guide(simulation, method, slots, length)
    population = Population(simulation, method, may_wait=int(WAITING * budget.limit))
    # The check of a witness takes two episodes, and there is one after each stage.
    checks = min(WITNESSES, simulation.room // MIN_ROOM)
    repeats = min(REPEATS, simulation.room // ROOM_A_REPEAT)
    exploration = Exploration(simulation, guide, kept=repeats + 4 * checks + CONFIRMED)
    for share in (PILOT, EXPLORATION[method]):
        exploration.stop = start + share * (budget.limit - start)
        population.play(exploration, slots)
        guide.fit()
    for particle in exploration.most_split:
        fidelity.confirm(simulation, particle)
    _replayed(simulation, method, exploration.candidates[:checks], findings)
    estimation = Estimation(simulation, guide, repeats, slots, kept=2 * checks)
    population.play(estimation, slots)
    _replayed(simulation, method, estimation.candidates[:checks], findings)
    findings.method, findings.repeats = method, estimation.repeats
    findings.failures = exploration.failures + estimation.failures
    return findings


def _replayed(
    simulation: Simulation, method: Method, candidates: list[Particle], findings: Findings
) -> None:
    """Those that fail again become the first witnesses."""
    failure, witnesses = simulation.failure, []
    for particle in candidates:
        if method is not Method.SCREENING:
            fidelity.confirm(simulation, particle)
        traces = simulation.traces(simulation.play(particle.path))
        if failure.happened(traces)[0]:
            witnesses.append(Witness(particle.path, int(failure.settled_at(traces)[0])))
    findings.witnesses = (witnesses + findings.witnesses)[:WITNESSES]

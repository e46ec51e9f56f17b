"""Results as the check command shows them: JSON entries, paths, and CSV files."""

import csv
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from verification.io.descriptions import Descriptions, held_labels
from verification.logic.formulas import Property
from verification.mdp import Mdp
from verification.models.latent import LatentMdp
from verification.solvers.checking import Result, witnesses
from verification.solvers.watch import Watch
from verification.sources import ModelInput
from verification.statistical.claims import ends
from verification.statistical.evidence import Evidence
from wae_support.errors import InputError
from wae_support.files import atomic

HEADERS = [  # the first lines of the tables that are written here
    f"property,{state},{rest}"
    for state in ("state", "state,code")
    for rest in ("lower,upper", "from_step,choice", "from_step,choice,memory")
]
_LEAST_PROBABILITY = 1e-100  # a width is judged relative to the probability, or to this


def entry(prop: Property, result: Result) -> dict:
    """For a model that has no episodes, so that the model's own value decides the verdict."""
    found = {"property": prop.text, "value": ends(result.lower, result.upper)}
    verdict = prop.threshold and {"verdict": prop.threshold.decide(result.lower, result.upper)}
    return found | {"real": None, "teacher": None} | (verdict or {})


def paths(
    model: LatentMdp | Mdp,
    prop: Property,
    satisfying: int,
    breaking: int,
    evidence: Evidence | None = None,
) -> dict:
    """More keys of an entry. The paths that satisfy a formula count against an upper bound."""
    found, at_most = {}, prop.threshold is not None and "<" in prop.threshold.relation
    for key, count in (("witnesses", satisfying), ("counterexamples", breaking)):
        if count and prop.kind == "P":
            likeliest = witnesses(
                model, prop, count, negate=key == "counterexamples" and not at_most
            )
            found[key] = [
                {"states": list(p.states), "probability": p.probability} for p in likeliest
            ]
            if isinstance(model, LatentMdp):
                _describe(evidence, model, found[key])
    return found


def _describe(evidence: Evidence | None, model: LatentMdp, found: list[dict]) -> None:
    """The states of a latent model have no numbers that its user knows."""
    is_teachers = evidence and evidence.models.get("teacher") is model
    descriptions = Descriptions(evidence, "teacher" if is_teachers else "latent")
    for path in found:
        steps = [(model.states[state], held_labels(model, state)) for state in path["states"]]
        path["steps"] = [f"{when}: {text}" for when, text in descriptions.path(steps)]


def path_lines(entries: Sequence[dict]) -> Iterator[str]:
    """In a model file, a state that repeats n times is written as state*n."""
    for claim, key in itertools.product(entries, ("witnesses", "counterexamples")):
        if key in claim:
            yield f"\n{key.capitalize()} of {claim['property']}:" + ("" if claim[key] else " none")
            for path in claim[key]:
                runs = [(state, len(list(run))) for state, run in itertools.groupby(path["states"])]
                shown = (f"{state}*{times}" if times > 1 else str(state) for state, times in runs)
                lines = path.get("steps") or [" ".join(shown)]
                yield f"  {path['probability']:<12.6g}" + f"\n  {'':12}".join(lines)


def warnings(
    source: ModelInput, entries: Sequence[dict], precision: float, watch: Watch
) -> Iterator[str]:
    """One for each interval that is wider than asked."""
    for prop, claim in zip(source.properties, entries, strict=True):
        if not claim["value"] or (source.evidence and prop.optimum):
            continue
        lower, upper = (float(claim["value"][end]) for end in ("lower", "upper"))
        is_relative = prop.kind == "P" and isinstance(source.alone, Mdp)
        scale = max(_LEAST_PROBABILITY if is_relative else 1, min(abs(lower), abs(upper)))
        width = upper - lower  # NaN for an exact infinity
        if width == math.inf or width > precision * scale:
            cause = "float64 proves no more on this model"
            if watch.stopped:
                cause = f"stopped by {'Ctrl-C' if watch.interrupted else '--max_seconds'}"
            elif not isinstance(source.alone, Mdp):
                cause = "unknown actions, cut-off probability or rounding widen it"
            yield f"{claim['property']}: the interval is wider than {precision:g}: {cause}"


def write_values(path: Path, source: ModelInput, results: Sequence[Result]) -> None:
    rows = (
        (number, *state, lower, upper)
        for number, result in enumerate(results, 1)
        for state, lower, upper in zip(
            _states(source, number),
            result.state_lower.tolist(),
            result.state_upper.tolist(),
            strict=True,
        )
    )
    _write(path, ("property", *_state_columns(source), "lower", "upper"), rows)


def write_schedulers(path: Path, source: ModelInput, results: Sequence[Result]) -> None:
    """A line holds until a later line of the same property and state replaces it."""
    if not any(result.scheduler for result in results):
        raise InputError("--scheduler needs a property with min or max, on a model with choices")

    has_memory = any(result.scheduler and result.memory.size > 1 for result in results)

    def rows(number: int, result: Result, memory: int) -> Iterator[tuple]:
        assert result.scheduler
        states, last = _states(source, number), (memory,) * has_memory
        columns = result.memory.product_states(memory, np.arange(len(states)))
        before = np.full(len(states), -1)
        for step, choices in zip(result.scheduler.steps, result.scheduler.choices, strict=True):
            for index in np.flatnonzero(choices[columns] != before):
                yield number, *states[index], step, choices[columns[index]], *last
            before = choices[columns]

    tables = (
        rows(number, result, memory)
        for number, result in enumerate(results, 1)
        for memory in range(result.memory.size if result.scheduler else 0)
    )
    header = ("property", *_state_columns(source), "from_step", "choice", *["memory"] * has_memory)
    _write(path, header, itertools.chain.from_iterable(tables))


def _state_columns(source: ModelInput) -> tuple[str, ...]:
    return ("state", "code") if not isinstance(source.alone, Mdp) else ("state",)


def _states(source: ModelInput, number: int) -> list[tuple]:
    """Of the model that the property with this number is checked on."""
    if isinstance(model := source.model_of(source.properties[number - 1]), LatentMdp):
        return list(enumerate(model.states.tolist()))
    return [(state,) for state in range(model.size)]


def _write(path: Path, header: Sequence[str], rows: Iterable[tuple]) -> None:
    with atomic(path) as scratch, scratch.open("w", newline="") as file:
        csv.writer(file).writerows(itertools.chain([header], rows))

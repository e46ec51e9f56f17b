"""A sweep's runs, best first, as a table and a plot."""

import csv
import dataclasses
import io
import statistics
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from wae_mdp.sweeping.folder import FINISHED, Sweep, Trial
from wae_support.files import atomic, write_text

FIGURES = ("score", "return", "teacher_return", "recovered", "value_gap", "states", "steps")
SHOWN = 10  # runs of a task, on the terminal


@dataclasses.dataclass(frozen=True)
class Standing:
    trial: Trial
    outcome: dict[str, Any]
    values: dict[str, Any]  # that the search chose

    @property
    def finished(self) -> bool:
        return self.outcome["state"] == FINISHED


def ranked(sweep: Sweep, task: str) -> list[Standing]:
    """Settings by how many of their runs finished, then by their mean score; then runs by score."""
    settings = [
        [Standing(t, outcome, values) for t in sweep.trials(task, n) if (outcome := t.outcome())]
        for n, values in enumerate(sweep.chosen(task))
    ]

    def merit(*runs: Standing) -> tuple[int, float]:
        scores = [run.outcome["score"] for run in runs if run.finished]
        return len(scores), statistics.fmean(scores or [0])

    settings.sort(key=lambda runs: merit(*runs), reverse=True)
    return [run for runs in settings for run in sorted(runs, key=merit, reverse=True)]


def describe(outcome: dict[str, Any]) -> str:
    figures = (f"{key} {outcome[key]:.4g}" for key in FIGURES if key in outcome)
    return f"{outcome['state']}: {outcome.get('error') or ', '.join(figures)}"


def format_table(standings: list[Standing]) -> str:
    rows = [["run", "state", *FIGURES]]
    for standing in standings[:SHOWN]:
        cells = (f"{standing.outcome[k]:.5g}" if k in standing.outcome else "" for k in FIGURES)
        rows.append([standing.trial.run.name, standing.outcome["state"], *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths, strict=True)) for row in rows]
    more = len(standings) - SHOWN
    return "\n".join(lines + [f"and {more} more"] * (more > 0))


def write_table(path: Path, standings: dict[str, list[Standing]]) -> None:
    rows = [
        {"task": task, "run": s.trial.run.name, "seed": s.trial.seed} | s.outcome | s.values
        for task, runs in standings.items()
        for s in runs
    ]
    columns = ["task", "run", "seed", "state", *FIGURES, *(key for row in rows for key in row)]
    writer = csv.DictWriter(
        text := io.StringIO(), list(dict.fromkeys(columns)), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


def draw(path: Path, standings: dict[str, list[Standing]]) -> None:
    """For each task, return against size with the value gap as colour, and the scores in order."""
    figure = Figure((11, 3.8 * len(standings)), layout="constrained")
    rows = figure.subplots(len(standings), 2, squeeze=False)
    for (task, runs), (trade, history) in zip(standings.items(), rows, strict=True):
        trade.set_title(task, parse_math=False)
        trade.set(xlabel="states", ylabel="return")
        history.set(xlabel="setting", ylabel="score", title=f"{len(runs)} runs; ★ is the winner")
        history.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
        if not (done := [run for run in runs if run.finished]):
            continue
        states, returns, gaps, scores = (
            [run.outcome[key] for run in done] for key in ("states", "return", "value_gap", "score")
        )
        trade.set_xscale("log" if max(states) > 10 * min(states) else "linear")
        numbers = [run.trial.number for run in done]
        figure.colorbar(trade.scatter(states, returns, c=gaps), label="value gap")
        history.scatter(numbers, scores)
        for plot, x, y in ((trade, states, returns), (history, numbers, scores)):
            plot.plot(x[0], y[0], "r*", markersize=18, fillstyle="none")
    with atomic(path) as scratch:
        figure.savefig(scratch, format="png", dpi=90)

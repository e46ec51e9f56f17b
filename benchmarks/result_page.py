"""Writes the tables and figures of docs/results.md, between the marks that the page holds."""

from collections.abc import Callable

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.pages import DOCS, fill, table
from benchmarks.result_runs import TASKS, Job

Results = dict[Job, dict]

OBJECTIVES = {"closed_form": "#1765c1", "adversarial": "#b8620a", "variational": "#2e8540"}
CURVES = {"return": "return", "L_R": "L_R", "L_P": "L_P", "value_gap": "value gap"}
# The paper's Table 1: steps, L_R, L_P, value gap, discounted failure value.
PAPER = {
    "CartPole-v0": (120_000, 0.0050, 0.400, 3.71, 0.032),
    "MountainCar-v0": (232_000, 0.0142, 0.382, 2.84, 0),
    "Acrobot-v1": (430_000, 0.0348, 0.649, 2.22, 0.002),
    "Pendulum-v1": (370_000, 0.0267, 0.540, 4.33, 0.035),
    "LunarLanderContinuous-v2": (320_000, 0.0207, 0.131, 0.037, 0.070),
}
MODELS = {"counted": "counted, refined", "unrefined": "counted", "network": "network"}


def quantity(name: str) -> Callable[[dict], float]:
    return lambda result: float(result["certificate"]["quantities"][name]["estimate"])


def failure(result: dict) -> dict:
    return result["certificate"]["claims"][0]


# Each column's figure, and which way is worse.
COLUMNS: dict[str, tuple[Callable[[dict], float], Callable]] = {
    "steps": (lambda r: r["training"]["step"], max),
    "return": (quantity("return"), min),
    "states": (lambda r: r["model"]["states"], max),
    "L_R": (quantity("L_R"), max),
    "L_P": (quantity("L_P"), max),
    "value gap": (quantity("value_gap"), max),
    "failure, discounted": (lambda r: r["discounted_failure"]["value"]["upper"], max),
    "failure": (lambda r: failure(r)["value"]["upper"], max),
    "failure, real": (lambda r: failure(r)["real"]["estimate"], max),
    "CPU s": (lambda r: r["cpu_seconds"], max),
    "GB": (lambda r: r["gigabytes"], max),
}


def select(results: Results, task: str, objective: str, variant: str) -> list[dict]:
    wanted = (task, objective, variant)
    return [r for job, r in results.items() if (job.task, job.objective, job.variant) == wanted]


def number(value: float) -> str:
    return (
        f"{value:.0f}"
        if abs(value) >= 1000
        else f"{round(value, 4) + 0:.{4 if abs(value) > 10 else 2}g}"
    )


def spread(values: list[float], worst: Callable) -> str:
    """The median, and the worst where that differs."""
    median, end = number(float(np.median(values))), number(worst(values))
    return median if median == end else f"{median} ({end})"


def task_tables(results: Results) -> str:
    parts = []
    for task in TASKS:
        rows = [
            [f"`{objective}`", title, len(runs)]
            + [spread([read(r) for r in runs], worst) for read, worst in COLUMNS.values()]
            for objective in OBJECTIVES
            for variant, title in MODELS.items()
            if (runs := select(results, task, objective, variant))
        ]
        steps, *losses = PAPER[task]
        rows.append(["the paper", "network", "best", steps, "", "", *losses, "", "", "", ""])
        teacher = np.mean(
            [quantity("teacher_return")(r) for r in select(results, task, "closed_form", "counted")]
        )
        parts.append(f"### {task}\n\nThe teacher's return is {teacher:.1f}.\n\n")
        parts.append(table(["objective", "P̄", "seeds", *COLUMNS], rows) + "\n")
    return "".join(parts)


def default_table(results: Results) -> str:
    def passes(runs: list[dict]) -> str:
        scores = [r["referee"]["misses"] for r in runs if "referee" in r]
        misses = sorted({miss for score in scores for miss in score})
        return f"{scores.count([])} of {len(scores)}" + (
            f" ({'; '.join(misses)})" if misses else ""
        )

    rows = []
    for task in TASKS:
        refined, plain = (select(results, task, "closed_form", v) for v in ("counted", "unrefined"))
        deadline = [r["referee"]["deadline_error"] for r in refined if "referee" in r] or [np.nan]
        any_deadline = [r["refinement"][-1]["deadline"] for r in refined]
        apart = [abs(quantity("L_P_network")(r) - quantity("L_P")(r)) for r in plain] or [np.nan]
        spreads = (spread(values, max) for values in (deadline, any_deadline, apart))
        rows.append([task, passes(refined), passes(plain), *spreads])
    header = ["task", "seeds that pass", "unrefined", "error on the referee's deadline"]
    return table([*header, "on any deadline", "L_P, network against counted"], rows)


def learning_table(results: Results) -> str:
    def cell(runs: list[dict]) -> str:
        shares, steps = [], []
        for run in runs:
            training = run["training"]
            floor = training["random_return"]
            way = quantity("teacher_return")(run) - floor
            shares.append(100 * (quantity("return")(run) - floor) / way)
            goal = floor + 0.9 * (training["teacher_return"] - floor)
            reached = (p["step"] for p in training["history"] if p.get("return", -np.inf) >= goal)
            steps.append(next(reached, np.inf))
        first = f"{np.median(steps):.0f}" if np.isfinite(np.median(steps)) else "never"
        return f"{np.median(shares):.0f}%, {first}" if runs else ""

    rows = [[task, *(cell(trained(results, task, o)) for o in OBJECTIVES)] for task in TASKS]
    return table(["task", *(f"`{objective}`" for objective in OBJECTIVES)], rows)


def trained(results: Results, task: str, objective: str) -> list[dict]:
    return select(results, task, objective, "counted" if objective == "closed_form" else "network")


def draw_curves(results: Results, along: str) -> None:
    figure, axes = plt.subplots(
        len(CURVES), len(TASKS), figsize=(15, 9), sharex="col", layout="constrained"
    )
    for task, column in zip(TASKS, axes.T, strict=True):
        for (key, title), plot in zip(CURVES.items(), column, strict=True):
            for objective, colour in OBJECTIVES.items():
                for i, run in enumerate(trained(results, task, objective)):
                    points = np.array(
                        [(p[along], p[key]) for p in run["training"]["history"] if key in p]
                    )
                    plot.plot(
                        *points.T, color=colour, lw=1, alpha=0.7, label=None if i else objective
                    )
            plot.set(xscale="log", ylabel=title if task == TASKS[0] else None)
        column[0].set_title(task)
        column[-1].set_xlabel(along)
    axes[0, 0].legend()
    figure.savefig(DOCS / "images" / f"curves-{along}.png", dpi=80)


def draw_histograms(results: Results) -> None:
    figure, axes = plt.subplots(len(OBJECTIVES), len(TASKS), figsize=(15, 7), layout="constrained")
    for task, column in zip(TASKS, axes.T, strict=True):
        for objective, plot in zip(OBJECTIVES, column, strict=True):
            for run in trained(results, task, objective)[:1]:
                points = [p for p in run["training"]["history"] if "histogram" in p]
                shares = np.array([np.divide(p["histogram"], sum(p["histogram"])) for p in points])
                plot.pcolormesh([p["step"] for p in points], np.arange(64) / 64, np.sqrt(shares.T))
            plot.set_ylabel(f"{objective}: code / 2ⁿ" if task == TASKS[0] else None)
        column[0].set_title(task)
        column[-1].set_xlabel("step")
    figure.savefig(DOCS / "images" / "histograms.png", dpi=80)


def write(results: Results) -> None:
    tables = {"defaults": default_table, "learning": learning_table, "tasks": task_tables}
    fill("results.md", {name: make(results) for name, make in tables.items()})
    for along in ("step", "seconds"):
        draw_curves(results, along)
    draw_histograms(results)

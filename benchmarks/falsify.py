"""Compares `wae_mdp.falsify` with exact answers, and fills falsify.md.

    PYTHONPATH=FOLDER python -m benchmarks.falsify [CASE ...]

FOLDER holds known_tasks.py. It registers Queues-v0 and Braking-v0, lists their teachers
in `TASKS`, and gives each environment a method `exact`, which only this script calls. Figures that
are already in runs/falsify are kept.
"""

import contextlib
import io
import json
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import known_tasks
import numpy as np

from benchmarks.pages import ROOT, fill, table
from benchmarks.timing import measure
from wae_mdp import certify, falsify, train


class Case(NamedTuple):
    env_name: str
    kwargs: dict[str, Any]
    steps: int
    seeds: int
    make_run: Callable[[list[str]], int] = train.main
    horizon: int | None = None  # where not the task's own


CASES = {
    "queues-20": Case("Queues-v0", {"buffer": 20}, 2_000_000, 5, certify.main),
    "queues-28": Case("Queues-v0", {"buffer": 28}, 2_000_000, 5),
    "braking": Case("Braking-v0", {}, 3_000_000, 5),
    "repeats": Case("Queues-v0", {"buffer": 8}, 8000, 200, certify.main, horizon=20),
}
WORK = ROOT / "runs/falsify"
HEADER = ["case", "exact", "steps", "method", "estimate / exact, by seed", "lower / exact"]
HEADER += ["seconds"]
REPEATS_HEADER = ["exact", "steps", "mean estimate / exact", "spread", "stated error"]
REPEATS_HEADER += ["lower bound held", "its median / exact"]


def quietly(command: Callable[[list[str]], int], flags: list[str]) -> str:
    with contextlib.redirect_stdout(printed := io.StringIO()):
        if command(flags):
            raise SystemExit(f"failed: {flags}")
    return printed.getvalue()


def make(name: str) -> dict[str, Any]:
    case, run = CASES[name], WORK / name
    task, teacher = known_tasks.TASKS[case.env_name]
    oracle = task(**case.kwargs)
    oracle.horizon = case.horizon or oracle.horizon
    flags = [f"--save_dir={run}", '--property=P=? [F "failed"]', "--import_module=known_tasks"]
    flags += [f"--policy_path=known_tasks:{teacher.__name__}"]
    env = [f"--env_name={case.env_name}", f"--env_kwargs={json.dumps(case.kwargs)}"]
    env += [f"--max_episode_steps={oracle.horizon}", '--label=failed: info["failed"]']
    quietly(case.make_run, [*flags, *env, "--overwrite"])
    flags += [f"--max_env_steps={case.steps}", "--json"]
    found = [search(name, [*flags, f"--seed={seed}"]) for seed in range(1, case.seeds + 1)]
    return {"exact": oracle.exact(teacher)[0], "found": found}


def search(name: str, flags: list[str]) -> dict[str, Any]:
    """The repeats are not timed, and so share a process."""
    if name == "repeats":
        return json.loads(quietly(falsify.main, flags))
    log = WORK / f"{name}.log"
    seconds = measure([sys.executable, "-m", "wae_mdp.falsify", *flags], log)["seconds"]
    printed = log.read_text()
    return json.loads(printed[printed.index("{\n") :]) | {"seconds": seconds}


def read(name: str) -> tuple[float, list[dict[str, Any]], np.ndarray]:
    """With the estimates, their errors and the lower bounds, as shares of the exact answer."""
    kept = json.loads((WORK / f"{name}.json").read_text())
    keys = "estimate", "standard_error", "lower"
    shares = np.array([[found[key] or 0 for found in kept["found"]] for key in keys])
    return kept["exact"], kept["found"], shares / kept["exact"]


def row(name: str) -> list[str]:
    exact, found, (estimates, _, lowers) = read(name)
    seconds = [each["seconds"] for each in found]
    return [
        *(name, f"{exact:.2g}", f"{CASES[name].steps:,}"),
        ", ".join(sorted({each["method"] for each in found})),
        ", ".join(f"{estimate:.2f}" for estimate in estimates),
        f"{lowers.min():.2f} to {lowers.max():.2f}",
        f"{min(seconds):.0f} to {max(seconds):.0f}",
    ]


def repeats_row() -> list[str]:
    exact, found, (estimates, errors, lowers) = read("repeats")
    spread = estimates.std(ddof=1)
    return [
        *(f"{exact:.2g}", f"{CASES['repeats'].steps:,}"),
        f"{estimates.mean():.3f} ± {spread / len(found) ** 0.5:.3f}",
        *(f"{spread:.2f}", f"{np.square(errors).mean() ** 0.5:.2f}"),
        *(f"{np.sum(lowers <= 1)} of {len(found)}", f"{np.median(lowers):.2f}"),
    ]


def main(*names: str) -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    kept = {name: WORK / f"{name}.json" for name in CASES}
    for name in names or CASES:
        if not kept[name].exists():
            kept[name].write_text(json.dumps(make(name)))
    done = [name for name in CASES if kept[name].exists()]
    parts = {
        "cases": table(HEADER, [row(name) for name in done if name != "repeats"]),
        "repeats": table(REPEATS_HEADER, [repeats_row()] if "repeats" in done else []),
    }
    fill(ROOT / "benchmarks/falsify.md", parts)


if __name__ == "__main__":
    main(*sys.argv[1:])

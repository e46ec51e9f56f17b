"""Compares `wae_mdp.falsify` with exact answers.

    python -m benchmarks.falsify --tasks=PATH/known_tasks.py --folder=DIR [--cases=queues-20 …]

The tasks' module registers Queues-v0, Ridge-v0 and Braking-v0, lists their teachers in `TASKS`, and
gives each environment a method `exact`, which only this script calls.
"""

import argparse
import contextlib
import importlib
import io
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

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
    "ridge": Case("Ridge-v0", {"gust": 0.02, "width": 7}, 200_000, 5, certify.main),
    "repeats": Case("Queues-v0", {"buffer": 8}, 8000, 200, certify.main, horizon=20),
}


def quietly(command: Callable[[list[str]], int], flags: list[str]) -> str:
    with contextlib.redirect_stdout(printed := io.StringIO()):
        if command(flags):
            raise SystemExit(f"failed: {flags}")
    return printed.getvalue()


def measure(name: str, tasks: Any, folder: Path, seeds: list[int] | None) -> None:
    case, run = CASES[name], folder / name
    task, teacher = tasks.TASKS[case.env_name]
    oracle = task(**case.kwargs)
    oracle.horizon = case.horizon or oracle.horizon
    exact, _ = oracle.exact(teacher)
    flags = [f"--save_dir={run}", '--property=P=? [F "failed"]']
    flags += [f"--import_module={tasks.__name__}"]
    flags += [f"--policy_path={tasks.__name__}:{teacher.__name__}"]
    if not run.exists():
        env = [f"--env_name={case.env_name}", f"--env_kwargs={json.dumps(case.kwargs)}"]
        env += [f"--max_episode_steps={oracle.horizon}"]
        quietly(case.make_run, [*flags, *env, '--label=failed: info["failed"]'])
    rows = []
    for seed in seeds or range(1, case.seeds + 1):
        began, own = time.process_time(), [f"--seed={seed}", f"--max_env_steps={case.steps}"]
        found = json.loads(quietly(falsify.main, [*flags, *own, "--json"]))
        rows.append([(found[key] or 0) / exact for key in ("estimate", "standard_error", "lower")])
        shares = "{:.2f} ± {:.2f}, at least {:.2f}".format(*rows[-1])
        cost = f"{found['env_steps']} steps, {time.process_time() - began:.0f} CPU seconds"
        print(f"{name}, seed {seed}: {shares} of {exact:.3g}; {cost}", flush=True)
    if len(rows) > 1:
        summarise(name, *np.array(rows).T)


def summarise(name: str, estimates: np.ndarray, errors: np.ndarray, lowers: np.ndarray) -> None:
    count, spread = len(estimates), estimates.std(ddof=1)
    print(
        f"{name}: mean {estimates.mean():.3f} ± {spread / count**0.5:.3f}, "
        f"spread {spread:.2f}, stated error {np.square(errors).mean() ** 0.5:.2f}; "
        f"the lower bound held {np.sum(lowers <= 1)} of {count} times, "
        f"with the median {np.median(lowers):.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=Path, required=True)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument(
        "--seeds", nargs="+", type=int, help="by default 1 to the number of each case"
    )
    given = parser.parse_args()
    sys.path.insert(0, str(given.tasks.parent))
    for name in given.cases:
        measure(name, importlib.import_module(given.tasks.stem), given.folder, given.seeds)


if __name__ == "__main__":
    main()

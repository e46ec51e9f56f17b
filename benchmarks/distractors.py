"""Distils tasks with and without noise in their observations, for distractors.md.

python -m benchmarks.distractors
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.pages import fill, table
from benchmarks.timing import measure
from verification.io.tables import format_interval
from verification.statistical.terms import read_certificate

SEEDS = (1, 2, 3)
SPARSE = "Distracted2/MountainCarContinuous-v0"


def distil(scratch: Path, task: str, *flags: str) -> dict:
    line = [sys.executable, "train.py", f"--env_name={task}", f"--save_dir={scratch}/run", *flags]
    assert measure([*line, "--overwrite"], scratch / "log")["status"] == 0
    return read_certificate(scratch / "run")


def row(scratch: Path, task: str) -> list[str]:
    runs = [distil(scratch, task, f"--seed={seed}") for seed in SEEDS]
    returns = (f"{run['quantities']['return']['estimate']:.1f}" for run in runs)
    return [task, ", ".join(returns), ", ".join(str(run["model"]["states"]) for run in runs)]


def from_dbc(scratch: Path) -> str:
    line = [sys.executable, "-m", "reinforcement_learning.train_teacher", "--algorithm=dbc"]
    line += [f"--env_name={SPARSE}", f"--save_dir={scratch}/teacher"]
    assert measure(line, scratch / "log")["status"] == 0
    run = distil(scratch, SPARSE, f"--policy_path={scratch}/teacher")
    claim, returns = run["claims"][0], run["quantities"]
    rows = [
        [name, f"{returns[key]['estimate']:.1f}", format_interval(claim[part]), states]
        for name, key, part, states in (
            ("the DBC teacher", "teacher_return", "teacher", ""),
            ("its latent policy", "return", "real", run["model"]["states"]),
        )
    ]
    return table(["policy", "return", f"`{claim['property']}`, real", "states"], rows)


def main() -> None:
    tasks = [
        f"{n}{task}" for task in ("CartPole-v0", "MountainCar-v0") for n in ("", "Distracted3/")
    ]
    with tempfile.TemporaryDirectory() as folder:
        rows = [row(Path(folder), task) for task in tasks]
        parts = {"noise": table(["task", "return", "states"], rows), "dbc": from_dbc(Path(folder))}
    print(*parts.values(), sep="\n")
    fill(Path(__file__).with_suffix(".md"), parts)


if __name__ == "__main__":
    main()

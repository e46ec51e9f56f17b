"""Times default runs from start to exit beside another checkout, and fills speed.md.

    git worktree add ../release faa8018  # and install it there, as its README says
    python -m benchmarks.speed ../release [TASK ...]

Run it on a quiet machine. The runs are kept in runs/speed.
"""

import sys
from pathlib import Path

from benchmarks.pages import ROOT, fill, table
from benchmarks.result_runs import TASKS
from benchmarks.timing import measure

HEADER = ["task", "release 0.1.0, s", "now, s", "ratio", "release, GB", "now, GB"]


def row(name: str, release: Path) -> list[str]:
    def run(python: object, checkout: Path, folder: str) -> tuple[float, float]:
        (place := ROOT / "runs/speed" / folder).mkdir(parents=True, exist_ok=True)
        command = [str(python), "train.py", f"--env_name={name}", f"--save_dir={place / name}"]
        measured = measure([*command, "--overwrite"], place / f"{name}.log", checkout)
        assert measured["status"] == 0, f"see {name}.log"
        return measured["seconds"], measured["gigabytes"]

    before, old_memory = run(release / ".venv/bin/python", release, "release")
    after, memory = run(sys.executable, ROOT, "now")
    figures = f"{before:.1f} {after:.1f} {after / before:.2f} {old_memory:.2f} {memory:.2f}"
    print(name, figures, flush=True)
    return [name, *figures.split()]


def main(release: str, *names: str) -> None:
    rows = [row(name, Path(release).resolve()) for name in names or TASKS]
    fill(str(ROOT / "benchmarks/speed.md"), {"runs": table(HEADER, rows)})


if __name__ == "__main__":
    main(*sys.argv[1:])

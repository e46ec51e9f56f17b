"""Gives a verdict on each teacher, shields it, and fills shield.md.

    PYTHONPATH=FOLDER python -m benchmarks.shield [TASK ...]

FOLDER holds known_tasks.py, which has Ridge. The runs are kept in runs/shield, and not repeated.
"""

import json
import sys

from benchmarks.pages import ROOT, fill, table
from benchmarks.timing import measure

# The seeds, the environment, the code that later commands name again, the failure and its limit
TASKS = {
    "Ridge": (
        range(1, 6),
        "Ridge-v0",
        ["--import_module=known_tasks", "--policy_path=known_tasks:hurry"],
        'info["failed"]',
        0.01,
    ),
    "LunarLander": (
        range(1, 6),
        "LunarLander-v2",
        ["--policy_path=examples.controllers:lander"],
        "reward == -100",
        0.015,
    ),
}
HEADER = ["task", "seed", "limit", "failure", "certified", "return", "overridden", "steps"]
HEADER += ["CPU, s", "exit status"]
WORK = ROOT / "runs/shield"


def run(name: str, seed: int) -> None:
    _, env, code, failure, limit = TASKS[name]
    old, claim = WORK / f"{name}-{seed}", f'--property=P<={limit} [F "failed"]'
    common = [f"--save_dir={old}", *code, claim]
    if not (old / "certificate.json").exists():
        task = [f"--env_name={env}", f"--label=failed: {failure}", f"--seed={seed}"]
        measure([sys.executable, "-m", "wae_mdp.certify", *task, *common], old.with_suffix(".log"))
    command = [sys.executable, "-m", "wae_mdp.shield", *common, f"--output={old}-shielded"]
    cost = measure([*command, "--overwrite"], old.with_suffix(".shield.log"))
    old.with_suffix(".json").write_text(json.dumps(cost))


def row(name: str, seed: int) -> list[object]:
    cost = json.loads((WORK / f"{name}-{seed}.json").read_text())
    found = json.loads((WORK / f"{name}-{seed}-shielded/certificate.json").read_text())
    claim, shield = found["claims"][0]["teacher"], found["shield"]
    return [
        *(name, seed, TASKS[name][-1]),
        "{before:.4f} → {after:.4f}".format(**shield["failure"]),
        "[{lower:.4f}, {upper:.4f}]".format(**claim),
        "{before:.1f} → {after:.1f}".format(**shield["return"]),
        f"{shield['overridden']:.1%}",
        f"{shield['environment_steps'] / 1e6:.1f} M",
        *(f"{cost['cpu_seconds']:.0f}", cost["status"]),
    ]


def main(*names: str) -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    jobs = [(name, seed) for name, (seeds, *_) in TASKS.items() for seed in seeds]
    for name, seed in jobs:
        if name in (names or TASKS) and not (WORK / f"{name}-{seed}.json").exists():
            run(name, seed)
            print(*row(name, seed), flush=True)
    rows = [row(name, seed) for name, seed in jobs if (WORK / f"{name}-{seed}.json").exists()]
    fill(ROOT / "benchmarks/shield.md", {"runs": table(HEADER, rows)})


if __name__ == "__main__":
    main(*sys.argv[1:])

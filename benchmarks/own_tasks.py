"""Distils tasks that have no preset, with the general defaults, and prints a table.

    python -m benchmarks.own_tasks [NAME ...]

A task whose figures are already in runs/own_tasks is not run again.
"""

import json
import subprocess
import sys
from pathlib import Path

import gym
import numpy as np

from benchmarks.pages import ROOT, table
from benchmarks.timing import measure
from examples import controllers
from wae_support.quiet import import_quietly

WORK = ROOT / "runs/own_tasks"
DOCKING = ["--import_module=examples.docking", "--policy_path=examples.docking:pilot"]
DOCKING.append('--label=crash: info["crash"]')
TASKS = {
    "FrozenLake-v1": [
        "--policy_path=examples.controllers:frozen_lake",
        "--label=hole: obs in (5, 7, 11, 12)",
        '--property=P=? [F "hole"]',
    ],
    "CartPole-v1": [
        "--env_suite=gymnasium",
        f"--policy_path={WORK / 'cartpole.onnx'}",
        '--property=P=? [F "terminated"]',
    ],
    "LunarLander-v2": [
        "--policy_path=examples.controllers:lander",
        "--label=crash: reward <= -100",
        '--property=P=? [F "crash"]',
    ],
    "MountainCarContinuous-v0": [
        "--policy_path=examples.controllers:mountain_car",
        "--label=goal: obs[0] >= 0.45",
        '--property=P=? [!"goal" U "reset"]',
    ],
    "Docking-v0": [*DOCKING, '--property=P=? [F "crash"]', "--num_envs=1"],
    "FastDocking-v0": [*DOCKING, '--property=P<=0.002 [F "crash"]'],
}


def exact_frozen_lake(holes: tuple[int, ...] = (5, 7, 11, 12), horizon: int = 100) -> float:
    """The teacher's chance of a hole, from the environment's own table."""
    moves, chain = gym.make("FrozenLake-v1").unwrapped.P, np.zeros((16, 16))
    for state in range(16):
        for chance, to, *_ in moves[state][controllers.frozen_lake(state)]:
            chain[state, to] += chance
    return float(np.linalg.matrix_power(chain, horizon)[0, list(holes)].sum())


def many_dockings(run: Path, count: int = 30_000) -> float:
    """The latent policy's chance of a crash, from far more episodes than the run can afford."""
    import_quietly("tensorflow", "tf_agents")
    from reinforcement_learning.labelling.labels import Labels
    from reinforcement_learning.pool import EnvPool
    from reinforcement_learning.settings import EnvSettings
    from wae_mdp.certification.held_out import Player

    pool = EnvPool(EnvSettings("FastDocking-v0", import_modules=("examples.docking",)))
    pool.labels = Labels({"crash": 'info["crash"]'}, pool.observations)
    played = Player(run, pool, None, 0).episodes("latent", np.arange(count))
    return played.steps.next_labels.sum() / count


def row(name: str) -> list[str]:
    run, kept = WORK / name, WORK / f"{name}.json"
    if not kept.exists():
        command = [sys.executable, "train.py", f"--env_name={name}", *TASKS[name]]
        measured = measure([*command, f"--save_dir={run}", "--overwrite"], WORK / f"{name}.log")
        assert measured["status"] in (0, 1), f"see {name}.log"
        kept.write_text(json.dumps(measured))
    measured, certificate = (json.loads(p.read_text()) for p in (kept, run / "certificate.json"))
    floor = json.loads((run / "training.json").read_text())["training"]["random_return"]
    latent, teacher = (
        certificate["quantities"][k]["estimate"] for k in ("return", "teacher_return")
    )
    claim = certificate["claims"][0]
    exact = (
        f", exactly {exact_frozen_lake():.4f} for the teacher" if name == "FrozenLake-v1" else ""
    )
    if "Docking" in name:
        exact = f", and {many_dockings(run):.4f} in 30,000 episodes"
    return [
        name + (f": `{claim['property']}` is {claim['verdict']}" if "verdict" in claim else ""),
        f"{floor:.4g}, {latent:.4g}, {teacher:.4g}",
        f"{100 * (latent - floor) / (teacher - floor):.1f}%",
        f"{claim['value']['upper']:.4f}",
        f"{claim['real']['estimate']:.4f}{exact}",
        f"{measured['seconds']:.0f}",
    ]


def main() -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    writer = [sys.executable, "examples/cartpole_onnx.py", str(WORK / "cartpole.onnx")]
    subprocess.run(writer, cwd=ROOT, check=True)
    header = ["task", "return: random, latent, teacher", "recovered", "failure, model"]
    text = table([*header, "failure, real", "seconds"], map(row, sys.argv[1:] or TASKS))
    print(text)


if __name__ == "__main__":
    main()

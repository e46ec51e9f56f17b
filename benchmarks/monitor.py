"""Measures the monitor and the rules of default runs on fresh episodes, and fills monitor.md.

    python -m benchmarks.monitor KNOWN_TASKS.py FOLDER

KNOWN_TASKS.py registers `Ridge-v0`, whose `outcomes` give the exact risk. A run that FOLDER holds
already is kept. Episodes are played by a plain loop, and judged by the SavedModel alone.
"""

import functools
import json
import os
import runpy
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gym
import gymnasium
import numpy as np
import tensorflow as tf

from benchmarks.pages import fill, table
from examples.controllers import lander

SEEDS, FIRST_SEED, RECALL = range(1, 6), 10**6, 0.9
RIDGE_EPISODES, LANDER_EPISODES = 20_000, 500
CLAIM = '--property=P<=0.01 [F "failed"]'


class Played(NamedTuple):
    """The observations that the teacher acted on."""

    observations: np.ndarray
    steps: np.ndarray
    failed: np.ndarray  # of each episode

    def peaks(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, np.flatnonzero(self.steps == 0))


def play(env: Any, teacher: Callable, count: int) -> Played:
    observations, steps, failed = [], [], []
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        observation, done, step = env.reset(seed=seed), [False], 0
        observation = observation[0] if isinstance(observation, tuple) else observation
        while not any(done):
            observations.append(observation)
            steps.append(step)
            observation, reward, *done, info = env.step(teacher(observation))
            step += 1
        failed.append(info.get("failed", reward <= -100))
    return Played(np.array(observations, np.float32), np.array(steps), np.array(failed))


def trained(run: Path, flags: list[str], path: Path) -> dict[str, Any]:
    if not (run / "certificate.json").exists():
        command = [sys.executable, "train.py", *flags, CLAIM, f"--save_dir={run}"]
        paths = os.pathsep.join([str(path), *sys.path])
        subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, check=False)
    return json.loads((run / "certificate.json").read_text())


def watched(run: Path, played: Played) -> dict[str, np.ndarray]:
    saved = tf.saved_model.load(str(run / "monitor"))
    cuts = len(played.steps) // 10_000 + 1
    chunks = zip(*(np.array_split(x, cuts) for x in played[:2]), strict=True)
    parts = [
        saved.signatures["watch"](observation=tf.constant(rows), step=tf.constant(steps))
        for rows, steps in chunks
    ]
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def exact_risks(task: Any, teacher: Callable, played: Played) -> np.ndarray:
    @functools.cache
    def risk(state: tuple[int, ...], step: int) -> float:
        if task.failed(state) or task.finished(state) or step == task.horizon:
            return float(task.failed(state))
        return sum(p * risk(after, step + 1) for p, after in task.outcomes(state, teacher(state)))

    states = map(tuple, played.observations[:, :3].astype(int).tolist())
    return np.array(list(map(risk, states, played.steps.tolist(), strict=True)))


def alarm_cells(played: Played, alarms: np.ndarray) -> list[str]:
    sounded = played.peaks(alarms)
    return [f"{sounded[played.failed].mean():.3f}", f"{sounded[~played.failed].mean():.3f}"]


def ridge(source: Path, folder: Path) -> str:
    known = runpy.run_path(str(source))
    played = play(gym.make("Ridge-v0"), known["hurry"], RIDGE_EPISODES)
    exact = exact_risks(known["Ridge"](), known["hurry"], played)
    threshold = np.quantile(played.peaks(exact)[played.failed], 1 - RECALL, method="lower")
    rows = [["exact risk", *alarm_cells(played, exact >= threshold), "0", ""]]
    flags = ["--env_name=Ridge-v0", f"--import_module={source.stem}"]
    flags += [f"--policy_path={source.stem}:hurry", '--label=failed: info["failed"]']
    flags += ["--observation_names=along,across,wind,noise1,noise2"]
    for seed in SEEDS:
        found = trained(run := folder / f"ridge-{seed}", [*flags, f"--seed={seed}"], source.parent)
        told, rules = watched(run, played), (f"`{rule['rule']}`" for rule in found["rules"])
        error = f"{np.sqrt(np.mean((told['risk'] - exact) ** 2)):.3f}"
        rows.append([f"seed {seed}", *alarm_cells(played, told["alarm"]), error, "; ".join(rules)])
    return table(["monitor", "caught", "false alarms", "RMS error of the risk", "rules"], rows)


def lunar_lander(folder: Path) -> str:
    calm, windy = (
        play(gymnasium.make("LunarLander-v3", enable_wind=wind), lander, LANDER_EPISODES)
        for wind in (False, True)
    )
    flags = ["--env_name=LunarLander-v3", "--policy_path=examples.controllers:lander"]
    flags += ["--label=failed: reward <= -100", "--observation_names=x,y,vx,vy,angle,spin"]
    rows = []
    for seed in SEEDS:
        found = trained(run := folder / f"lander-{seed}", [*flags, f"--seed={seed}"], Path())
        shares = [each.peaks(watched(run, each)["unfamiliar"]).mean() for each in (calm, windy)]
        shares += [found["monitor"][key]["estimate"] for key in ("caught", "false_alarms")]
        lead = found["monitor"]["lead_time"]["estimate"]
        rows.append([seed, *(f"{share:.3f}" for share in shares), f"{lead:g}"])
    header = ["seed", "unfamiliar, no wind", "unfamiliar, wind", "caught", "false alarms", "lead"]
    return table(header, rows)


def main(source: Path, folder: Path) -> None:
    page = Path(__file__).resolve().with_suffix(".md")
    fill(page, {"ridge": ridge(source, folder)})
    fill(page, {"lander": lunar_lander(folder)})


if __name__ == "__main__":
    main(*(Path(name).resolve() for name in sys.argv[1:]))

"""The runs behind the results page. Each is a real command, measured from start to exit."""

import dataclasses
import json
import sys
from pathlib import Path

from benchmarks.timing import measure

TASKS = ("CartPole-v0", "MountainCar-v0", "Acrobot-v1", "Pendulum-v1", "LunarLanderContinuous-v2")
FIGURE_4_STEP = 120_000
# What each kind of run adds to flags/paper/TASK.flags. The VAE-MDP has flags/variational.flags.
KINDS = {
    "WAE-MDP": [],
    "WAE-MDP, standardised": ["--standardise=true"],
    "VAE-MDP": [
        *("--objective=variational", "--standardise=false", "--early_stop=false"),
        *("--cycle_steps=12000", "--max_env_steps=50000000"),
    ],
}


@dataclasses.dataclass(frozen=True)
class Job:
    kind: str
    task: str
    seed: int = 1

    @property
    def name(self) -> str:
        return f"{self.task}-{self.kind.replace(', ', '-')}-{self.seed}"

    def command(self, folder: Path) -> list[str]:
        flags = [f"--env_name={self.task}", f"--seed={self.seed}"]
        if self.kind != "VAE-MDP":
            flags.append(f"--flagfile=flags/paper/{self.task}.flags")
        flags += [*KINDS[self.kind], f"--max_steps={FIGURE_4_STEP}", "--eval_episodes=30"]
        return [sys.executable, "-m", "benchmarks.result_training", str(folder), *flags]

    def result(self, work: Path) -> dict:
        """As far as the run got."""
        path = work / self.name / "curve.json"
        return json.loads(path.read_text()) if path.exists() else {}


JOBS = (
    *(Job("WAE-MDP", "CartPole-v0", seed) for seed in (1, 2, 3)),
    *(Job("WAE-MDP, standardised", "CartPole-v0", seed) for seed in (1, 2, 3)),
    Job("VAE-MDP", "CartPole-v0"),
    *(Job("WAE-MDP", task) for task in ("MountainCar-v0", "LunarLanderContinuous-v2")),
    Job("WAE-MDP", "Pendulum-v1"),
)


def megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*")) / 1e6


def run(job: Job, work: Path) -> None:
    log = work / f"{job.name}.log"
    if measure(job.command(work / job.name), log)["status"]:
        raise RuntimeError(f"{job.name} failed: see {log}")

"""Takes agents and a rule to a report with one command each, and fills agents.md.

    python -m benchmarks.agents PYTHON [NAME ...]

PYTHON has stable-baselines3, sb3-contrib, mujoco, highway-env and minigrid. Agents and figures
that are already in runs/agents are kept.
"""

import json
import shlex
import subprocess
import sys

from benchmarks.pages import ROOT, fill, table
from benchmarks.timing import measure

WORK = "runs/agents"
FALLS = '--property=P<=0.05 [F "terminated"]'
TASKS = {
    "mujoco": ["--env_name=InvertedDoublePendulum-v5", FALLS],
    "recurrent": ["--env_name=CartPole-v1", FALLS],
    "taxi": ["--env_name=Taxi-v4", '--property=P>=0.95 [F "terminated"]'],
    "highway": [
        "--env_name=highway_env:highway-fast-v0",
        '--label=crash: info["crashed"]',
        '--property=P<=0.05 [F "crash"]',
    ],
    "minigrid": [
        "--env_name=minigrid:MiniGrid-Fetch-5x5-N2-v0",
        "--policy_path=examples.minigrid_fetch:fetch",
        "--label=fetched: reward > 0",
        '--property=P>=0.95 [F "fetched"]',
    ],
}
HEADER = [
    *("run", "teacher, in SB3", "teacher, here", "latent policy"),
    *("verdict on the teacher", "on the latent policy", "seconds", "GB"),
]


def is_rule(name: str) -> bool:
    return any(flag.startswith("--policy_path") for flag in TASKS[name])


def command(name: str, python: str) -> list[str]:
    agent = [] if is_rule(name) else [f"--policy_path={WORK}/{name}/agent.zip"]
    return ["train.py", f"--python={python}", *agent, *TASKS[name], f"--save_dir={WORK}/{name}/run"]


def make(name: str, python: str) -> dict[str, float]:
    if not (is_rule(name) or (ROOT / WORK / name / "agent.zip").exists()):
        subprocess.run([python, "benchmarks/agents_training.py", name, WORK], cwd=ROOT, check=True)
    (folder := ROOT / WORK / name).mkdir(parents=True, exist_ok=True)
    measured = measure([sys.executable, *command(name, python), "--overwrite"], folder / "log")
    assert measured["status"] in (0, 1, 3), f"see {folder}/log"
    return measured


def row(name: str) -> list[str]:
    def read(file: str) -> dict:
        return json.loads((ROOT / WORK / name / file).read_text())

    def mean(entry: dict) -> str:
        return "{estimate:.4g} [{lower:.4g}, {upper:.4g}]".format(**entry)

    def verdict(entry: dict) -> str:
        return "{verdict}, [{lower:.3g}, {upper:.3g}]".format(**entry)

    certificate, cost = read("run/certificate.json"), read("cost.json")
    returns, claim = certificate["quantities"], certificate["claims"][0]
    own = "–" if is_rule(name) else "{return:.4g} ± {error:.3g}".format(**read("evaluation.json"))
    return [
        *(name, own, mean(returns["teacher_return"]), mean(returns["return"])),
        *(verdict(claim["teacher"]), verdict(claim["real"])),
        *(f"{cost['seconds']:.0f}", f"{cost['gigabytes']:.1f}"),
    ]


def shown(name: str) -> str:
    script, _, *flags = command(name, "")
    quoted = ("=".join(map(shlex.quote, flag.split("=", 1))) for flag in flags)
    return f"python {script} --python=$PYTHON {' '.join(quoted)}\n"


def main(python: str, *names: str) -> None:
    costs = {name: ROOT / WORK / name / "cost.json" for name in TASKS}
    for name in names or TASKS:
        if not costs[name].exists():
            costs[name].write_text(json.dumps(make(name, python)))
    done = [name for name in TASKS if costs[name].exists()]
    commands = f"```sh\n{''.join(map(shown, done))}```\n"
    parts = {"commands": commands, "runs": table(HEADER, map(row, done))}
    fill(ROOT / "benchmarks/agents.md", parts)


if __name__ == "__main__":
    main(*sys.argv[1:])

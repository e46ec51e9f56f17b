"""Times every command and API call on a small and a ten times larger input, for scaling.md.

    python -m benchmarks.scaling

Run it on a quiet machine. What is already measured in --work is not run again.
"""

import dataclasses
import json
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.checker_models import random_sparse
from benchmarks.pages import ROOT, fill, table
from benchmarks.result_runs import megabytes
from benchmarks.timing import measure
from verification.io.writers import drn_lines
from wae_support import command
from wae_support.settings import setting

MODULE, TEACHER = "benchmarks.scaling_tasks", "benchmarks.scaling_tasks:pump"
AGAIN = [f"--import_module={MODULE}", f"--policy_path={TEACHER}"]
TANK = ["--env_name=Tank-v0", *AGAIN, "--label=low: obs[0] < 0.38", "--reward_range=-1,0"]
TANK += ['--property=P=? [F "low"]']
ASKED = 'P=? [F<=20 "low"]'
EPISODES = (100_000, 1_000_000)
API = "from wae_mdp import api; run = api.load({!r}); "

Row = tuple[str, str, tuple[int, int], Callable[[int], list[str]]]  # the last gives the arguments


@dataclasses.dataclass(frozen=True)
class Settings:
    work: str = setting("runs/scaling", "Where the runs and their figures are kept.")


def sensors(count: int) -> str:
    return f'--env_kwargs={{"sensors": {count}}}'


def making(work: Path) -> Iterator[Row]:
    """The first row's small run is the one that later rows ask about."""
    for grows, sizes, flag in (
        ("episodes", (1000, 10_000), "--episodes={}".format),
        ("observation size", (80, 800), sensors),
        ("episode length", (50, 500), "--max_episode_steps={}".format),
        ("latent bits", (3, 30), "--latent_size={}".format),
    ):

        def train(n: int, grows: str = grows, flag: Callable[[int], str] = flag) -> list[str]:
            return ["train.py", *TANK, flag(n), f"--save_dir={work}/{grows} {n}", "--overwrite"]

        yield "train.py", grows, sizes, train

    def distil(n: int) -> list[str]:
        given = {"teacher": TEACHER, "import_module": MODULE, "episodes": n, "overwrite": True}
        return ["-c", f"from wae_mdp import api; api.distil('Tank-v0', '{work}/api', **{given})"]

    def sweep(n: int) -> list[str]:
        seeds = f"--seeds={','.join(map(str, range(n)))}"
        return ["-m", "wae_mdp.sweep", *TANK, "--flagfile=flags/debug.flags", seeds, fresh(work)]

    def teach(n: int) -> list[str]:
        task = ["--env_name=Tank-v0", AGAIN[0], sensors(n), "--max_steps=40000"]
        return ["-m", "reinforcement_learning.train_teacher", *task, fresh(work)]

    yield "api.distil", "episodes", (1000, 10_000), distil
    yield "sweep", "seeds, with `flags/debug.flags`", (1, 10), sweep
    yield "train_teacher", "observation size, 40,000 steps", (80, 800), teach


def fresh(work: Path, copy_of: str | None = None, name: str = "scratch") -> str:
    shutil.rmtree(work / name, ignore_errors=True)
    if copy_of:
        shutil.copytree(work / copy_of, work / name)
    return f"--save_dir={work / name}"


def asking(work: Path) -> Iterator[Row]:
    def certify(n: int) -> list[str]:
        place = fresh(work, "episodes 1000", f"certified {n}")
        return ["-m", "wae_mdp.certify", place, *AGAIN, "--deployed=latent", f"--max_episodes={n}"]

    def api_certify(n: int) -> list[str]:
        fresh(work, "episodes 1000")
        given = {"teacher": TEACHER, "import_module": MODULE, "max_episodes": n}
        return ["-c", API.format(f"{work}/scratch") + f"api.certify(run, **{given})"]

    def check(n: int) -> list[str]:
        return ["-m", "verification.check", f"--model={work}/certified {n}", f"--property={ASKED}"]

    def api_check(n: int) -> list[str]:
        return ["-c", API.format(f"{work}/certified {n}") + f"api.check(run, {ASKED!r})"]

    def replay(n: int) -> list[str]:
        place = f"--save_dir={work}/episode length {n}"
        return ["-m", "wae_mdp.replay", place, *AGAIN, "--episode_seed=1"]

    yield "certify", "episodes of the latent policy", EPISODES, certify
    yield "api.certify", "episodes of each policy, one worker", (3000, 30_000), api_certify
    yield "check", "episodes in the run", EPISODES, check
    yield "api.load, api.check", "episodes in the run", EPISODES, api_check
    yield "replay", "episode length", (50, 500), replay


def on_files(work: Path) -> Iterator[Row]:
    asked, output = '--property=Pmax=? [F "goal"]', f"--output={work}/out"
    for name, sizes, *flags in (
        ("check", (10**6, 10**7), asked),
        ("export", (10**6, 10**7), asked, f"{output}.tra", "--overwrite"),
        ("aggregate", (40_000, 400_000), f"{output}.drn", "--overwrite"),
        ("bisimulation", (1000, 10_000), "--on=labels", f"{output}.npy", "--overwrite"),
    ):

        def arguments(n: int, name: str = name, flags: list[str] = flags) -> list[str]:
            if not (path := work / f"{n}.drn").exists():
                with path.open("w") as file:
                    file.writelines(drn_lines(random_sparse(n, np.random.default_rng(1))))
            return ["-m", f"verification.{name}", f"--model={path}", *flags]

        yield name, "transitions in the file", sizes, arguments


def measured(work: Path, name: str, arguments: Callable[[], list[str]]) -> dict[str, float]:
    if not (kept := work / f"{name.replace('/', ' ')}.json").exists():
        figures = measure([sys.executable, *arguments()], log := kept.with_suffix(".log"))
        assert figures["status"] == 0, f"see {log}"
        kept.write_text(json.dumps(figures))
        print(name, figures, flush=True)
    return json.loads(kept.read_text())


def growth(work: Path, name: str, grows: str, sizes: tuple[int, int], arguments: Callable) -> list:
    both = [measured(work, f"{name}, {grows} {n}", lambda n=n: arguments(n)) for n in sizes]
    columns = (
        [f"{n:,}" for n in sizes],
        [f"{figures['seconds']:.1f}" for figures in both],
        [f"{figures['gigabytes']:.2f}" for figures in both],
    )
    return [f"`{name}`", grows, *map(" → ".join, columns)]


def workers(work: Path, where: str, *flags: str, episodes: int = 200_000) -> list[str]:
    """The rate is from the first new file of episodes to the last."""
    rates, seconds = [], []
    for count in (1, 2):
        name = f"{where} {count}"

        def arguments(name: str = name, count: int = count) -> list[str]:
            line = ["-m", "wae_mdp.certify", fresh(work, "episodes 1000", name), *AGAIN, *flags]
            return [*line, "--deployed=latent", f"--max_episodes={episodes}", f"--workers={count}"]

        seconds.append(measured(work, name, arguments)["seconds"])
        shards = sorted((work / name / "episodes/latent").glob("0*"))
        first, *_, last = (shard for shard in shards if int(shard.stem) >= 1000)
        played = int(last.stem) - int(first.stem)
        rates.append(played / (last.stat().st_mtime - first.stat().st_mtime))
    cells = (f"{rate:,.0f} ({took:.0f} s)" for rate, took in zip(rates, seconds, strict=True))
    return [where, *cells, f"{rates[1] / rates[0]:.2f} ({seconds[0] / seconds[1]:.2f})"]


def run(settings: Settings) -> int:
    (work := Path(settings.work).resolve()).mkdir(parents=True, exist_ok=True)
    rows = [growth(work, *row) for kind in (making, asking, on_files) for row in kind(work)]
    rates = [workers(work, "processes"), workers(work, "Ray", "--ray_address=local")]
    sizes = {n: megabytes(work / f"certified {n}") for n in EPISODES}
    held = " and ".join(f"{size:.0f} MB with {n:,} episodes" for n, size in sizes.items())
    parts = {
        "scaling": table(["what", "what grows", "size", "seconds", "GB"], rows),
        "folder": f"The run folder holds {held}.\n",
        "workers": table(["workers in", "one", "two", "ratio"], rates),
    }
    print(*parts.values(), sep="\n")
    fill(str(ROOT / "benchmarks/scaling.md"), parts)
    return 0


if __name__ == "__main__":
    sys.exit(command.run(__doc__, Settings, run))

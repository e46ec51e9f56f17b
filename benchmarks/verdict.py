"""Times a verdict on CartPole's teacher beside PyDSMC and a plain loop, and fills verdict.md.

    python -m benchmarks.verdict

Run it on a quiet machine. Every figure is one whole command, start-up included.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.pages import fill, table
from benchmarks.timing import measure
from benchmarks.verdict_peers import TASK

HEADER = ["claim", "played by", "episodes", "seconds", "GB", "times ours"]


def timed(arguments: list[str]) -> tuple[float, float, str]:
    """Seconds, gigabytes and output."""
    with tempfile.NamedTemporaryFile() as file:
        measured = measure([sys.executable, *arguments], log := Path(file.name))
        assert measured["status"] == 0, log.read_text()
        return measured["seconds"], measured["gigabytes"], log.read_text()


def rows(bound: float, flags: list[str], peers: dict[str, str]) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        claim = f'P<={bound:g} [F "unsafe_angle"]'
        task = [f"--env_name={TASK}", "--env_suite=gymnasium", f"--property={claim}"]
        ours, memory, _ = timed(["-m", "wae_mdp.certify", *task, f"--save_dir={folder}", *flags])
        claims = json.loads(Path(folder, "certificate.json").read_text())["claims"]
    part = next(entry["teacher"] for entry in claims if entry["property"] == claim)
    measured = [
        (
            " ".join(["`wae_mdp.certify", *flags]) + "`",
            part["episodes"],
            ours,
            memory,
        )
    ]
    for name, title in peers.items():
        seconds, memory, output = timed(["-m", "benchmarks.verdict_peers", name, str(bound)])
        episodes, upper = output.split()[-2:]
        assert not float(upper) > bound
        measured.append((title, int(episodes), seconds, memory))
    found = [
        [
            f"P ≤ {bound:g}",
            who,
            f"{n:,}",
            f"{s:.1f}",
            f"{gb:.2f}",
            f"{s / ours:.2f}",
        ]
        for who, n, s, gb in measured
    ]
    print(*found, sep="\n", flush=True)
    return found


def main() -> None:
    found = rows(1e-4, [], {"pydsmc": "PyDSMC", "loop": "a plain loop"})
    found += rows(1e-6, ["--vectorized"], {"bare": "the batched simulator alone"})
    fill(str(Path(__file__).resolve().with_suffix(".md")), {"verdicts": table(HEADER, found)})


if __name__ == "__main__":
    main()

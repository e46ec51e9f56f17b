"""Times the bisimulation metric beside fixed-point iteration with POT, and fills metric.md.

    python -m benchmarks.metric [--run=RUN]

Both stop once they can show an error of at most 1e-6, and their results are compared.
"""

import dataclasses
import itertools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.pages import fill, table
from benchmarks.timing import measure
from verification.equivalence.metric import bisimulation_metric
from verification.equivalence.process import Process, process_of
from verification.mdp import Mdp
from verification.sources import load_model
from wae_support import command
from wae_support.settings import setting

ERROR = 1e-6
SHAPES = {"chain": (24, 1, 4), "MDP": (14, 3, 3), "dense chain": (16, 1, 16)}


@dataclasses.dataclass(frozen=True)
class Settings:
    runs: tuple[str, ...] = setting((), "A run to time the command on.", flag="run")


def random_process(size: int, actions: int, degree: int) -> Process:
    """Transitions lead to neighbours on a ring, so that distant states take long to meet."""
    rng, rows = np.random.default_rng(0), size * actions
    offsets = np.array(
        [rng.choice(min(size, 2 * degree), degree, replace=False) for _ in range(rows)]
    )
    columns = (np.arange(rows)[:, None] // actions + offsets) % size
    entries = rng.dirichlet(np.ones(degree), rows).ravel(), columns.ravel()
    transitions = sparse.csr_array((*entries, np.arange(rows + 1) * degree), (rows, size))
    starts, rewards = np.arange(size + 1) * actions, {"reward": rng.random(rows)}
    return process_of(Mdp(starts, transitions, np.full(size, 1 / size), {}, rewards))


def usual(process: Process, c_t: float) -> tuple[np.ndarray, int]:
    """One call to POT for each pair and action, on the two supports alone."""
    import ot

    transitions, size, actions = process.transitions, process.size, process.actions
    supports, probabilities = (
        np.split(part, transitions.indptr[1:-1]) for part in (transitions.indices, transitions.data)
    )
    rewards, distances = process.rewards.ravel(), np.zeros((size, size))
    sweeps = 0
    while True:
        before, distances, sweeps = distances, np.zeros((size, size)), sweeps + 1
        for (s, t), a in itertools.product(itertools.combinations(range(size), 2), range(actions)):
            i, j = s * actions + a, t * actions + a
            moved = ot.emd2(
                probabilities[i], probabilities[j], before[np.ix_(supports[i], supports[j])]
            )
            backup = (1 - c_t) * abs(rewards[i] - rewards[j]) + c_t * moved
            distances[s, t] = distances[t, s] = max(distances[s, t], backup)
        if c_t * abs(distances - before).max() <= ERROR * (1 - c_t):
            return distances, sweeps


def side_by_side(name: str, c_t: float) -> list[object]:
    process, began = random_process(*SHAPES[name]), time.perf_counter()
    ours, middle = bisimulation_metric(process, 1 - c_t, c_t, ERROR), time.perf_counter()
    (theirs, sweeps), end = usual(process, c_t), time.perf_counter()
    assert abs(ours.matrix() - theirs).max() <= 2 * ERROR
    title = "{}: states {}, actions {}, successors {}".format(name, *SHAPES[name])
    times = f"{middle - began:.3f} ({ours.rounds})", f"{end - middle:.2f} ({sweeps})"
    return [title, c_t, *times, f"{(end - middle) / (middle - began):.0f}"]


def command_row(run: str, scratch: Path) -> list[object]:
    model, row = load_model(run), []
    for c_t in (0.9, 0.99):
        flags = [f"--model={Path(run).resolve()}", f"--transition_weight={c_t}", "--overwrite"]
        line = [sys.executable, "-m", "verification.bisimulation", f"--output={scratch}/d.npy"]
        took = measure([*line, *flags], scratch / "log")
        refused = took["status"] == command.BAD_INPUT
        row.append(f"{took['seconds']:.1f}" + ", refused" * refused)
    return [Path(run).name, len(model.initial), *row, f"{took['gigabytes']:.2f}"]


def run(settings: Settings) -> int:
    bisimulation_metric(random_process(4, 1, 2), 1, 0.5)  # imports POT, for both
    header = ["model", "c_T", "ours, s (rounds)", "usual, s (sweeps)", "ratio"]
    parts = {"speed": table(header, (side_by_side(n, c) for n in SHAPES for c in (0.9, 0.99)))}
    if settings.runs:
        header = ["run", "states", "s at c_T = 0.9", "s at 0.99", "GB"]
        with tempfile.TemporaryDirectory() as folder:
            parts["runs"] = table(header, (command_row(r, Path(folder)) for r in settings.runs))
    print(*parts.values(), sep="\n")
    fill(str(Path(__file__).resolve().with_suffix(".md")), parts)
    return 0


if __name__ == "__main__":
    sys.exit(command.run(__doc__, Settings, run))

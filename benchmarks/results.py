"""Makes docs/results.md: every task and objective, beside the paper.

    python -m benchmarks.results --work=runs/results [--referee=referee.py] [--jobs=2]

A run whose figures are already in --work is not made again.
"""

import dataclasses
import json
import os
import sys
from concurrent import futures
from pathlib import Path

from benchmarks import result_runs
from wae_support import command
from wae_support.quiet import import_quietly
from wae_support.settings import Checked, setting


@dataclasses.dataclass(frozen=True)
class Settings(Checked):
    work: str = setting("runs/results", "Where the runs and their figures are kept.")
    referee: str | None = setting(
        None, "A script that scores a run, and prints its misses as JSON."
    )
    jobs: int = setting(2, "Runs at a time; each gets one thread.", low=1)
    train: bool = setting(True, "Make the runs that are missing; otherwise only write the page.")


def run(settings: Settings) -> int:
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", OMP_NUM_THREADS="1")
    import_quietly("tensorflow")
    from benchmarks import result_page

    work, jobs = Path(settings.work).resolve(), result_runs.all_jobs()
    referee = Path(settings.referee).resolve() if settings.referee else None
    work.mkdir(parents=True, exist_ok=True)
    missing = [job for job in jobs if settings.train and not (work / f"{job.name}.json").exists()]
    with futures.ThreadPoolExecutor(settings.jobs) as executor:
        for stage in ([j for j in missing if not j.parent], [j for j in missing if j.parent]):
            list(executor.map(lambda job: result_runs.run(job, work, referee), stage))
    files = {job: work / f"{job.name}.json" for job in jobs}
    result_page.write({job: json.loads(f.read_text()) for job, f in files.items() if f.exists()})
    return 0


if __name__ == "__main__":
    sys.exit(command.run(__doc__, Settings, run))

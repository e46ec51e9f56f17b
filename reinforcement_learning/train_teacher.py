"""Trains a teacher with DQN, SAC or DBC, and saves it as a TF-Agents SavedModel.

python -m reinforcement_learning.train_teacher --env_name=Acrobot-v1 --save_dir=teachers/acrobot
"""

import contextlib
import dataclasses
import os
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from reinforcement_learning.teaching import output
from reinforcement_learning.teaching.settings import TeacherSettings, parse
from wae_support import command
from wae_support.errors import InputError
from wae_support.files import write_json
from wae_support.quiet import import_quietly

FLAGFILE, CURVES = "teacher.flags", "curves.json"


def main(argv: Sequence[str] | None = None) -> int:
    return command.run(__doc__, TeacherSettings, _job, argv, parse)


def _job(settings: TeacherSettings) -> int:
    started = time.monotonic()
    if not settings.env.env_name:
        raise InputError("name an environment with --env_name")
    if settings.env.vectorized:
        raise InputError("a teacher cannot be trained with --vectorized; leave that flag out")
    folder = Path(settings.save_dir or f"teachers/{settings.env.folder_name}").resolve()
    with output.empty_folder(folder):
        # Threads slow down the small products that XLA gets; see update_loop.suits_xla.
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false")
        import_quietly("tensorflow", "tf_agents", "gym")
        result = _train_and_save(settings, folder)
    print(f"{result}, after {time.monotonic() - started:.0f} s.")
    print(f"Distil it with --policy_path={shlex.quote(str(folder))}")
    return 0


def _train_and_save(settings: TeacherSettings, folder: Path) -> str:
    """Returns a line on the teacher's return."""
    from tqdm import tqdm

    from policies.formats.saving import save_policy
    from reinforcement_learning.pool import EnvPool
    from reinforcement_learning.simulation.probing import find_horizon
    from reinforcement_learning.teaching import loop

    curves = []
    with contextlib.closing(EnvPool(settings.env)) as pool:
        find_horizon(pool)
        algorithm = loop.choose_algorithm(settings.algorithm, pool.actions)
        with tqdm(total=settings.max_steps, desc=algorithm, unit="step", mininterval=1) as bar:

            def report(status: loop.Status) -> None:
                bar.update(min(status.steps, settings.max_steps) - bar.n)
                if status.evaluation:
                    mean = status.evaluation.returns.mean()
                    curves.append({"steps": status.steps, "return": mean} | status.losses)
                    bar.set_postfix_str(f"return {mean:.4g}")

            teacher, (returns, lengths, _) = loop.train(pool, settings, report)

    error = returns.std(ddof=1) / len(returns) ** 0.5
    result = (
        f"Mean return {returns.mean():.4g} ± {error:.2g} over {len(returns)} fresh episodes "
        f"of {lengths.mean():.4g} steps on average"
    )
    used = command.arguments(dataclasses.replace(settings, algorithm=algorithm))
    lines = [f"# {result}", *(line for line in used if not line.startswith("--save_dir="))]
    with output.staged(folder) as scratch:
        save_policy(scratch, teacher, pool.observations, pool.actions)
        (scratch / FLAGFILE).write_text("\n".join(lines) + "\n", encoding="utf-8")
        write_json(scratch / CURVES, curves)
    return result


if __name__ == "__main__":
    sys.exit(main())

"""Trains a teacher with DQN or SAC, and saves it as a TF-Agents SavedModel.

python -m reinforcement_learning.train_teacher --env_name=Acrobot-v1 --save_dir=teachers/acrobot
"""

import contextlib
import dataclasses
import os
import shlex
import sys
import time
from pathlib import Path

from reinforcement_learning.teaching.settings import TeacherSettings
from wae_support import command
from wae_support.errors import InputError
from wae_support.files import atomic
from wae_support.quiet import import_quietly

FLAGFILE = "teacher.flags"


def main() -> int:
    return command.run(__doc__, TeacherSettings, _job)


def _job(settings: TeacherSettings) -> int:
    started = time.monotonic()
    if not settings.env.env_name:
        raise InputError("name an environment with --env_name")
    folder = Path(settings.save_dir or Path("teachers", settings.env.env_name)).resolve()
    _refuse_to_overwrite(folder)
    # Threads slow down products of matrices this small.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false")
    import_quietly("tensorflow", "tf_agents", "gym")
    from tqdm import tqdm

    from policies.saving import save_policy
    from reinforcement_learning.pool import EnvPool
    from reinforcement_learning.teaching import loop

    with contextlib.closing(EnvPool(settings.env)) as pool:
        algorithm = loop.choose_algorithm(settings.algorithm, pool.actions)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tqdm(total=settings.max_steps, desc=algorithm, unit="step", mininterval=1) as bar:

            def progress(steps: int, score: float | None) -> None:
                bar.update(min(steps, settings.max_steps) - bar.n)
                if score is not None:
                    bar.set_postfix_str(f"return {score:.4g}")

            teacher, returns = loop.train(pool, settings, progress)

    error = returns.std(ddof=1) / len(returns) ** 0.5
    result = f"Mean return {returns.mean():.4g} ± {error:.2g} over {len(returns)} fresh episodes"
    used = command.arguments(dataclasses.replace(settings, algorithm=algorithm))
    lines = [f"# {result}", *(line for line in used if not line.startswith("--save_dir="))]
    with atomic(folder) as scratch:
        scratch.mkdir()
        save_policy(scratch, teacher, pool.observations, pool.actions)
        (scratch / FLAGFILE).write_text("\n".join(lines) + "\n", encoding="utf-8")
        _refuse_to_overwrite(folder)
    print(f"{result}, after {time.monotonic() - started:.0f} s.")
    print(f"Distil it with --policy_path={shlex.quote(str(folder))}")
    return 0


def _refuse_to_overwrite(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} already exists; remove it or give another --save_dir")


if __name__ == "__main__":
    sys.exit(main())

"""The entries of a run folder, and who may write them. `certificate.json` is written last."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from wae_mdp.storage.ownership import Contents
from wae_support.errors import InputError
from wae_support.files import atomic, read_arrays, read_json

CERTIFICATE, FLAGS, CHECKPOINT = "certificate.json", "run.flags", "checkpoint.npz"
TRAINING, REPORT, LOGS, EPISODES = "training.json", "report.html", "logs", "episodes"
POLICY, MODEL, TEACHER_MODEL, TEACHER, LABELS = (
    "policy",
    "model",
    "teacher_model",
    "teacher",
    "labels",
)
MONITOR, SHIELD, STATES = "monitor", "shield", "states.npz"
EXAMPLES = "episodes/examples.npz"
SAMPLE, TERMS = "episodes/sample.npz", "episodes/terms.json"
SAMPLED = "sample"  # in place of a policy, for the traces of the episodes in `SAMPLE`
# In the order of removal, so that a folder that is being emptied never looks finished.
ENTRIES = (
    *(CERTIFICATE, REPORT, EPISODES, TRAINING, MODEL, TEACHER_MODEL, POLICY),
    *(MONITOR, SHIELD, STATES),
    *(LOGS, CHECKPOINT, TEACHER, LABELS, FLAGS),
)
_SAVED_MODEL = r"(saved_model|fingerprint)\.pb|policy_specs\.pbtxt|variables/variables\.[\w-]+"
PATTERNS = dict.fromkeys((POLICY, MODEL, TEACHER_MODEL, LABELS, MONITOR, SHIELD), _SAVED_MODEL) | {
    EPISODES: r"[\w-]+/\d{10}\.npz|(sample|examples)\.npz|terms\.json",
    LOGS: r"events\.out\.tfevents\.[^/]+",
    TEACHER: r"[^./][^/]*(/[^./][^/]*)*",  # its digest covers the visible files
}
_LOCK = ".lock"


@contextlib.contextmanager
def locked(run: Path, wait: float = 0) -> Iterator[None]:
    """The operating system releases the lock however the process ends."""
    if (run / _LOCK).exists() and (run / _LOCK).stat().st_size:  # locking would empty it
        raise InputError(f"{run / _LOCK} was not written by wae-mdp; choose another folder")
    lock = filelock.FileLock(run / _LOCK)
    try:
        lock.acquire(timeout=max(wait, 2))  # a command that was killed may still be ending
    except filelock.Timeout as error:
        raise InputError(f"{run} is in use by another process") from error
    try:
        yield
    finally:
        lock.release()


def contents(run: Path) -> Contents:
    return Contents(run, PATTERNS, _unrecorded(run))


def _unrecorded(run: Path) -> Iterator[str]:
    """The entries of a run of format 1, which kept no record of them."""
    with contextlib.suppress(InputError, KeyError, TypeError):
        if (run / TRAINING).exists() and read_json(run / TRAINING)["training"]["teacher_hash"]:
            yield from (CERTIFICATE, REPORT, EPISODES, TRAINING, MODEL, POLICY)
            yield from (FLAGS, CHECKPOINT, LOGS)
            yield from [TEACHER] * (len(list((run / TEACHER).glob("*"))) == 1)
        elif "facts" in read_arrays(run / CHECKPOINT):
            yield from (FLAGS, CHECKPOINT, LOGS)


def keep_teacher(copy: Path, source: Path, names: list[Path]) -> None:
    """Copies these files from beside `source`, so that the run plays on wherever it is moved."""
    with atomic(copy) as scratch:
        for name in names:
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source.parent / name, scratch / name)

"""Reading users' text files, and writing so that nothing is ever seen half-written."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from wae_support.errors import InputError


def read_text(path: Path) -> str:
    """UTF-8 text, with or without a byte order mark, with any line ending."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path, for a file or a folder, that becomes `path` once it is complete."""
    scratch = path.with_name(f".partial-{path.name}")
    remove(scratch)
    try:
        yield scratch
        if scratch.is_dir():
            remove(path)
        else:
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        remove(scratch)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)

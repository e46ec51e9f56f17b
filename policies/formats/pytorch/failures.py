"""PyTorch's errors, as one line."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from wae_support.errors import InputError, describe


@contextlib.contextmanager
def reported(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        lines = str(error).strip().splitlines()
        # TorchScript's message is a traceback, with the cause at its end.
        cause = lines[-1] if "Traceback of TorchScript" in str(error) else describe(error)
        raise InputError(f"{what}: {cause:.300}") from error

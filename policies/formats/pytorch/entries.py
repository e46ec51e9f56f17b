"""What a host is asked to make. Importing this needs no PyTorch."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from policies.formats.pytorch.failures import reported
from wae_support.errors import InputError

_PACKAGES = ("torch", "stable_baselines3", "sb3_contrib")


def open_agent(path: str, setup: dict[str, Any], env: Any) -> Any:
    """`env` keeps an instance of the environment."""
    with _loading(path):
        from policies.formats.pytorch.sb3_agent import Agent

        return Agent(path, setup, env.value)


def open_network(path: str) -> Any:
    with _loading(path):
        from policies.formats.pytorch.networks import Network

        return Network(path)


@contextlib.contextmanager
def _loading(path: str) -> Iterator[None]:
    if str(Path.cwd()) not in sys.path:  # a pickle may name a class in the user's own module
        sys.path.append(str(Path.cwd()))
    with reported(f"cannot load the teacher {path}"):
        try:
            yield
        except ModuleNotFoundError as error:
            if error.name not in _PACKAGES:
                raise
            raise InputError(
                f"{path} needs {error.name}, which {sys.executable} lacks; "
                "give --python=PATH, the interpreter that trained it"
            ) from error

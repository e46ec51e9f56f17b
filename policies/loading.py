"""Loading a teacher, in whatever form the user has it, as a policy over flat observations."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from policies.formats import controllers, functions, model_files, pytorch_teachers
from policies.formats.binding import as_policy
from policies.formats.teacher_files import existing_path, files_digest, runs_code
from policies.spaces.actions import ActionLayout
from policies.spaces.observations import ObservationLayout
from policies.spaces.policy import Context, Policy
from wae_support.errors import InputError
from wae_support.importing import is_function_name
from wae_support.processes import activity
from wae_support.processes.hosts import Host, Kept

Teacher = str | Path | Callable[..., Any]

TEACHERS = Path(__file__).parent / "teachers"
_HERE = Host()


def shipped_teacher(env_name: str) -> Path | None:
    return next((folder for folder in TEACHERS.iterdir() if folder.name == env_name), None)


def load_teacher(
    source: Teacher,
    observations: ObservationLayout,
    actions: ActionLayout,
    batched: bool = False,
    host: Host = _HERE,
    env: Kept | None = None,
) -> Policy:
    """`source` is a model's file or folder, a function, a class, or `module:name`.

    A teacher that does not fit the spaces is refused. With `batched`, a function may take a batch
    of observations. `module:name` and files that run code are loaded by the host, which holds
    `env`, an instance of the environment.
    """
    with activity.Running(activity.LOADING):
        if not (path := teacher_path(source)):
            kind = functions.BatchPolicy if batched else functions.FunctionPolicy
            policy = kind(source if callable(source) else str(source), observations, actions, host)
            policy.check_shape()
            return policy
        if runs_code(path):
            return _Watched(pytorch_teachers.open_teacher(path, observations, actions, host, env))
        return _Watched(as_policy(model_files.open_model(path, actions), observations, actions))


def teacher_path(source: Teacher) -> Path | None:
    """The file or folder, or None for a teacher that is Python code."""
    if callable(source):
        return None
    if (path := existing_path(source)) or is_function_name(str(source)):
        return path
    raise InputError(f"the teacher {str(source)!r} is neither a file, a folder nor module:function")


def fingerprint(source: Teacher, host: Host = _HERE) -> str:
    """SHA-256 of all of a teacher's files, or of a function's name and its module's text."""
    if path := teacher_path(source):
        return files_digest(path)
    with activity.Running(activity.LOADING):
        if callable(source):
            text = controllers.source_text(source)
        else:
            text = host.call(controllers.source_text, str(source))
    return hashlib.sha256(text.encode()).hexdigest()


class _Watched:
    """A model that acts on a batch in one call. If that hangs or dies, its episodes are named."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def __call__(self, flat: np.ndarray, context: Context) -> np.ndarray:
        with activity.Running(activity.ACTING, len(flat)):
            activity.at(context.seed[0], context.step[0])
            return self._policy(flat, context)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._policy, name)

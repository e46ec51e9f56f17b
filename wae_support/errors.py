"""The errors that a command reports in one line, without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(Exception):
    """The user's input is wrong. Commands exit with status 2."""


class RunError(Exception):
    """Good input led to a fault, such as a loss that is NaN. Commands exit with status 4."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest ones that do."""
    by_lower_case = {option.lower(): option for option in valid}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=3)
    nearest = close or difflib.get_close_matches(name.lower(), by_lower_case, n=5, cutoff=0)
    options = ", ".join(by_lower_case[option] for option in nearest)
    return InputError(f"unknown {kind} {name!r}" + (f"; nearest: {options}" if options else ""))


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{module} is missing: install wae-mdp with its [{extra}] extra"
        ) from error

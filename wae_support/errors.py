"""The errors that a command reports in one line, without a traceback."""

import difflib
from collections.abc import Iterable

BAD_INPUT, FAULT, INTERRUPTED = 2, 4, 130  # exit statuses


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


def describe(error: BaseException) -> str:
    """Someone else's error, on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}"

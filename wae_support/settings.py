"""Frozen dataclasses whose fields describe and check themselves."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from wae_support.errors import InputError, unknown


def setting(
    default: Any,
    doc: str,
    *,
    low: float | None = None,
    high: float | None = None,
    choices: Sequence[str] = (),
    flag: str | None = None,
    once: bool = False,
    compared: bool = True,
) -> Any:
    """A dataclass field that is also a flag, named `flag` or like the field.

    With `once`, a command line that gives it two values is refused. One that is not `compared`
    may change when a run is resumed.
    """
    metadata = {
        "doc": doc,
        "low": low,
        "high": high,
        "choices": choices,
        "flag": flag,
        "once": once,
        "compared": compared,
    }
    return dataclasses.field(default=default, metadata=metadata)


def flag_name(field: dataclasses.Field) -> str:
    return field.metadata["flag"] or field.name


@dataclasses.dataclass(frozen=True)
class Checked:
    """Base of settings: refuses a value outside its field's bounds or choices."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.metadata and value is not None:
                for item in value if isinstance(value, tuple) else (value,):
                    _check(field, item)


def _check(field: dataclasses.Field, value: Any) -> None:
    name, rules = flag_name(field), field.metadata
    if rules["choices"] and value not in rules["choices"]:
        raise unknown(f"--{name}", value, rules["choices"])
    if rules["low"] is not None and not value >= rules["low"]:
        raise InputError(f"--{name} must be at least {rules['low']}, not {value}")
    if rules["high"] is not None and not value <= rules["high"]:
        raise InputError(f"--{name} must be at most {rules['high']}, not {value}")

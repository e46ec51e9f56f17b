"""From a command line to frozen settings, and from errors to exit statuses.

A field made by `setting` is a flag; a field that is a dataclass is a group of flags. A tuple of
strings is a flag that repeats, and a tuple of numbers is written with commas.
"""

import dataclasses
import functools
import sys
import textwrap
import traceback
import types
import typing
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from wae_support.errors import BAD_INPUT, FAULT, INTERRUPTED, InputError, RunError, unknown
from wae_support.files import read_text
from wae_support.processes.supervisor import supervised
from wae_support.quiet import without_absl_warnings
from wae_support.settings import flag_name

MAX_FLAGFILE_DEPTH = 16
_DEFINERS = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    tuple[str, ...]: flags.DEFINE_multi_string,
}


def run[T](
    doc: str | None,
    kind: type[T],
    job: Callable[[T], int],
    argv: Sequence[str] | None = None,
    parser: Callable[[Sequence[str]], T] | None = None,
    explained: Collection[type] = (),
) -> int:
    """Does `job` with the settings that the command line gives, and returns the exit status.

    The help covers the groups of flags in `explained`, by default all. Without `argv` this is the
    program, and a supervisor watches it if it runs a simulator.
    """
    if argv is None and "--hang_seconds" in kinds(kind):
        return supervised(lambda: run(doc, kind, job, sys.argv[1:], parser, explained))
    argv = sys.argv[1:] if argv is None else argv
    if {"--help", "-h"} & set(argv):
        print(f"{doc}\n{usage(kind, explained)}")
        return 0
    try:
        with without_absl_warnings():
            _report_repeats(kind, argv)
            return job(parser(argv) if parser else parse(kind, argv))
    except (InputError, RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else FAULT
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except Exception:  # a bug; Python's own status, 1, would say that a property is violated
        traceback.print_exc()
        return FAULT


def parse[T](kind: type[T], argv: Sequence[str]) -> T:
    """Builds settings from arguments, among them any number of --flagfile."""
    return _build(kind, _values(kind, argv))


def named(kind: type, argv: Sequence[str]) -> set[str]:
    """The flags that these arguments give a value, each with its dashes."""
    values = _values(kind, argv)
    return {flag for flag in kinds(kind) if values[flag[2:]].present}


def kinds(kind: type) -> dict[str, Any]:
    """The type of each flag."""
    return {f"--{flag_name(field)}": hint for field, hint in _flags(kind)}


def name_of(argument: str) -> str:
    return argument.partition("=")[0]


def _report_repeats(kind: type, argv: Sequence[str]) -> None:
    """Of a flag that takes one value the last one wins, which must not go unseen."""
    typed = [argument for argument in argv if name_of(argument).lstrip("-") != "flagfile"]
    for field, hint in _flags(kind):
        flag, repeats = f"--{flag_name(field)}", hint == tuple[str, ...]
        pairs = zip(typed, [*typed[1:], ""], strict=False)
        values = [a.partition("=")[2] if "=" in a else b for a, b in pairs if name_of(a) == flag]
        if not repeats and len(set(values)) > 1:
            if field.metadata["once"]:
                raise InputError(
                    f"{flag} is given twice, as {values[0]} and {values[-1]}; give it once"
                )
            print(f"note: {flag} is given twice; the last, {values[-1]}, is used", file=sys.stderr)


def _values(kind: type, argv: Sequence[str]) -> flags.FlagValues:
    values = flags.FlagValues()
    for field, hint in _flags(kind):
        define = _DEFINERS.get(hint, flags.DEFINE_list)
        define(flag_name(field), None, field.metadata["doc"], flag_values=values)
    try:
        rest = values(["", *_expand(argv, 0)])[1:]
    except flags.UnrecognizedFlagError as error:
        raise unknown("flag", f"--{error.flagname}", (f"--{name}" for name in values)) from error
    except flags.Error as error:
        raise InputError(str(error)) from error
    if rest:
        raise InputError(f"unexpected argument {rest[0]!r}; flags are written --name=value")
    return values


def read_flagfile(path: Path) -> list[str]:
    lines = (line.strip() for line in read_text(path).splitlines())
    return [line for line in lines if line and not line.startswith(("#", "//"))]


def arguments(settings: Any) -> list[str]:
    """The arguments that `parse` turns back into these settings."""
    lines = []
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if dataclasses.is_dataclass(value):
            lines += arguments(value)
        elif field.metadata:
            lines += [f"--{flag_name(field)}={text}" for text in texts(value)]
    return lines


def compared_arguments(settings: Any) -> list[str]:
    """Those of `arguments` that must stay the same when a run is resumed."""
    free = {f"--{flag_name(f)}" for f, _ in _flags(type(settings)) if not f.metadata["compared"]}
    return [argument for argument in arguments(settings) if name_of(argument) not in free]


def changed_arguments(settings: Any) -> list[str]:
    """Those of `arguments` that are not defaults."""
    defaults = arguments(type(settings)())
    return [argument for argument in arguments(settings) if argument not in defaults]


def usage(kind: type, groups: Collection[type] = ()) -> str:
    """Every flag, with its meaning and its default."""
    entries = [("flagfile", "Read more flags from this file, one a line.")]
    for field, _ in _flags(kind, groups):
        doc, choices = field.metadata["doc"], field.metadata["choices"]
        doc += f" One of: {', '.join(choices)}." if choices else ""
        doc += "".join(f" [{text}]" for text in texts(field.default) if text)
        entries.append((flag_name(field), doc))
    return "\n".join(
        f"  --{name}\n" + textwrap.indent(textwrap.fill(doc, 90), " " * 6) for name, doc in entries
    )


def texts(value: Any) -> list[str]:
    """The values that a flag must be given to make this setting."""
    if value is None or value in ((), []):
        return []
    if not isinstance(value, tuple | list):
        value = (str(value).lower() if isinstance(value, bool) else str(value),)
    if isinstance(value[0], str):
        return [" ".join(text.splitlines()) for text in value]
    return [",".join(map(str, value))]


@functools.cache
def _hint(kind: type, field: dataclasses.Field) -> Any:
    """The type of a field, without its `| None`."""
    hint = typing.get_type_hints(kind)[field.name]
    return typing.get_args(hint)[0] if isinstance(hint, types.UnionType) else hint


def _flags(kind: type, groups: Collection[type] = ()) -> Iterator[tuple[dataclasses.Field, Any]]:
    for field in dataclasses.fields(kind):
        hint = _hint(kind, field)
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            yield from _flags(hint, groups) if hint in groups or not groups else ()
        elif field.metadata:
            yield field, hint


def _build(kind: Any, values: flags.FlagValues) -> Any:
    given = {}
    for field in dataclasses.fields(kind):
        hint = _hint(kind, field)
        if dataclasses.is_dataclass(hint):
            given[field.name] = _build(hint, values)
        elif field.metadata and (value := values[flag_name(field)].value) is not None:
            try:
                listed = isinstance(value, list)
                given[field.name] = tuple(map(typing.get_args(hint)[0], value)) if listed else value
            except ValueError as error:
                raise InputError(f"--{flag_name(field)} takes numbers: {error}") from error
    return kind(**given)


def _expand(argv: Sequence[str], depth: int) -> Iterator[str]:
    """Reads flagfiles here, because absl takes a byte order mark for part of the first flag."""
    remaining = iter(argv)
    for argument in remaining:
        name, _, path = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield argument
            continue
        path = path or next(remaining, "")
        if depth == MAX_FLAGFILE_DEPTH:
            raise InputError(f"{path}: flagfiles nest more than {MAX_FLAGFILE_DEPTH} deep")
        yield from _expand(read_flagfile(Path(path)), depth + 1)

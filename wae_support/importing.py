"""Importing the user's modules, and optional dependencies."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import platform
import re
import site
import sys
import sysconfig
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from wae_support.errors import InputError, describe, unknown


def import_user_module(name: str) -> ModuleType:
    """Also finds a module in the current directory, which console scripts do not search."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(name.removesuffix(".py"))
    except Exception as error:
        raise InputError(f"cannot import {name}: {describe(error)}") from error


def is_function_name(text: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", text))


def is_importable(function: Any) -> bool:
    """Whether another process can find it by its name."""
    name, module = getattr(function, "__qualname__", "<"), getattr(function, "__module__", None)
    return (
        "<" not in name and module not in (None, "__main__") and not hasattr(function, "__self__")
    )


def import_function(name: str) -> Callable[[Any], Any]:
    """`module:function`."""
    module_name, _, attribute = name.partition(":")
    module = import_user_module(module_name)
    try:
        function: Any = functools.reduce(getattr, attribute.split("."), module)
    except AttributeError as error:
        names = (key for key, value in vars(module).items() if callable(value))
        raise unknown(f"function in {module_name}:", attribute, names) from error
    if not callable(function):
        raise InputError(f"{name} is a {type(function).__name__}, not a function")
    return function


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise _missing(module, extra) from error


def require_extra(extra: str, *packages: str) -> None:
    """Like `import_extra`, but imports nothing."""
    for package in packages:
        if not importlib.util.find_spec(package):
            raise _missing(package, extra)


def ignore_library_warnings() -> None:
    sys.modules.setdefault("gym_notices", None)  # type: ignore[arg-type]  # gym prints those
    warnings.filterwarnings("ignore", module=r"(gym|gymnasium|tf_agents|keras|pygame|tensorflow)")
    warnings.filterwarnings("ignore", message=r".*(WARN:|pkg_resources|with a literal)")


def versions(names: Iterable[str]) -> dict[str, str]:
    """Of Python, and of those of these distributions that are installed."""
    from importlib import metadata

    found = {name: each.version for name in names for each in metadata.distributions(name=name)}
    return {"python": platform.python_version(), **found}


def is_installed(path: str | Path) -> bool:
    """Whether it lies among this interpreter's own libraries."""
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    return any(Path(path).resolve().is_relative_to(Path(folder).resolve()) for folder in folders)


def own_code() -> list[str]:
    """Each imported module or package that is not installed, as a file or a folder."""
    found = set()
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if spec and spec.name == name and name.isidentifier():
            places = spec.submodule_search_locations or [spec.origin or ""]
            found |= {Path(place).resolve() for place in places if Path(place).stem == name}
    found = {path for path in found if not {"site-packages", "dist-packages"} & set(path.parts)}
    return sorted(str(path) for path in found if path.exists() and not is_installed(path))


def _missing(module: str, extra: str) -> InputError:
    if not __name__.startswith("wae_support"):  # in the interpreter of --python
        return InputError(f"{module} is missing from {sys.executable}")
    return InputError(f"{module} is missing: install wae-mdp with its [{extra}] extra")

"""Finds and reads the files beside a Stable-Baselines3 agent. Nothing is unpickled here.

The RL Zoo saves ENV.zip, best_model.zip and rl_model_N_steps.zip beside a folder ENV, which holds
config.yml, args.yml and vecnormalize.pkl. On the Hugging Face Hub all stand in one folder.
"""

import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import yaml  # type: ignore[import-untyped]

from wae_support.errors import InputError, describe

_ZOO_HEADER = b"!!python/object/apply:collections.OrderedDict"
_STATISTICS_HEADER = b"stable_baselines3.common.vec_env.vec_normalize"
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".p", "")
_CHECKPOINT = r"best_model|.+_\d+_steps"  # as EvalCallback and CheckpointCallback name them
MAX_CONFIG_BYTES = 100_000


class SideFiles(NamedTuple):
    statistics: Path | None  # of VecNormalize
    config: Path | None
    arguments: Path | None  # of the Zoo's command


def side_files(path: Path) -> SideFiles:
    folder = _zoo_folder(path)
    config, arguments = (_if_there(folder, name) for name in ("config.yml", "args.yml"))
    normalised = _declares_normalisation(_read_yaml(config))
    if normalised is None:
        normalised = _records_normalisation(_attributes(path))
    statistics = None if normalised is False else _statistics(path, folder)
    if normalised and not statistics:
        raise InputError(missing_statistics(path))
    return SideFiles(statistics, config, arguments)


def setup(path: Path) -> dict[str, Any]:
    """How the agent was trained, as plain data for `pytorch.sb3_agent`."""
    files = side_files(path)
    config = _read_yaml(files.config)
    frames = config.get("frame_stack") or 1
    if type(frames) is not int or frames < 1:
        raise InputError(f"{files.config}: frame_stack must be a positive integer, not {frames!r}")
    env_kwargs = _read_yaml(files.arguments).get("env_kwargs") or config.get("env_kwargs") or {}
    if not isinstance(env_kwargs, dict):
        raise InputError(f"{files.config}: env_kwargs must be a mapping")
    undecided = not files.statistics and _declares_normalisation(config) is None
    return {
        "statistics": files.statistics and str(files.statistics),
        "if_normalised": missing_statistics(path) if undecided else None,
        "config": str(files.config or path.with_suffix("") / "config.yml"),
        "has_config": bool(files.config),
        "frames": frames,
        "wrappers": _wrappers(config.get("env_wrapper"), files.config),
        "vec_wrappers": _wrappers(config.get("vec_env_wrapper"), files.config),
        "env_kwargs": env_kwargs,
    }


def missing_statistics(path: Path) -> str:
    return (
        f"{path} was trained with VecNormalize, whose file is not beside it; save that as "
        f"{path.stem}_vecnormalize.pkl or, if only rewards were normalised, write "
        f"'normalize: false' in {path.stem}/config.yml"
    )


def _attributes(path: Path) -> dict[str, Any]:
    """The algorithm's attributes, of which the pickled ones stay text."""
    try:
        with zipfile.ZipFile(path) as archive:
            attributes, names = json.loads(archive.read("data")), archive.namelist()
        if "policy_class" in attributes and "policy.pth" in names:
            return dict(attributes)
        cause = "it holds no policy.pth"
    except (OSError, zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
        cause = describe(error)
    raise InputError(f"cannot load {path} as an agent of Stable-Baselines3: {cause}")


def _records_normalisation(attributes: dict[str, Any]) -> bool | None:
    """An on-policy algorithm keeps an original observation only under VecNormalize."""
    if attributes.get("_last_original_obs") is None:
        return None if attributes.get("_last_obs") is None else False
    return None if "buffer_size" in attributes else True


def _declares_normalisation(config: dict[str, Any]) -> bool | None:
    """The Zoo's `normalize` is a Boolean, or VecNormalize's arguments as a mapping or as text."""
    if "normalize" not in config:
        return None
    value = config["normalize"]
    return bool(value) and not re.search(r"norm_obs\W+False", str(value))


def _zoo_folder(path: Path) -> Path | None:
    own = path.with_suffix("")
    if _if_there(own, "config.yml") or _if_there(own, "vecnormalize.pkl"):
        return own
    if _mentions(path.parent / "config.yml", _ZOO_HEADER):
        return path.parent
    found = [f for f in sorted(path.parent.iterdir()) if _mentions(f / "config.yml", _ZOO_HEADER)]
    # A folder that holds an agent is one from the Hub.
    found = [folder for folder in found if not any(map(_is_agent, folder.iterdir()))]
    if len(found) > 1:
        names = " and ".join(folder.name for folder in found)
        raise InputError(f"the RL Zoo's folders {names} could each belong to {path}; keep one")
    return found[0] if found else None


def _statistics(path: Path, zoo_folder: Path | None) -> Path | None:
    """The file that is named after this agent, or the Zoo's, or one that is named after none."""
    beside = sorted(path.parent.iterdir())
    saved = [f for f in beside if f.suffix in _PICKLE_SUFFIXES and _mentions(f, _STATISTICS_HEADER)]
    agents = [file for file in beside if saved and _is_agent(file)]
    owners = {file: _named_after(file, agents) for file in saved}
    own = [file for file in saved if owners[file] == path]
    if not own and (of_zoo := _if_there(zoo_folder, "vecnormalize.pkl")):
        return of_zoo
    found = own or [file for file in saved if not owners[file]]
    if len(found) > 1:
        names = " and ".join(file.name for file in found)
        raise InputError(f"{names} could each be the VecNormalize file of {path}; keep one")
    for other in agents if found and not own else ():
        related = other == path or any(re.fullmatch(_CHECKPOINT, f.stem) for f in (path, other))
        is_plain = _records_normalisation(_attributes(other)) is False
        if not (related or is_plain or other in owners.values()):
            raise InputError(
                f"{found[0]} could belong to {path.name} or to {other.name}; name it after its "
                f"agent, as in {path.stem}_vecnormalize.pkl"
            )
    return found[0] if found else None


def _named_after(file: Path, agents: list[Path]) -> Path | None:
    """The agent with the longest name whose words are all in the file's."""

    def words(path: Path) -> set[str]:
        return set(re.findall(r"[^\W_]+", path.stem.lower()))

    named = [agent for agent in agents if words(agent) <= words(file)]
    return max(named, key=lambda agent: len(words(agent))) if named else None


def _is_agent(file: Path) -> bool:
    try:
        return file.suffix.lower() == ".zip" and bool(_attributes(file))
    except InputError:
        return False


def _if_there(folder: Path | None, name: str) -> Path | None:
    # Unlike Path's method, this takes a folder that may not be read for an empty one.
    return folder / name if folder and os.path.isfile(folder / name) else None  # noqa: PTH113


def _mentions(file: Path, header: bytes) -> bool:
    """Whether the file starts with these bytes, or nearly so."""
    if not (_if_there(file.parent, file.name) and os.access(file, os.R_OK)):
        return False
    with file.open("rb") as stream:
        return header in stream.read(2 * len(header))


class _Loader(yaml.SafeLoader):
    """Reads the Zoo's Python objects as data: a mapping, a list or a name."""

    def python_object(self, kind: str, node: Any) -> Any:
        if kind == "object/apply:collections.OrderedDict":
            return dict(*self.construct_sequence(node, deep=True))
        if kind == "tuple":
            return tuple(self.construct_sequence(node, deep=True))
        return kind.partition(":")[2]


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _Loader.python_object)


def _read_yaml(file: Path | None) -> dict[str, Any]:
    if file and file.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"{file} has more than {MAX_CONFIG_BYTES:,} bytes")
    try:
        return dict(yaml.load(file.read_bytes(), _Loader) or {}) if file else {}
    except (OSError, yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {file}: {describe(error):.200}") from error


def _wrappers(value: Any, config: Path | None) -> list[tuple[str, dict[str, Any]]]:
    """Each wrapper's dotted name and its arguments, from the innermost outwards."""
    found = []
    for entry in value if isinstance(value, list) else [value] if value else []:
        name, arguments = (
            next(iter(entry.items())) if entry and type(entry) is dict else (entry, {})
        )
        if not (isinstance(name, str) and isinstance(arguments or {}, dict)):
            raise InputError(f"{config}: {entry!r:.80} is no wrapper's name with its arguments")
        found.append((name, arguments or {}))
    return found

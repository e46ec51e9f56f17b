"""The files that a teacher consists of. Importing this loads no heavy library."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from policies.formats import sb3_files
from wae_support.errors import InputError, describe
from wae_support.files import digest, visible_files
from wae_support.importing import import_extra


def existing_path(name: str | Path) -> Path | None:
    """Absolute, but with links unresolved, since a link's name says what its file is."""
    path = Path(os.path.abspath(Path(name).expanduser()))  # noqa: PTH100
    if not str(name):
        return None
    # Stable-Baselines3 adds the suffix itself, and the RL Zoo has a folder of the same name.
    agent = Path(f"{path}.zip")
    if not (path.is_file() or (path / "saved_model.pb").exists()) and agent.is_file():
        return agent
    if not path.exists():
        return None
    return path.parent if path.name == "saved_model.pb" else path


def runs_code(path: Path) -> bool:
    """Whether the file is of Stable-Baselines3 or PyTorch, which unpickle what they load."""
    return path.suffix.lower() in (".zip", ".pt", ".pth", ".pt2") and not path.is_dir()


def teacher_files(path: Path) -> list[Path]:
    """All that belongs to the teacher at `path`, relative to the folder above it."""
    if path.is_dir():
        return [Path(path.name, name) for name in visible_files(path)]
    return [Path(path.name), *companions(path)]


def files_digest(path: Path) -> str:
    digests = [digest(path), *(digest(path.parent / name) for name in companions(path))]
    return hashlib.sha256("".join(digests).encode()).hexdigest() if digests[1:] else digests[0]


def companions(path: Path) -> list[Path]:
    """The other files that a model file reads, relative to its folder."""
    if path.is_dir():
        return []
    if path.suffix.lower() == ".zip":
        return [file.relative_to(path.parent) for file in sb3_files.side_files(path) if file]
    return _external_data(path) if path.suffix.lower() == ".onnx" else []


def _external_data(path: Path) -> list[Path]:
    onnx = import_extra("onnx", "onnx")

    def locations(message: Any) -> Iterator[str]:
        if isinstance(message, onnx.TensorProto):
            yield from (entry.value for entry in message.external_data if entry.key == "location")
            return
        for field, value in message.ListFields():
            if field.message_type:
                for part in value if isinstance(value, Sequence) else [value]:
                    yield from locations(part)

    try:
        found = sorted(map(Path, set(locations(onnx.load(path, load_external_data=False)))))
    except DecodeError as error:
        raise InputError(f"cannot load the teacher {path}: {describe(error):.300}") from error
    for name in found:
        if name.is_absolute() or ".." in name.parts or not (path.parent / name).is_file():
            raise InputError(f"{path} needs the file {name}, in its own folder")
    return found

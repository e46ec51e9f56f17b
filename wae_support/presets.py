"""The flagfiles that are shipped."""

from collections.abc import Iterable
from pathlib import Path

from wae_support.command import read_flagfile

_INSTALLED = Path(__file__).with_name("flags")
FOLDER = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[1] / "flags"


def preset_lines(names: Iterable[str]) -> list[str]:
    """The flags of those presets that exist, in order. A name is never taken for a path."""
    found = {p.relative_to(FOLDER).with_suffix("").as_posix(): p for p in FOLDER.rglob("*.flags")}
    return [line for name in names if name in found for line in read_flagfile(found[name])]

"""The user's video files, as small frames to put behind a scene."""

import functools
import itertools
from pathlib import Path

import numpy as np

from wae_support.errors import InputError
from wae_support.importing import import_extra

ENDINGS = (".avi", ".gif", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm")
MAX_FRAMES = 20_000  # of all files together


@functools.cache
def load_clips(place: str, size: int) -> list[np.ndarray]:
    """The opening frames [T, size, size, 3] of a file, or of each video in and below a folder."""
    root = Path(place).expanduser()
    found = (path for path in root.rglob("[!.]*") if path.suffix.lower() in ENDINGS)
    files = [root] if root.is_file() else sorted(path for path in found if path.is_file())
    if not 0 < len(files) <= MAX_FRAMES:
        raise InputError(f"{place}: not a video, or a folder with 1 to {MAX_FRAMES:,} videos")
    return [_decode(file, size, MAX_FRAMES // len(files)) for file in files]


def _decode(path: Path, size: int, most: int) -> np.ndarray:
    av = import_extra("av", "dmc")
    try:
        # A playlist could otherwise send FFmpeg to the network.
        with av.open(str(path.resolve()), options={"protocol_whitelist": "file"}) as container:
            frames = itertools.islice(container.decode(video=0), most)
            return np.stack([f.to_ndarray(width=size, height=size, format="rgb24") for f in frames])
    except (av.FFmpegError, IndexError, ValueError) as error:
        raise InputError(f"{path}: not a video that FFmpeg can read") from error

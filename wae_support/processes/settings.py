"""Where the user's code runs, and for how long. Importing this loads no heavy library."""

from __future__ import annotations

import dataclasses
import os

from wae_support.settings import Checked, setting


@dataclasses.dataclass(frozen=True)
class HostSettings(Checked):
    python: str | None = setting(
        None, "Run the environment and the teacher in this interpreter, which needs only numpy."
    )
    hang_seconds: float | None = setting(
        None,
        "Stop a step of the environment or the teacher after this long; by default 60.",
        low=0.1,
        compared=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        path = os.path.expanduser(self.python or "")  # noqa: PTH111
        if os.sep in path or os.path.isdir(path):  # noqa: PTH112
            # Workers have other working directories. Links stay, as a venv's python is one.
            object.__setattr__(self, "python", os.path.abspath(path))  # noqa: PTH100

"""Progress on standard error: a bar with the time left on a terminal, and plain lines in a log."""

import contextlib
import sys
import time
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

LOG_SECONDS = 20  # between two lines of progress in a log


class Reporter:
    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet

    def say(self, text: str) -> None:
        if not self._quiet:
            tqdm.write(text, file=sys.stderr)

    def show(self, result: str) -> None:
        """On standard output, at once."""
        if result and not self._quiet:
            print(result, flush=True)

    def bar(self, what: str, total: int | None, unit: str, done: int = 0) -> Any:
        """A context that gives a tqdm bar, or the part of one that a log needs."""
        if self._quiet or not sys.stderr.isatty():
            self.say(f"{what}: up to {total} {unit}s" if total else what)
            return contextlib.nullcontext(_LogBar(self.say, what, total, unit, done))
        return tqdm(
            desc=f"{what:<18}",
            total=total,
            initial=done,
            unit=unit,
            dynamic_ncols=True,
            smoothing=0.1,
        )


class _LogBar:
    def __init__(
        self, say: Callable[[str], None], what: str, total: int | None, unit: str, done: int
    ) -> None:
        self.n, self.total = done, total
        self._say, self._what, self._unit, self._postfix = say, what, unit, ""
        self._began = self._said = time.monotonic()

    def set_postfix_str(self, text: str, refresh: bool = True) -> None:
        self._postfix = text and f", {text}"

    def update(self, count: int = 1) -> None:
        self.n += count
        if (now := time.monotonic()) - self._said >= LOG_SECONDS:
            self._said, of = now, f" of {self.total}" if self.n <= (self.total or 0) else ""
            done = f"{self.n}{of} {self._unit}s in {now - self._began:.0f} s"
            self._say(f"{self._what}: {done}{self._postfix}")

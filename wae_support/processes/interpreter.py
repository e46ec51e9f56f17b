"""The user's own Python, as a process that this one calls."""

import contextlib
import importlib.util
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from wae_support.errors import InputError, RunError
from wae_support.importing import is_installed
from wae_support.processes import activity, hangs, lifetimes, wire
from wae_support.processes.channel import Channel, HungUp
from wae_support.processes.hosts import GREETING, Host
from wae_support.quiet import OWN_VARIABLES

EXIT_SECONDS = 2.0  # for it to end on its own, once its simulators are closed
BUFFER_BYTES = 2**22
_BOOTSTRAP = Path(__file__).with_name("bootstrap.py")
_ERRORS = {kind.__name__: kind for kind in (InputError, RunError, activity.OutOfTime)}


class Interpreter(Host):
    """It has a process group of its own, no standard input, and prints on our standard error."""

    def __init__(self, python: str, polls: bool = True) -> None:
        """Polling makes an exchange quicker, and keeps a second core busy."""
        self._python, self._last_words = python, f"{python} has been stopped"
        self._released: list[int] = []
        self._is_busy = False
        with contextlib.ExitStack() as theirs:
            self._start(_executable(python), polls, theirs)
        # Only in the main thread does the call that this process has marked get interrupted.
        self._watches = hangs.Watch(self._record), hangs.Watch(activity.record, hangs.MAX_GAP)
        references: Any = {Handle: lambda handle: handle._number}
        host = weakref.ref(self)
        self._codec = wire.Codec(references, lambda number: Handle(host(), number))
        self._channel = Channel(self._socket, polls)
        try:
            with activity.Running(activity.MAKING):
                self._await_greeting()
        except BaseException:
            self._end()
            raise

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.ask(function, None, arguments)

    def create(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.ask(function, None, arguments, keeps=True)

    def close(self) -> None:
        if self._end.alive:
            self._socket.shutdown(socket.SHUT_RDWR)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(EXIT_SECONDS)
            self._end()
        self._is_busy = True

    def begin(self, target: Any, method: str, *arguments: Any) -> Callable[[], Any]:
        self._send(target._number, method, arguments)
        return self._answer

    def ask(self, target: Any, method: str | None, arguments: Any, keeps: bool = False) -> Any:
        """`target` is a function, or the number of a handle."""
        self._send(target, method, arguments, keeps)
        return self._answer()

    def _send(self, target: Any, method: str | None, arguments: Any, keeps: bool = False) -> None:
        if self._is_busy:  # the last call was given up, and its answer would pass for this one's
            self._end()
            raise RunError(self._last_words)
        released, self._released = self._released, []
        request = self._codec.encode((target, method, wire.stacked(arguments), keeps, released))
        self._record[activity.CUTOFF], self._is_busy = activity.record[activity.CUTOFF], True
        self._channel.send(request)

    def _answer(self) -> Any:
        try:
            error, result = self._codec.decode(self._channel.receive(self._look))
        except HungUp:
            self._last_words = self._death()
            raise RunError(self._last_words) from None
        except BaseException as stop:
            self._last_words = str(stop) or self._last_words
            self._end()
            raise
        self._is_busy = False
        if error:
            name, text, trace = error
            raised = (_ERRORS.get(name) or type(name, (Exception,), {}))(text)
            raised.add_note(f"In {self._python}:\n{trace}")
            raise raised
        return result

    def _start(self, executable: str, polls: bool, theirs: contextlib.ExitStack) -> None:
        self._socket, connection = socket.socketpair()
        reader, writer = os.pipe()
        theirs.enter_context(connection)
        theirs.callback(os.close, reader)
        for end in (self._socket, connection):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
        # Python's own timeouts would cost two more system calls for each message.
        poll = struct.pack("ll", 0, int(1e6 * hangs.POLL_SECONDS))
        self._socket.settimeout(None)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, poll)
        file = theirs.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        file.write(bytes(activity.SIZE))
        self._record, is_ours = activity.new_record(file.fileno()), executable == sys.executable
        shared = connection.fileno(), file.fileno()
        given = _roots(), _folders(is_ours), *shared, polls
        script = (
            f"ours = {{}}; exec(open({str(_BOOTSTRAP)!a}).read(), ours); ours.pop('main'){given!a}"
        )
        try:
            self._process = subprocess.Popen(
                [executable, "-u", "-c", script],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=(*shared, reader),
                env=None if is_ours else _environment(),
                start_new_session=True,
            )
        except OSError as error:
            os.close(writer)
            raise InputError(f"--python={self._python} does not start: {error.strerror}") from error
        self._end = weakref.finalize(self, _end, self._process, self._socket, writer, os.getpid())
        lifetimes.tie(reader, -self._process.pid)

    def _await_greeting(self) -> None:
        said = None
        while said is None:
            self._refuse_hang()
            with contextlib.suppress(BlockingIOError):
                said = self._socket.recv(wire.MAX_TEXT)
        if said != GREETING:
            reason = " ".join(said.decode(errors="replace").split())
            raise InputError(f"--python={self._python} {reason or 'is no working Python'}")

    def _look(self) -> None:
        if self._process.poll() is not None:  # a fork of it holds the connection open
            raise HungUp
        self._refuse_hang()

    def _refuse_hang(self) -> None:
        for watch in self._watches:
            if hang := watch.hang():
                raise RunError(hang)

    def _death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        status = self._process.returncode
        self._end()
        busy = [record for record in (self._record, activity.record) if record[activity.KIND]]
        what = "closed the connection to it" if status is None else hangs.death(status)
        return f"{activity.place(busy[0]) if busy else self._python} {what}"


class Handle:
    """An object in the interpreter, which is let go with this one. Its methods can be called."""

    __slots__ = ("_host", "_number")

    def __init__(self, host: Any, number: int) -> None:
        self._host, self._number = host, number

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)
        return lambda *arguments: self._host.ask(self._number, method, arguments)

    def close(self) -> None:
        """An interpreter that has died or hangs has nothing to lose by now."""
        with contextlib.suppress(RunError):
            self._host.ask(self._number, "close", ())

    def __call__(self, *arguments: Any) -> Any:
        return self._host.ask(self._number, None, arguments)

    def __reduce__(self) -> Any:
        """It means nothing in another process."""
        return type(None), ()

    def __del__(self) -> None:
        self._host._released.append(self._number)


def _end(process: subprocess.Popen, connection: socket.socket, writer: int, owner: int) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    connection.close()
    os.close(writer)


def _executable(python: str) -> str:
    """Links stay unresolved: a virtual environment's python is one."""
    found = shutil.which(str(Path(python, "bin", "python")) if Path(python).is_dir() else python)
    if not found:
        raise InputError(f"--python={python} is no program, nor an environment with bin/python")
    return found


def _roots() -> list[str]:
    """The folders that hold our packages. Ray puts each in one of its own."""
    specs = map(importlib.util.find_spec, wire.PACKAGES)
    return [str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin]


def _folders(is_ours: bool) -> list[str]:
    """Added to its path: the folder of the running script, as if that script ran there."""
    return sys.path if is_ours else [folder for folder in sys.path[:1] if not is_installed(folder)]


def _environment() -> dict[str, str]:
    """The user's variables, without those that lead to our packages or configure them."""
    variables = dict(os.environ)
    for name in ("PYTHONHOME", "PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__"):
        variables.pop(name, None)
    for name, ours in OWN_VARIABLES.items():
        if variables.get(name) in ours:
            del variables[name]
    folders = variables.pop("PYTHONPATH", "").split(os.pathsep)
    if kept := [folder for folder in folders if folder and not is_installed(folder)]:
        variables["PYTHONPATH"] = os.pathsep.join(kept)
    return variables

"""Connects to Ray, or starts a private one, and sends the user's code along."""

import contextlib
import logging
import os
import secrets
import socket
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from wae_mdp.parallel.episode_job import ONE_THREAD, environment
from wae_support.errors import InputError, describe
from wae_support.importing import import_extra, own_code

LOCAL = "local"
CONNECT_SECONDS = 10
MAX_LOSSES = 10  # of one piece of work, before it counts as failed
# With usage reports off, Ray's head still asks the clouds' metadata servers where it runs, and
# reports that reports are off. Under a proxy without a host, those requests fail before they open
# a socket.
_NO_HTTP = {"http_proxy": "http://", "https_proxy": "http://", "no_proxy": "localhost"}
# For the processes of a Ray that keeps to this machine. Ray reads the first one on import.
PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"} | _NO_HTTP


@contextlib.contextmanager
def connected(address: str, workers: int | None, code: Iterable[str] = ()) -> Iterator[Any]:
    """Yields the `ray` module. Call it once the user's modules have been imported.

    `code` lists those that another interpreter has imported.
    """
    local = address == LOCAL
    if address not in (LOCAL, "auto"):
        _require_listening(address)
    variables = dict(ONE_THREAD)
    modules = sorted({*own_code(), *code})
    options: dict[str, Any] = {"runtime_env": {"env_vars": variables, "py_modules": modules}}
    if local:
        variables |= {name: os.getenv(name, os.getenv(name.upper(), "")) for name in _NO_HTTP}
        options |= {"include_dashboard": False, "num_cpus": workers}
        options["runtime_env"].pop("py_modules")  # its workers have our import path
    warnings.filterwarnings("ignore", module="ray")
    try:
        # Without a token, Ray would write one into the user's home.
        with environment(PRIVATE | {"RAY_AUTH_TOKEN": secrets.token_hex()} if local else {}):
            ray = import_extra("ray", "ray")
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
            except (ConnectionError, RuntimeError, ValueError) as error:
                raise InputError(f"cannot use Ray at {address}: {describe(error)}") from error
        yield ray
    finally:
        if "ray" in sys.modules:
            sys.modules["ray"].shutdown()


def _require_listening(address: str) -> None:
    """Ray itself would try for many minutes."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16) or "/" in host:
        raise InputError(f"--ray_address takes HOST:PORT, auto or local, not {address!r}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"no Ray head answers at {address}: {describe(error)}") from error


def cores(ray: Any) -> int:
    return max(1, int(ray.cluster_resources().get("CPU", 0)))

"""Keeps the start-up chatter of TensorFlow and gym off the terminal."""

import contextlib
import importlib
import logging
import os
import sys
from collections.abc import Iterator

from absl.logging import get_absl_logger

from wae_support.importing import ignore_library_warnings

# LLVM's costly passes take a quarter of XLA's time to compile, and make no update faster.
XLA_QUICK = "--xla_llvm_disable_expensive_passes=true --xla_backend_optimization_level=1"
# What commands set, and the user's own interpreter must not inherit. JAX aborts on a flag that it
# does not know. Keras' documentation has users write 1.
OWN_VARIABLES = {
    "XLA_FLAGS": (XLA_QUICK, "--xla_cpu_multi_thread_eigen=false"),
    "TF_USE_LEGACY_KERAS": ("True",),
}


def import_quietly(*modules: str) -> None:
    """Imports noisy libraries. A command calls this before it imports code that needs them."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # runs may share a GPU
    os.environ.setdefault("XLA_FLAGS", XLA_QUICK)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if "tensorflow" not in sys.modules:  # TF-Agents' agents need Keras 2; Keras 3 takes a second
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "True")
    with _no_standard_error():
        for module in modules:
            importlib.import_module(module)
        if tf := sys.modules.get("tensorflow"):  # XLA announces its first compilation
            tf.function(lambda: tf.constant(0), jit_compile=True, autograph=False)()
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    ignore_library_warnings()


@contextlib.contextmanager
def without_absl_warnings() -> Iterator[None]:
    """A filter, since absl's logger remembers the levels that it has already let through."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    get_absl_logger().addFilter(is_error)
    try:
        yield
    finally:
        get_absl_logger().removeFilter(is_error)


@contextlib.contextmanager
def _no_standard_error() -> Iterator[None]:
    """Works on the descriptor: TensorFlow's C++ side logs before it reads any setting."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as sink:  # noqa: PTH123
            os.dup2(sink.fileno(), 2)
            yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)

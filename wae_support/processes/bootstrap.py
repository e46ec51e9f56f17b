"""The script that starts the user's interpreter. Any version of Python must be able to parse it.

Our modules are imported there under a private package. So nothing is added to that interpreter's
path, and the user may have packages that are named like ours.
"""

import os
import sys

PRIVATE = "_wae_mdp"
PACKAGES = ("wae_support", "policies", "reinforcement_learning")


def _refuse(connection, reason):  # type: (int, str) -> None
    os.write(connection, reason.encode("utf-8", "replace"))
    sys.exit(0)


def _import_privately(roots):  # type: (list[str]) -> None
    import builtins
    import types
    from importlib import machinery

    def own_import(name, scope=None, local=None, names=(), level=0):  # type: ignore[no-untyped-def]
        top = name.partition(".")[0]
        if level or top not in PACKAGES:
            return __import__(name, scope, local, names, level)
        module = __import__(PRIVATE + "." + name, scope, local, names)
        return module if names else getattr(module, top)

    class Loader(machinery.SourceFileLoader):
        def exec_module(self, module):  # type: ignore[no-untyped-def]
            module.__builtins__ = dict(vars(builtins), __import__=own_import)
            if module.__name__.count(".") > 1:  # a package's root only prepares for TensorFlow
                machinery.SourceFileLoader.exec_module(self, module)

    class Finder:
        def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
            spec = name.startswith(PRIVATE + ".") and machinery.PathFinder.find_spec(name, path)
            if spec:
                spec.loader = Loader(name, spec.origin)
            return spec or None

    sys.modules[PRIVATE] = types.ModuleType(PRIVATE)
    sys.modules[PRIVATE].__path__ = roots
    sys.meta_path.insert(0, Finder())


def main(roots, folders, connection, record, polls):  # type: (list[str], list[str], int, int, bool) -> None
    if sys.version_info < (3, 9):  # noqa: UP036
        _refuse(connection, "is Python " + sys.version.split()[0] + "; 3.9 or later is needed")
    first = [sys.path.pop(0)] if sys.path[0] == "" else []  # so that no file hides what we import
    try:
        __import__("numpy")
    except ImportError as error:
        _refuse(connection, "cannot import numpy: " + str(error))
    _import_privately(roots)
    guest = __import__(PRIVATE + ".wae_support.processes.guest", fromlist=["serve"])
    sys.path[:] = first + sys.path + [folder for folder in folders if folder not in sys.path]
    guest.serve(connection, record, polls)

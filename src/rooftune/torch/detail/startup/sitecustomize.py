"""Python runs this at start-up, since `rooftune trace` puts its folder on PYTHONPATH. It waits for `import torch`.

Every Python that the traced command starts runs it, so it imports nothing new, and Python 3.6 can parse it.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_FOLDER = os.path.dirname(__file__)  # noqa: PTH120
_PACKAGE = "_rooftune_detail"


class AfterImport:
    """An import finder that calls a function once a module has run. Other finders find the module."""

    def __init__(self) -> None:
        self.is_rooftunes = False
        """Whether this is the recorder's finder, of which a process needs only one."""
        self.actions: dict[str, Callable[[ModuleType], object]] = {}
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name not in self.actions or name in self._finding:
            return None
        from importlib.util import find_spec

        self._finding.add(name)
        try:
            spec = find_spec(name)
        finally:
            self._finding.discard(name)
        if spec and hasattr(spec.loader, "exec_module") and hasattr(spec.loader, "__dict__"):
            self._follow(spec.loader)
        return spec

    def _follow(self, loader: "Any") -> None:
        run = loader.exec_module

        def exec_module(module: "ModuleType") -> None:
            run(module)
            if module.__name__ in self.actions:
                vars(loader).pop("exec_module", None)
                self.actions.pop(module.__name__)(module)

        loader.exec_module = exec_module


def _start_recorder(finder: AfterImport, folder: str, tracer: "str | None") -> None:
    """Loads the parent folder as a package of its own, since this Python may have no rooftune, or another version."""
    from importlib import import_module

    package = sys.modules[_PACKAGE] = type(sys)(_PACKAGE)
    package.__path__ = [os.path.dirname(_FOLDER)]  # noqa: PTH120
    try:
        import_module(_PACKAGE + ".probes").install(folder, tracer, finder.actions)
    except Exception as error:
        import_module(_PACKAGE + ".journal").Journal(folder).note("failed", repr(error))


def _run_users_sitecustomize() -> None:
    """Python imports one module of this name. If there is none, the ImportError is the one that it expects."""
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    del sys.modules["sitecustomize"]
    __import__("sitecustomize")


def watch(folder: str, tracer: "str | None" = None) -> None:
    """`tracer` is the path of the native library, where that was not preloaded."""
    if any(getattr(each, "is_rooftunes", False) for each in sys.meta_path):  # It may be another install's.
        return
    finder = AfterImport()
    finder.is_rooftunes = True
    sys.meta_path.insert(0, finder)
    if hasattr(sys.modules.get("torch"), "nn"):
        _start_recorder(finder, folder, tracer)
    else:
        finder.actions["torch"] = lambda module: _start_recorder(finder, folder, tracer)


def _main() -> None:
    if sys.hexversion >= 0x030A0000 and "ROOFTUNE_DETAIL" in os.environ:
        watch(os.environ["ROOFTUNE_DETAIL"])
    _run_users_sitecustomize()


if __name__ == "sitecustomize":
    _main()

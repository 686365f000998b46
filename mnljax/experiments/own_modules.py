"""The user's modules beside an experiment file, as they are now and whatever else is imported."""

import builtins
import importlib.util
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader, all_suffixes
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from mnljax.tracebacks import is_installed


class OwnModules:
    """The modules in a folder, imported afresh. `sys.modules` has one folder's at a time."""

    _switching = threading.RLock()

    def __init__(self, folder: Path) -> None:
        importlib.invalidate_caches()
        self._folder, self._modules = folder, dict[str, ModuleType]()
        self._names = {entry.stem for entry in folder.iterdir() if _is_users_module(entry)}

    @contextmanager
    def importable(self) -> Iterator[None]:
        """They stay importable afterwards, unless they hide modules of the calling program."""
        if self in sys.meta_path:
            yield
            return
        with self._switching:
            for other in [finder for finder in sys.meta_path if isinstance(finder, OwnModules)]:
                other._withdraw()
            hidden = self._pop_modules()
            sys.modules.update(self._modules)
            sys.meta_path.insert(0, self)
            try:
                yield
            finally:
                if hidden:
                    self._withdraw()
                    sys.modules.update(hidden)

    def module(self, stem: str) -> ModuleType:
        """A file that `import` cannot reach, such as one named like a library, gets an alias."""
        if stem in self._names and not (self._folder / stem / "__init__.py").exists():
            return importlib.import_module(stem)
        alias = "file:" + stem.replace(".", ":")
        if alias not in sys.modules:
            self._names.add(alias)
            loader = _Source(alias, str(self._folder / f"{stem}.py"), self)
            spec: Any = importlib.util.spec_from_loader(alias, loader)
            sys.modules[alias] = importlib.util.module_from_spec(spec)
            loader.exec_module(sys.modules[alias])
        return sys.modules[alias]

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in self._names:
            return None
        spec = PathFinder.find_spec(name, path or [str(self._folder)])
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Source(name, spec.loader.path, self)
        return spec

    def _pop_modules(self) -> dict[str, ModuleType]:
        own = [name for name in list(sys.modules) if name.partition(".")[0] in self._names]
        return {name: sys.modules.pop(name) for name in own}

    def _withdraw(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
            self._modules = self._pop_modules()


class _Source(SourceFileLoader):
    def __init__(self, name: str, path: str, code: OwnModules) -> None:
        super().__init__(name, path)
        self._code = code

    def get_code(self, fullname: str) -> CodeType:
        """Never from a .pyc file, which misses an edit that keeps the size and the second."""
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        # An import inside a function may run after another folder has been loaded.
        own_import = self._code.importable()(builtins.__import__)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": own_import}
        super().exec_module(module)


def _is_users_module(entry: Path) -> bool:
    name = entry.stem
    if "." in name or name in ("mnljax", "__main__") or _is_library(sys.modules.get(name)):
        return False
    if entry.name != name:
        return entry.suffix in all_suffixes()
    try:
        if (entry / "__init__.py").exists():
            return True
    except OSError:
        return False
    # As in Python, a folder with no __init__.py gives way to a real module anywhere.
    elsewhere = PathFinder.find_spec(name)
    return entry.is_dir() and not (elsewhere and elsewhere.origin)


def _is_library(module: ModuleType | None) -> bool:
    if module is None:
        return False
    file = getattr(module, "__file__", None)
    places = [file] if file else list(getattr(module, "__path__", []))
    return all(map(is_installed, places))

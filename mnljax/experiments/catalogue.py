"""The agents and environments that an experiment file can name."""

import builtins
import difflib
import importlib.util
import inspect
import pkgutil
import re
import site
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader, all_suffixes
from operator import attrgetter
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from mnljax import agents, envs

# These take functions or environments, which a file cannot hold, or return no environment.
_PYTHON_ONLY = (
    *("on_grid", "flattened", "from_prior", "misspecified", "with_features"),
    *("model_from_arrays", "shelves", "truth_of", "takes_pieces"),
)

# Parameters for which a list is the value, and not a sweep axis.
ARRAYS = {
    *("features", "successors", "rewards", "theta", "mask", "offsets", "outcome_rewards"),
    *("transitions", "parents", "local_actions", "arms", "psi", "phi", "matrices", "base"),
    *(
        "A",
        "B",
        "Q",
        "R",
        "noise_covariance",
        "initial_state",
        "penalty",
        "attributes",
        "prices",
        "inventory",
    ),
}


def _factories(package: Any) -> dict[str, Callable]:
    found = {name: getattr(package, name) for name in package.__all__ if name not in _PYTHON_ONLY}
    return {name: value for name, value in found.items() if inspect.isfunction(value)}


AGENTS, ENVS = _factories(agents), _factories(envs)


def _bare(name: str) -> str:
    """UCRL-MNL+, RiverSwim and ucrl_mnl_plus are all names as people write them."""
    return re.sub(r"[\W_]", "", name.replace("+", "plus")).casefold()


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """A message that gives the nearest valid spelling, or all if none is near."""
    by_bare = {_bare(option): option for option in known}
    nearest = difflib.get_close_matches(_bare(name), by_bare, n=1)
    if nearest:
        return f"unknown {what} {name!r}; did you mean {by_bare[nearest[0]]!r}?"
    return f"unknown {what} {name!r}; the choices are {', '.join(by_bare.values()) or 'none'}"


class Finder:
    """What one load of an experiment file names. It imports each of the user's modules once."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._code = folder, cache(_Code)

    def find(self, what: str, name: str, builtin: dict[str, Callable]) -> Callable:
        """A built-in factory, or the user's as `module:name` or `file.py:name`."""
        if ":" not in name and "." not in name:
            by_bare = {_bare(option): factory for option, factory in builtin.items()}
            if _bare(name) not in by_bare:
                raise ValueError(unknown(what, name, builtin))
            return by_bare[_bare(name)]
        file, is_file, attribute = name.rpartition(".py:")
        path = self.folder / f"{file}.py"
        try:
            code = self._code(path.parent.resolve() if is_file else self.folder)
            with code.importable():
                if is_file:
                    found = attrgetter(attribute)(code.module(path.stem))
                else:
                    found = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, SyntaxError, OSError, ValueError) as error:
            raise ValueError(f"cannot import {name!r} from {self.folder}: {error}") from None
        return found if callable(found) else lambda: found


class _Code:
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
            for other in [finder for finder in sys.meta_path if isinstance(finder, _Code)]:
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
    def __init__(self, name: str, path: str, code: _Code) -> None:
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
    homes = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return all(any(Path(place).is_relative_to(home) for home in homes) for place in places)


def parameters(factory: Callable) -> dict[str, inspect.Parameter]:
    listed = inspect.signature(factory).parameters
    return {name: one for name, one in listed.items() if not name.startswith("_")}


def listing() -> str:
    """Everything built in, with its parameters. Those shown with no value must be given."""
    lines = []
    for heading, builtin in ("Agents", AGENTS), ("Environments", ENVS):
        lines += [f"{heading}:", ""]
        for name, factory in builtin.items():
            shown = [
                own if one.default is one.empty else f"{own}={_default(one.default)}"
                for own, one in parameters(factory).items()
                if own != "key"
            ]
            summary = (inspect.getdoc(factory) or "").partition("\n")[0]
            lines += [f"  {name}({', '.join(shown)})", f"      {summary}"]
        lines.append("")
    return "\n".join(lines)


def _default(value: Any) -> str:
    return "auto" if value is None else str(value).lower()

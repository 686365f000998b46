"""The agents and environments that an experiment file can name."""

import inspect
import pkgutil
from annotationlib import Format
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any

from mnljax import agents, envs
from mnljax.experiments.own_modules import OwnModules
from mnljax.validation import bare, unknown

# These take functions or environments, which a file cannot hold, or return no environment.
_PYTHON_ONLY = (
    *("on_grid", "flattened", "from_prior", "misspecified", "with_features"),
    *("model_from_arrays", "shelves", "truth_of", "in_episode", "takes_pieces", "with_room"),
)

# Parameters for which a list is the value, and not a sweep axis.
ARRAYS = {
    *("features", "successors", "rewards", "theta", "mask", "offsets", "outcome_rewards"),
    *("reward_range", "items", "envs", "customers"),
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


ENVS, NAMED_AGENTS = _factories(envs), _factories(agents)
# Without the wrappers, which need another agent.
PLAIN_AGENTS = {name: x for name, x in NAMED_AGENTS.items() if "agent" not in x.__annotations__}
BANDIT_AGENTS, CONTINUING_AGENTS = (
    {name: x for name, x in PLAIN_AGENTS.items() if x.__module__.endswith(module)}
    for module in ("bandits", "continuing")
)
AGENTS = {  # for episodic MDPs
    name: x for name, x in PLAIN_AGENTS.items() if name not in BANDIT_AGENTS | CONTINUING_AGENTS
}


class Finder:
    """What one load of an experiment file names. It imports each of the user's modules once."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._code = folder, cache(OwnModules)

    def find(self, what: str, name: str, builtin: dict[str, Callable]) -> Callable:
        """A built-in factory, or the user's as `module:name` or `file.py:name`."""
        if ":" not in name and "." not in name:
            by_bare = {bare(option): factory for option, factory in builtin.items()}
            if bare(name) not in by_bare:
                raise ValueError(unknown(what, name, builtin))
            return by_bare[bare(name)]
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


def parameters(factory: Callable) -> dict[str, inspect.Parameter]:
    # A user's annotations may name types that only a type checker imports.
    listed = inspect.signature(factory, annotation_format=Format.FORWARDREF).parameters
    return {name: one for name, one in listed.items() if not name.startswith("_")}


def listing() -> str:
    """Everything built in, with its parameters. Those shown with no value must be given."""
    lines = []
    for heading, builtin in ("Agents", NAMED_AGENTS), ("Environments", ENVS):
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

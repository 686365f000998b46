"""Write api.md from the docstrings: python docs/build_api.py"""

import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mnljax as mj

PAGE = Path(__file__).with_name("api.md")
MODULES = {
    "mj": mj,
    **{f"mj.{name}": getattr(mj, name) for name in ("envs", "agents", "kernels", "interop")},
    **{f"mj.{name}": getattr(mj, name) for name in ("analysis", "plot", "family", "planning")},
    "mj.models": mj.models,
    "mj.agents.theory": mj.agents.theory,
}


def public(module: Any) -> dict[str, Any]:
    own = [k for k, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__]
    members = {name: getattr(module, name) for name in getattr(module, "__all__", own)}
    return {name: x for name, x in sorted(members.items()) if callable(x) and name[0] != "_"}


def signature(member: Any) -> str:
    listed = inspect.signature(member).parameters.values()
    bare = [x.replace(annotation=x.empty) for x in listed if x.name not in ("self", "_kind")]
    return str(inspect.Signature(bare))


def docstring(member: Any) -> str:
    """As Markdown. A dataclass with no docstring has its signature there, which does not count."""
    text = inspect.getdoc(member) or ""
    paragraphs = [] if text.startswith(f"{member.__name__}(") else text.split("\n\n")
    return "\n\n".join(
        f"```text\n{x}\n```" if x.startswith(("Args:", "Returns:", ">>>")) else x
        for x in paragraphs
    )


def entry(name: str, member: Any) -> Iterator[str]:
    call = textwrap.fill(name + signature(member), 96, subsequent_indent="    ")
    yield from (f"### `{name}`", f"```text\n{call}\n```", docstring(member))
    if inspect.isclass(member):
        yield "\n".join(methods(member))


def methods(kind: type) -> Iterator[str]:
    for name, member in vars(kind).items():
        function = getattr(member, "fget", member)
        if name[0] != "_" and name != "replace" and inspect.isfunction(inspect.unwrap(function)):
            called = (
                ""
                if isinstance(member, property)
                else signature(getattr(function, "__func__", function))
            )
            if function.__doc__:
                yield f"- `{name}{called}`: {' '.join(function.__doc__.split())}"


def page() -> str:
    links = ", ".join(f"[`{name}`](#{name.replace('.', '')})" for name in MODULES)
    parts, seen = (
        ["# API reference", f"Built from the docstrings by `docs/build_api.py`: {links}."],
        set(),
    )
    for prefix, module in MODULES.items():
        parts += [f"## `{prefix}`", docstring(module)]
        for name, member in public(module).items():
            if member not in seen:
                seen.add(member)
                parts += entry(f"{prefix}.{name}", member)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

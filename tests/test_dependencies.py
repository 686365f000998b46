import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def canonical(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def test_every_library_that_the_source_imports_is_declared():
    declared, providers = set(map(canonical, PROJECT["dependencies"])), packages_distributions()
    for file in (ROOT / "mnljax").rglob("*.py"):
        extras = PROJECT["optional-dependencies"].keys() if file.parent.name == "interop" else ()
        for module in set(imported_by(file)) - sys.stdlib_module_names - {"mnljax", *extras}:
            assert declared & set(map(canonical, providers[module])), f"{file} imports {module}"


def test_whatever_the_tests_install_has_a_lowest_version():
    needed = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["test"]
    assert [requirement for requirement in needed if ">=" not in requirement] == []


@pytest.mark.parametrize(
    ("name", "broken"),
    [("xarray", "2025.1.0"), ("xarray", "2025.7.1"), ("jax", "0.10.0"), ("jax", "0.10.1")],
)
def test_releases_that_are_known_to_fail_are_excluded(name, broken):
    declared = map(Requirement, PROJECT["dependencies"])
    assert broken not in next(one for one in declared if one.name == name).specifier

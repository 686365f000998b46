"""The user's modules that a file names are those beside it, as they are now."""

import compileall
import importlib
import os
import pickle
import sys

import pytest

import mnljax as mj

CUSTOM = """\
import mnljax as mj
{imports}

class Own(mj.agents.Agent):
    value: float = VALUE

    def init(self, model): ...
    def plan(self, key, model, state): ...
    def update(self, model, state, trajectory): ...

    def late(self):
        from late import VALUE
        return VALUE
"""
IMPORTS = {
    "custom.py": "VALUE = {}",
    "helper.py": "from helper import VALUE",
    "package/inner.py": "from package import VALUE",
    "plain/inner.py": "from plain.inner import VALUE",
}


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    yield
    for name in ("custom", "helper", "late", "package", "package.inner", "plain", "plain.inner"):
        sys.modules.pop(name, None)


def write(folder, value, source="helper.py"):
    """Every file has one modification time, as after edits within a second."""
    texts = dict.fromkeys([source, "late.py"], f"VALUE = {value}") | {
        "custom.py": CUSTOM.format(imports=IMPORTS[source].format(value)),
        "package/__init__.py": "from .inner import VALUE",
    }
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        os.utime(folder / name, (10**9, 10**9))


def load(folder, *names, options=""):
    tables = (f"[agents.a{i}]\nname = '{name}'\n{options}\n" for i, name in enumerate(names))
    top = "seeds = 1\nepisodes = 1\nenv.name = 'riverswim'\n"
    (folder / "e.toml").write_text(top + "".join(tables))
    return list(mj.load_experiment(folder / "e.toml").agents.values())


@pytest.mark.parametrize("name", ["custom:Own", "custom.py:Own"])
@pytest.mark.parametrize("source", IMPORTS)
def test_each_folder_and_each_edit_gives_its_own_code(tmp_path, name, source):
    agents = []
    for value, folder in enumerate([tmp_path / "a", tmp_path / "b", tmp_path / "b"]):
        write(folder, value, source)
        agents += load(folder, name)
        compileall.compile_dir(folder, quiet=1)
    assert [agent.value for agent in agents] == [0, 1, 2]
    assert [agents[0].late(), agents[2].late()] == [0, 2]
    assert pickle.loads(pickle.dumps(agents[2])) == agents[2]


def test_one_load_imports_each_module_once(tmp_path):
    write(tmp_path, 1)
    write(tmp_path / "v2", 2)
    first, other, again = load(tmp_path, "custom:Own", "v2/custom.py:Own", "custom.py:Own")
    assert type(first) is type(again)
    assert (first.value, other.value) == (1, 2)


def test_a_missing_helper_is_not_taken_from_another_folder(tmp_path):
    for folder in "ab":
        write(tmp_path / folder, 1)
    (tmp_path / "b" / "helper.py").unlink()
    load(tmp_path / "a", "custom:Own")
    with pytest.raises(ValueError, match="No module named 'helper'"):
        load(tmp_path / "b", "custom:Own")


def test_the_calling_program_keeps_the_module_that_it_imported(tmp_path, monkeypatch):
    write(tmp_path, 1)
    monkeypatch.syspath_prepend(tmp_path)
    custom = importlib.import_module("custom")
    write(tmp_path, 2)
    (agent,) = load(tmp_path, "custom:Own")
    assert (agent.value, agent.late()) == (2, 2)
    assert sys.modules["custom"] is custom


def test_libraries_are_left_alone(tmp_path):
    for name in ("mnljax", "numpy", "os"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit")
    (tmp_path / "wave").mkdir()
    (tmp_path / "custom.py").write_text(
        "import numpy, os\nfrom wave import open\nfrom mnljax.agents import psrl"
    )
    assert load(tmp_path, "custom:psrl") == [mj.agents.psrl()]


def test_a_boolean_is_refused_for_a_number_of_the_users_own(tmp_path):
    write(tmp_path, 1)
    with pytest.raises(ValueError, match=r"agents\.a0\.value: value is a boolean"):
        load(tmp_path, "custom:Own", options="value = true")

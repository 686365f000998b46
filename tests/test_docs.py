"""The Python in the README, the docs and the notebooks runs, each from top to bottom."""

import json
import pkgutil
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


SLOW_PAGES = (
    "families.md",
    "extending.md",
    "gradients.md",
    "data.md",
    "sweeps.md",
    "continuing.md",
    "changing.md",
    "certified.md",
    "bandits.md",
    "experiments.md",
)


@pytest.mark.usually(*(page for page in EXAMPLES if EXAMPLES[page] and page not in SLOW_PAGES))
@pytest.mark.parametrize("page", [page for page, blocks in EXAMPLES.items() if blocks])
def test_examples_run(page, request):
    if page == "README.md":  # it plays a million episodes
        request.getfixturevalue("as_users_compile")
    names = {}
    exec("\n".join(EXAMPLES[page]), names)
    plt.close("all")
    assert "results" not in names or not names["results"]["failed"].any()


@pytest.mark.usually("1-first-sweep")
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run_at_reduced_size_and_keep_their_outputs(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    code, names = [cell for cell in cells if cell["cell_type"] == "code"], {}
    for cell in code:
        exec("".join(cell["source"]), names)
        names |= cell["metadata"].get("reduced", {})
    plt.close("all")
    assert "results" not in names or not names["results"]["failed"].any()
    assert {"display_data"} <= {x["output_type"] for cell in code for x in cell["outputs"]}


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_real_files_and_headings():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken


def test_the_api_reference_is_up_to_date():
    built = runpy.run_path(ROOT / "docs" / "build_api.py")
    assert built["page"]() == built["PAGE"].read_text(encoding="utf-8"), "run docs/build_api.py"


def test_the_equation_map_names_real_functions():
    names = re.findall(
        r"`([a-z]+\.[\w.]+)`", (ROOT / "docs/equations.md").read_text(encoding="utf-8")
    )
    assert len(names) > 30
    assert all(callable(pkgutil.resolve_name(f"mnljax.{name}")) for name in names)


def test_a_new_bonus_takes_under_20_lines():
    assert len(EXAMPLES["extending.md"][0].splitlines()) < 20

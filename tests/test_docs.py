"""The Python in the README and the docs runs, each page from top to bottom."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.parametrize("page", [page for page, blocks in EXAMPLES.items() if blocks])
def test_examples_run(page):
    names = {}
    exec("\n".join(EXAMPLES[page]), names)
    plt.close("all")
    assert "results" not in names or not names["results"]["failed"].any()


def test_a_new_bonus_takes_under_20_lines():
    assert len(EXAMPLES["extending.md"][0].splitlines()) < 20

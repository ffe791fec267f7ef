"""The code and the links in the manual work."""

import re
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S):
        exec(block, names)
    return names


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/priors.md", "docs/zhao.md"])
def test_the_engel_examples(page):
    fit = run(page)["fit"]
    assert fit.converged and fit.summary().loc["income", "mean"] == pytest.approx(0.58, abs=0.03)


def test_the_model_built_from_pieces_finds_its_curve():
    names = run("docs/building.md")
    draws = np.asarray(names["draws"])[:, 200:]
    assert np.max(np.abs(draws.mean((0, 1)) - np.sin(6 * names["x"])) / draws.std((0, 1))) < 3
    assert draws.std((0, 1)).mean() < 0.4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]

"""The code and the links in the manual work."""

import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import bhsplines as bh

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run(page, block=0):
    names = {}
    exec(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)[block], names)
    return names


@pytest.mark.parametrize(
    ("page", "block"),
    [
        ("README.md", 0),
        ("docs/regression.md", 0),
        ("docs/checks.md", 0),
        ("docs/priors.md", 0),
        ("docs/priors.md", 1),
    ],
)
def test_the_engel_examples(page, block):
    fit = run(page, block)["fit"]
    assert fit.converged and fit.summary().loc["income", "mean"] == pytest.approx(0.58, abs=0.03)


def test_the_model_built_from_pieces_finds_its_curve():
    names = run("docs/development.md")
    draws = np.asarray(names["draws"])[:, 200:]
    assert np.max(np.abs(draws.mean((0, 1)) - np.sin(6 * names["x"])) / draws.std((0, 1))) < 3
    assert draws.std((0, 1)).mean() < 0.4


@pytest.mark.parametrize("block", [0, 1])
def test_the_examples_of_a_drift_and_of_a_signal(block):
    assert run("docs/diffusions.md", block)["fit"].converged


def test_the_reference_is_up_to_date_and_has_every_public_name():
    script = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    assert script["page"]() == script["PAGE"].read_text(encoding="utf-8"), "Run python docs/make_reference.py"
    functions = {name for name in bh.__all__ if not inspect.ismodule(getattr(bh, name))}
    assert functions <= set(" ".join(script["SECTIONS"].values()).split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]

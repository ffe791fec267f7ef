"""Run the tutorial's code, and hold its text to the results."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from bhsplines.cli import main

TEXT = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", TEXT, re.DOTALL)


def holds(row, value):
    return row["lower"] < value < row["upper"]


@pytest.mark.filterwarnings("error::bhsplines.DataWarning", "error::bhsplines.ConvergenceWarning")
def test_the_tutorial_runs_and_says_what_it_finds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks("python"):
        exec(block, names)
    pyplot.close("all")

    assert names["average"]["mean"].item() == pytest.approx(0.11, abs=0.02)
    assert names["spread"]["mean"].item() == pytest.approx(1.37, abs=0.02)
    age = names["trial"].age
    rise = np.exp(2 + np.sqrt(age) / 5) * (np.exp((60 - age) / 180 + 0.4**2 / 2) - np.exp(0.3**2 / 2))
    assert holds(names["in_money"].iloc[0], rise.mean()) and names["ranking"].index[0] == "log"

    assert [holds(names[fit].summary().loc["union"], 0.1) for fit in ("pooled", "within")] == [False, True]
    assert (names["within"].check().coefficients["gain"] > 1).all()
    assert "union" in Path("wages.tex").read_text()

    assert "shape=" in names["first"].check().findings[0] and not names["growth"].check().findings
    assert names["clinic"].centile[0] > 95 and names["clinic"].centile[1] < 50

    for line in "".join(blocks("sh")).splitlines():
        assert main(shlex.split(line)[1:]) == 0
    growth = names["growth"]
    np.testing.assert_allclose(pd.read_csv("scores.csv")["z"], growth.residuals())
    np.testing.assert_allclose(
        pd.read_csv("effects.csv")["sd"], growth.effects("sex", at={"age": [4, 15]})["sd"]
    )
    written = {file.name for file in Path("results").iterdir()}
    tables = {f"{name}.csv" for name in ("summary", "sigma_summary", "levels", "diagnostics")}
    plots = {f"{plot}.png" for plot in ("fit", "terms", "residuals", "levels", "trace")}
    assert written == {"fit.nc", "fit.txt", "checks.txt"} | tables | plots

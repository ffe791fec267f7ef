"""Run the tutorial's code, and hold its text to the results."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from matplotlib import pyplot

from bhsplines.cli import main

TEXT = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", TEXT, re.DOTALL)


@pytest.mark.filterwarnings("ignore:.*Pareto k")
def test_the_tutorial_runs_and_says_what_it_finds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks("python"):
        exec(block, names)
    pyplot.close("all")

    assert names["constant"].summary().loc["income", "mean"] == pytest.approx(0.49, abs=0.01)
    assert any("income" in finding for finding in names["constant"].check().findings)
    assert names["slope"][["mean", "lower", "upper"]].tolist() == pytest.approx([0.58, 0.55, 0.62], abs=0.01)
    loser = names["ranking"].iloc[1]
    assert loser.name == "constant" and loser["difference"] < -2 * loser["difference_se"]
    assert {"engel.png", "centiles.pdf", "centiles.csv"} <= {file.name for file in tmp_path.iterdir()}

    for line in "".join(blocks("sh")).splitlines():
        assert main(shlex.split(line)[1:]) == 0
    from_shell = pd.read_csv("predictions.csv")
    pd.testing.assert_frame_equal(from_shell.iloc[:, :8], names["fit"].predict().reset_index(drop=True))
    written = {file.name for file in Path("results").iterdir()}
    assert written == {"fit.nc", "fit.txt", "checks.txt", "summary.csv", "levels.csv", "diagnostics.csv"} | {
        f"{plot}.png" for plot in ("fit", "terms", "residuals", "levels", "trace")
    }

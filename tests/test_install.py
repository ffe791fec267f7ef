"""The package works when installed from a wheel or a git URL, away from the checkout."""

import importlib.metadata
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from packaging.requirements import Requirement

import bhsplines as bh

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


@pytest.mark.parametrize("name", ["openpyxl", "pyarrow"])
def test_our_minimum_is_one_that_pandas_accepts(name):
    """pandas checks these only once it needs them, so no installer keeps an old one from a new pandas."""

    def ranges(requirements):
        return [one.specifier for one in map(Requirement, requirements) if one.name == name]

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    ((minimum,),) = ranges(project["dependencies"])
    accepted = ranges(importlib.metadata.requires("pandas"))
    assert accepted and all(minimum.version in one for one in accepted)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """Shared, so that the second installation also shows a new process fitting from cached programs."""
    return tmp_path_factory.mktemp("cache")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_fits_a_csv_file(source, tmp_path, cache, engel_fit):
    pytest.importorskip("pip")
    if source == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, ROOT], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, requirement], check=True)
    assert (site / "bhsplines" / "datasets" / "engel.csv").exists()

    bh.datasets.engel().to_csv(tmp_path / "food.csv", index=False)
    here = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site), "BHSPLINES_CACHE": str(cache)}}
    found = subprocess.check_output(
        [sys.executable, "-c", "import bhsplines; print(bhsplines.__file__)"], **here
    )
    assert Path(found.decode().strip()).is_relative_to(site)
    (script,) = site.glob("*/bhsplines*" if os.name == "nt" else "bin/bhsplines")
    subprocess.run([script, "regress", "food.csv", "foodexp ~ income", "--out", "out"], check=True, **here)
    summary = pd.read_csv(tmp_path / "out" / "summary.csv")
    assert summary["mean"].tolist() == pytest.approx(engel_fit.summary()["mean"].tolist(), rel=0.02)

"""Configs are checked in full before any data are read."""

import inspect
from pathlib import Path

import numpy as np
import pytest

import bhsplines as bh
from bhsplines.batch import arguments
from bhsplines.batch.config import read_config

REGRESS = 'model = "regress"\ndata = "*.csv"\nformula = "y ~ x"\n'
DRIFT = 'model = "drift"\ndata = "*.csv"\nx = "level"\nt = 0.5\n'
GRID = '[simulation]\ntruths = ["kink"]\nsizes = [100]\nreplicates = 2\n'
STUDY = 'model = "regress"\n' + GRID


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "run.toml").write_text(text, encoding=encoding)
        return read_config(tmp_path / "run.toml")

    return read


def test_keys_become_python_arguments(read):
    config = read(
        REGRESS + 'sigma = "s(x)"\nprior = "GaussianSpline(lower=0.05, upper=3)"\nchains = 2\nseed = 5\n'
        'beta_prior = "Normal(0, 10)"\nbounds = {x = [0, 1]}\nmean_prior = {"s(z)" = "AdaptiveSpline"}\n'
        '[read]\ndecimal = ","\n',
        encoding="utf-8-sig",
    )
    assert config.seed == 5
    assert config.arguments == {
        "formula": "y ~ x",
        "sigma": "s(x)",
        "prior": bh.GaussianSpline(lower=0.05, upper=3),
        "chains": 2,
        "beta_prior": bh.Normal(0, 10),
        "bounds": {"x": [0, 1]},
        "mean_prior": {"s(z)": bh.AdaptiveSpline()},
        "read": bh.ReadOptions(decimal=","),
    }


@pytest.mark.parametrize("model", arguments.MODELS)
def test_every_python_argument_is_a_key(read, model):
    with pytest.raises(bh.InputError, match="The keys there are") as caught:
        read(f'model = "{model}"\nnonsense = 1')
    listed = str(caught.value).rpartition("are ")[2].rstrip(".").split(", ")
    assert set(inspect.signature(getattr(bh, model)).parameters) <= set(listed)


def test_a_drift_takes_the_names_of_its_flags_and_a_function(read):
    config = read('model = "drift"\ndata = "a.csv"\nvalue = "v"\ntime = "when"\ndiffusion = "0.5 * sqrt(x)"')
    assert (config.arguments["x"], config.arguments["t"]) == ("v", "when")
    assert config.arguments["diffusion"](np.array([[4.0, 16.0]])).tolist() == [[1.0, 2.0]]


def test_a_grid_is_the_product_of_its_axes(read):
    grid = read(
        'model = "regress"\ndraws = 50\n[simulation]\ntruths = ["kink", "holder2d(1.5)"]\n'
        'sizes = [100, 1e3]\nerrors = ["normal", "heavy"]\nreplicates = 3\nbaselines = ["ols"]\n'
        '[simulation.priors]\nlog = "LogSpline()"\nrobust = {errors = "student", draws = 60}'
    ).grid
    assert len({replicate.name for replicate in grid}) == 2 * 2 * 2 * 3 * 3
    assert len({replicate.data_name for replicate in grid}) == 2 * 2 * 2 * 3
    assert grid.priors == {
        "log": {"draws": 50, "prior": bh.LogSpline()},
        "robust": {"draws": 60, "errors": "student"},
        "ols": None,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (REGRESS + 'sigam = "s(x)"', "Unknown key 'sigam'.*Did you mean 'sigma'"),
        ('modle = "regress"', "Did you mean 'model'"),
        ('data = "a.csv"', "'model' is missing"),
        ('model = "regression"', "model must be one of"),
        ("model = regress", "not valid TOML.*line 1"),
        ('model = "regress"\ndata = "a.csv"', "'formula' is missing"),
        ('model = "regress"\nformula = "y ~ x"', "either `data`"),
        ('model = "regress"\nformula = "y ~ x"\ndata = 3', "data must be text"),
        ('model = "regress"\ndata = "a.csv"\nformula = "y ~ print(x)"', "print"),
        (REGRESS + 'prior = "print(1)"', "not a prior"),
        (REGRESS + 'prior = "Normal(0, 1)"', "prior must be"),
        (REGRESS + "prior = 3", "prior must be text"),
        (REGRESS + 'chains = "4"', "chains must be a whole number"),
        (REGRESS + 'errors = "cauchy"', "errors must be one of"),
        (REGRESS + "bounds = {x = [1, 0]}", "upper end"),
        (REGRESS + "bounds = [0, 1]", "must map covariates to intervals"),
        (REGRESS + "weights = 2", "name of a column"),
        (REGRESS + "seed = -1", "seed must be"),
        (REGRESS + 'save_fits = "yes"', "true or false"),
        (REGRESS + 'device = "tpu"', "device must be one of"),
        (REGRESS + "period = 1", "Unknown key 'period'"),
        (REGRESS + '[read]\ndecimals = ","', "Did you mean 'decimal'"),
        (REGRESS + GRID, "not both"),
        (DRIFT + 'time = "t"', "another name"),
        (DRIFT + 'diffusion = "konstant"', "function of x"),
        (DRIFT + "substeps = 0", "substeps"),
        (DRIFT + 'prior = "LogSpline()"', "prior must be TruncatedSeries"),
        ('model = "white_noise"\ndata = "a.csv"\nn = 10', "'coefficients' and 'path'"),
        (STUDY + "replicate = 3", "Did you mean 'replicates'"),
        (STUDY.replace("kink", "kinks"), "Did you mean 'kink'"),
        (STUDY.replace("[100]", "[100, 100]"), "different ones"),
        (STUDY.replace("= 2", "= 10_000_000"), "the limit is"),
        (STUDY + 'errors = "student"', "simulation.errors"),
        (STUDY + 'plot = "rmse[z]"', "plot must be one of"),
        (STUDY + 'priors = {a = {sigam = "1"}}', "Did you mean 'sigma'"),
        ('formula = "y ~ x"\n' + STUDY, "sets `formula` itself"),
        ('model = "white_noise"\n' + GRID, "no truth 'kink'"),
        ('model = "drift"\n' + GRID.replace("kink", "sobolev(1)"), "period 1"),
    ],
)
def test_a_wrong_config_is_refused_with_its_cause(read, text, message):
    with pytest.raises(bh.InputError, match=message):
        read(text)


def test_any_value_under_any_key_is_taken_or_refused(read):
    values = ["0", "-1.5", "nan", "true", '""', '"x"', "[]", "[[1]]", "[1, 2]", "{a = 1}", "2024-01-01"]
    refused = 0
    for text in (REGRESS, DRIFT):
        for key in [*arguments.keys(read(text).model), "model", "data", "group_by", "simulation", "progress"]:
            for value in values:
                kept = [line for line in text.splitlines() if not line.startswith(f"{key} ")]
                try:
                    read("\n".join([*kept, f"{key} = {value}"]))
                except bh.InputError:
                    refused += 1
    assert refused > 300


def test_a_missing_config_is_named():
    with pytest.raises(bh.InputError, match=r"Cannot read nowhere\.toml"):
        read_config(Path("nowhere.toml"))

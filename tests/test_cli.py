import inspect
import io
import os
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from made_up_fits import made_up_fit, table

import bhsplines as bh
from bhsplines.cli import COMMANDS, main
from bhsplines.results.fit import Fit

ENGEL = ["regress", "example:engel", "foodexp ~ income", "--sigma", "s(income)"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def calls(monkeypatch):
    """The calls of `bh.regress`, which answers with a made-up fit and samples nothing."""
    seen = []

    def regress(formula, data, **arguments):
        seen.append(arguments)
        return made_up_fit(formula, data, sigma=arguments.get("sigma"))

    monkeypatch.setitem(vars(bh), "regress", regress)
    return seen


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "bhsplines", "regress", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=bh.__path__[0] + "/..")
    assert "--sigma" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported and not imported & {"jax", "pandas", "numpy"}


@pytest.mark.parametrize("command", [name.replace("_", "-") for name in COMMANDS])
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: bhsplines {command}" in capsys.readouterr().out


def test_regress_gives_the_python_result(engel_fit, tmp_path, capsys):
    bh.datasets.engel().to_csv("engel.csv", sep=";", decimal=",", index=False)
    assert main(["regress", "engel.csv", *ENGEL[2:], "--out", "a/b", "--plots", "none"]) == 0
    assert capsys.readouterr().out == f"{engel_fit}\n" == (tmp_path / "a/b/fit.txt").read_text()
    pd.testing.assert_frame_equal(
        pd.read_csv("a/b/summary.csv", index_col="coefficient"), engel_fit.summary()
    )
    assert not list(tmp_path.rglob("*.png"))


def test_a_warning_is_one_plain_line(capsys):
    assert main([*ENGEL, "--draws", "20"]) == 0
    first, second = capsys.readouterr().err.splitlines()
    assert first.startswith("Warning: NOT CONVERGED") and second.startswith("Warning: The residuals are")


def test_every_argument_of_regress_has_a_flag(calls):
    flags = "--errors student --weights w --wild keep --missing drop --bounds x=-1,1e3 --bounds a=b=0,1"
    flags += " --chains 2 --draws 9 --cluster a --cluster b --time t"
    flags += " --target-ess 50 --seed 0 --no-progress --sep tab --decimal , --thousands . --encoding cp1250"
    flags += " --shape g --sheet 2 --no-dayfirst --na-values=-999 --na-values ? --beta-prior Uniform(-5,5)"
    flags += (
        " --prior LogSpline(levels=Fixed(3)) --mean-prior AdaptiveSpline --device cpu --precision float32"
    )
    assert main([*ENGEL, *flags.split()]) == 0
    assert calls[0] == {
        "sigma": "s(income)",
        "prior": bh.LogSpline(levels=bh.Fixed(3)),
        "mean_prior": bh.AdaptiveSpline(),
        "beta_prior": bh.Uniform(-5, 5),
        "bounds": {"x": (-1, 1000), "a=b": (0, 1)},
        "errors": "student",
        "wild": "keep",
        "weights": "w",
        "cluster": ["a", "b"],
        "time": "t",
        "shape": "g",
        "missing": "drop",
        "read": bh.ReadOptions("\t", ",", ".", "cp1250", "2", False, ("-999", "?")),
        "chains": 2,
        "draws": 9,
        "target_ess": 50,
        "seed": 0,
        "progress": False,
        "device": "cpu",
        "precision": "float32",
    }
    from bhsplines.regression.api import regress

    assert set(inspect.signature(regress).parameters) == {"formula", "data", *calls[0]}


@pytest.mark.parametrize(
    ("arguments", "start"),
    [
        (["regress", "example:engel", "foodexp ~ incme"], "There is no column 'incme'"),
        (["regress", "example:iris", "y ~ x"], "The example must be one of 'engel'"),
        ([*ENGEL, "--prior", "Spline()"], "--prior: 'Spline' is not a prior"),
        ([*ENGEL, "--bounds", "income=5"], "--bounds takes an interval"),
        ([*ENGEL, "--bounds", "0,1"], "--bounds takes NAME="),
        ([*ENGEL, "--mode", "--draws", "5"], "--mode does not sample"),
        (["predict", "absent.nc", "example:engel"], "Cannot read absent.nc"),
        (["prior", "Normal(0, 1)"], "prior must be"),
    ],
)
def test_bad_input_prints_its_message_alone_and_writes_nothing(arguments, start, tmp_path, capsys):
    assert main([*arguments, "--out", "out"]) == 2
    out, err = capsys.readouterr()
    assert not out and err.startswith(start) and err.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_the_output_is_checked_before_sampling(calls, tmp_path, capsys):
    (tmp_path / "file").touch()
    (tmp_path / "old").mkdir()
    for name in ("summary.csv", "terms.pdf", "mine.txt"):
        (tmp_path / "old" / name).write_text("earlier")
    for out, message in (("file", "Cannot write"), ("file/below", "Cannot write"), ("old", "--overwrite")):
        assert main([*ENGEL, "--out", out]) == 2
        assert message in capsys.readouterr().err
    assert not calls

    assert main([*ENGEL, "--out", "old", "--overwrite", "--plots", "none"]) == 0
    assert (tmp_path / "old/summary.csv").read_text().startswith("coefficient,mean")
    assert (tmp_path / "old/mine.txt").exists() and not (tmp_path / "old/terms.pdf").exists()


def test_ctrl_c_while_writing_leaves_no_file(calls, tmp_path, monkeypatch, capsys):
    def interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(Fit, "diagnostics", interrupt)  # after fit.nc and summary.csv
    assert main([*ENGEL, "--out", "out"]) == 130
    assert capsys.readouterr().err == "Interrupted.\n"
    assert list(tmp_path.rglob("*")) == [tmp_path / "out"]


def test_ctrl_c_is_not_lost_in_a_callback(monkeypatch, capsys):
    class Swallows:
        def __del__(self):
            raise KeyboardInterrupt

    def regress(*_, **__):
        Swallows()
        for _ in range(500):
            time.sleep(0.01)

    monkeypatch.setitem(vars(bh), "regress", regress)
    assert main(ENGEL) == 130
    assert capsys.readouterr().err == "Interrupted.\n"


def test_names_from_the_data_are_inert(calls, tmp_path, capsys):
    data = table().rename(columns={"a": "=1+1", "b": "../b"}).assign(id=["@SUM(A1)", "007", "-3", "+x"] * 30)
    data.assign(g=data["g"].replace({"west": "w\x1b[2J"})).to_csv("data.csv", index=False)
    model = ["y ~ `=1+1` + g", "--sigma", "s(`../b`)"]
    assert main(["regress", "data.csv", *model, "--out", "out", "--plots", "none"]) == 0
    assert "\x1b" not in capsys.readouterr().out
    assert {file.name for file in tmp_path.iterdir()} == {"data.csv", "out"}
    assert "'=1+1" in pd.read_csv("out/summary.csv")["coefficient"].tolist()

    assert main(["predict", "out", "data.csv", "--keep", "id", "--keep", "=1+1"]) == 0
    written = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert written.columns[1] == "'=1+1"
    assert written["id"].tolist() == ["'@SUM(A1)", "007", "-3", "'+x"] * 30


def test_redirected_output_is_utf_8_whatever_the_code_page(tmp_path):
    made_up_fit("y ~ a", table(), sigma="1").save(fit := tmp_path / "fit.nc")
    table().assign(город="Київ").to_csv(new := tmp_path / "new.csv", index=False)
    command = [sys.executable, "-m", "bhsplines", "predict", fit, new, "--keep", "город"]
    options = {"env": os.environ | {"PYTHONIOENCODING": "cp1252"}, "cwd": bh.__path__[0] + "/.."}
    assert set(pd.read_csv(io.BytesIO(subprocess.check_output(command, **options)))["город"]) == {"Київ"}


def test_predict_applies_a_saved_fit(capsys):
    fit = made_up_fit("y ~ C(k) + flag + day", table(), sigma="s(a)")
    fit.save("fit.nc")
    new = table()[:7]
    new.to_csv("new.csv", index=False)
    command = [
        "predict",
        "fit.nc",
        "new.csv",
        "--prob",
        "0.8",
        "--quantiles",
        "0.1",
        "--score",
        "--out",
        "p.csv",
    ]
    assert main(command) == 0
    expected = fit.predict(new, 0.8)
    expected = expected.assign(**{"q0.1": expected["lower"], "log_predictive": fit.log_predictive(new)})
    pd.testing.assert_frame_equal(pd.read_csv("p.csv"), expected)
    assert main(command) == 2 and "already exists" in capsys.readouterr().err


def test_the_mode_lies_in_the_posterior(engel_fit):
    assert main([*ENGEL, "--mode", "--out", "out"]) == 0
    mode, summary = pd.read_csv("out/summary.csv", index_col="coefficient")["mode"], engel_fit.summary()
    assert ((mode - summary["mean"]).abs() < summary["sd"]).all()


def test_prior_writes_the_draws_of_sample_prior(tmp_path):
    assert (
        main(["prior", "LogSpline(lower=0.1, average=2)", "--draws", "7", "--seed", "3", "--out", "out"]) == 0
    )
    expected = bh.sample_prior(bh.LogSpline(lower=0.1, average=2), draws=7, seed=3)
    written = pd.read_csv("out/draws.csv").pivot(index="draw", columns="x", values="sigma")
    np.testing.assert_allclose(written, expected.sigma)
    assert (tmp_path / "out/prior.png").read_bytes().startswith(b"\x89PNG")


def test_distance_measures_between_posterior_means(capsys):
    fits = made_up_fit("y ~ a + b", table(), sigma="s(a)"), made_up_fit("y ~ a", table(), sigma="1")
    for fit, name in zip(fits, ("one.nc", "two.nc"), strict=True):
        fit.save(name)
    table()[:9].to_csv("rows.csv", index=False)
    for rows, flags in ((table(), []), (table()[:9], ["--data", "rows.csv"])):
        assert main(["distance", "one.nc", "two.nc", *flags]) == 0
        written = pd.read_csv(io.StringIO(capsys.readouterr().out), index_col="measure")["value"]
        models = [draws(rows).mean((0, 1)) for fit in fits for draws in (fit.mean, fit.sigma)]
        assert len(written) == 4
        assert written.tolist() == pytest.approx([getattr(bh, name)(*models) for name in written.index])

    made_up_fit("w ~ a", table(), sigma="1").save("other.nc")
    assert main(["distance", "one.nc", "other.nc"]) == 2
    assert "different responses" in capsys.readouterr().err

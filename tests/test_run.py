"""`bhsplines run`: its tables, its refusals, and resuming. Most use white noise, which compiles nothing."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bhsplines as bh
from bhsplines.batch import runner
from bhsplines.batch.config import read_config
from bhsplines.batch.engine import Task, dataset_seed
from bhsplines.batch.folder import Folder
from bhsplines.batch.jobs import Job, Outcome
from bhsplines.batch.ledger import Ledger
from bhsplines.cli import main

ROOT = Path(__file__).parents[1]
SIGNALS = 'model = "white_noise"\ndata = "in/*.csv"\ncoefficients = "y"\nn = 100\n'
ENGEL = 'model = "regress"\nformula = "foodexp ~ income"\nsigma = "s(income)"\n'
RUN = ["run", "run.toml", "--out", "out"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def signals(*names, extra=""):
    Path("run.toml").write_text(SIGNALS + extra)
    for name in names:
        y = np.random.default_rng(dataset_seed(1, name)).normal(size=8)
        pd.DataFrame({"y": y}).to_csv(f"in/{name}.csv", index=False)


def table(stem, folder="out"):
    return pd.read_csv(f"{folder}/{stem}.csv", dtype={"dataset": str})


def contents(folder="out"):
    files = (path for path in Path(folder).glob("*.csv") if path.name != "timings.csv")
    return {path.name: path.read_bytes() for path in files}


def fresh():
    """The tables of an unbroken run of the same config."""
    bh.run_config("run.toml", "fresh", overwrite=True)
    return contents("fresh")


def test_the_smallest_config_gives_the_python_results_and_reports_a_bad_file(capsys):
    engel = bh.datasets.engel()
    engel.to_csv("in/whole.csv", index=False)
    engel[:200].to_csv("in/part.csv", index=False, sep=";", decimal=",")
    engel.rename(columns={"income": "incme"}).to_csv("in/bad.csv", index=False)
    Path("run.toml").write_text(ENGEL + 'data = "in/*.csv"')
    assert main(RUN) == 1
    assert "bad: There is no column 'income'" in capsys.readouterr().err

    summary, failures, datasets = table("summary"), table("failures"), table("datasets").set_index("dataset")
    assert list(summary["dataset"]) == ["part", "part", "whole", "whole"]
    assert list(failures) == ["dataset", "error"] and list(failures["dataset"]) == ["bad"]
    assert list(datasets["status"]) == ["failed", "done", "done"]
    fit = bh.regress_many("foodexp ~ income", {"whole": engel}, sigma="s(income)")["whole"]
    assert list(summary) == ["dataset", "coefficient", *fit.summary(), "reference"]
    pd.testing.assert_frame_equal(summary[2:].set_index("coefficient").iloc[:, 1:-1], fit.summary())
    record = json.loads(Path("out/run.json").read_text())
    assert record["finished"] and record["config"] == tomllib.loads(Path("run.toml").read_text())
    assert (
        record["commands"][0]["versions"]["bhsplines"] == bh.__version__ and record["commands"][0]["devices"]
    )

    shutil.copy("in/whole.csv", "in/bad.csv")
    report = bh.run_config("run.toml", "out")
    assert (report.fitted, report.failures, len(table("failures"))) == (1, {}, 0)


def test_groups_equal_files_and_their_names_are_inert():
    engel, names = bh.datasets.engel(), ["007", "=1+1", "../up", "a", "A"]
    rows = pd.concat([engel.assign(store=name) for name in names]).sort_index(kind="stable")
    pd.concat([rows, engel[:2].assign(store="tiny")]).to_csv("all.csv", index=False)
    Path("run.toml").write_text(ENGEL + 'data = "all.csv"\ngroup_by = "store"\nsave_fits = true')
    assert main(RUN) == 1
    datasets = table("datasets")
    assert list(datasets["dataset"]) == ["007", "'=1+1", "../up", "a", "A", "tiny"]
    assert "Too few rows" in table("failures")["error"][0]
    saved = sorted(path.relative_to("out").as_posix() for path in Path().rglob("*.nc"))
    assert saved == sorted(datasets["fit"].dropna()) and len({name.lower() for name in saved}) == 5
    assert all(name.startswith("fits/") and name.count("/") == 1 for name in saved)

    engel.to_csv("in/007.csv", index=False)
    Path("files.toml").write_text(ENGEL + 'data = "in/*.csv"')
    bh.run_config("files.toml", "files")
    pd.testing.assert_frame_equal(table("summary", "files"), table("summary")[:2])
    assert list(bh.load("out/fits/007.nc").summary()["mean"]) == pytest.approx(
        list(table("summary")["mean"][:2])
    )


def test_only_a_changed_group_is_fitted_again_and_errors_name_lines_of_the_file():
    Path("run.toml").write_text(SIGNALS.replace("in/*", "all") + 'group_by = ["site", "year"]')
    Path("all.csv").write_text("site,year,y\na,1,1\na,1,2\nb,1,3\nb,1,4\nb,2,5\nb,2,\n")
    assert "missing in row 7" in bh.run_config("run.toml", "out").failures["b/2"]
    Path("all.csv").write_text("site,year,y\nb,1,3\nb,1,4\na,1,1\na,1,2.5\n")
    assert bh.run_config("run.toml", "out").fitted == 1
    assert contents() == fresh()
    Path("all.csv").write_text("site,year,y\na,1,1\n,1,2\n")
    with pytest.raises(bh.InputError, match=r"'site' is missing in line 3 of all\.csv"):
        bh.run_config("run.toml", "out")


def test_changed_added_and_removed_files_are_noticed(capsys):
    signals("a", "b", "c")
    assert main(RUN) == 0
    before, stamp = contents(), Path("out/summary.csv").stat().st_mtime_ns
    assert main(RUN) == 0 and Path("out/summary.csv").stat().st_mtime_ns == stamp
    Path("in/a.csv").write_text("y\n1\n2\n")
    Path("in/b.csv").rename("in/d.csv")
    capsys.readouterr()
    assert main(RUN) == 0
    said = capsys.readouterr().err
    assert "fitted again: 'a'" in said and "left out of the tables: 'b'" in said and "Fitting 2 of 3" in said
    assert before != contents() == fresh()
    Path("in/d.csv").unlink()
    assert main(RUN) == 0 and contents() == fresh()


def test_a_missing_fit_or_table_is_made_again(capsys):
    signals("a", "b", extra="save_fits = true")
    assert main(RUN) == 0
    before = contents()
    Path("out/fits/a.nc").unlink()
    assert bh.run_config("run.toml", "out").fitted == 1 and bh.load("out/fits/a.nc").converged
    assert "fitted again: 'a'" in "".join(capsys.readouterr())
    shutil.rmtree("out/fits")
    assert bh.run_config("run.toml", "out").fitted == 2
    Path("out/summary.csv").unlink()
    assert bh.run_config("run.toml", "out").fitted == 0 and contents() == before


@pytest.mark.skipif(sys.platform == "win32", reason="cannot sync a folder")
def test_files_are_on_the_disk_before_the_ledger_counts_them(monkeypatch):
    signals("a", extra="save_fits = true")
    synced, put, note = [], Ledger.put, Ledger.note

    def are_synced(folder, files):
        inodes = [Path(folder, name).stat().st_ino for name in (*files, ".")]
        return set(synced[-len(inodes) :]) == set(inodes) and synced[-1] == inodes[-1]

    def checked_put(*arguments):
        assert are_synced("out/fits", ["a.nc"])
        put(*arguments)

    def checked_note(ledger, key, value):
        assert key != "written" or value is None or are_synced("out", value["files"])
        note(ledger, key, value)

    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(Ledger, "put", checked_put)
    monkeypatch.setattr(Ledger, "note", checked_note)
    assert main(RUN) == 0


def test_messages_survive_a_code_page_that_lacks_their_letters(monkeypatch):
    signals("a")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert bh.run_config("run.toml", "итоги").fitted == 1


def test_a_file_that_changes_during_the_run_is_a_failure(monkeypatch):
    signals("a")
    monkeypatch.setattr(Folder, "begin", lambda *_: Path("in/a.csv").write_text("y\n1\n2\n"))
    assert "changed during the run" in bh.run_config("run.toml", "out").failures["a"]


def test_other_results_are_never_mixed_in_or_overwritten_unasked(capsys):
    signals("a", extra="save_fits = true")
    assert main(RUN) == 0
    before = contents()
    signals(extra="# a comment changes nothing\nsave_fits   = true")
    assert main(RUN) == 0
    signals(extra="seed = 1")
    assert main(RUN) == 2 and "seed, save_fits changed" in capsys.readouterr().err
    assert contents() == before
    assert main([*RUN, "--overwrite"]) == 0
    assert before != contents() == fresh() and not list(Path("out/fits").iterdir())

    Path("mine").mkdir()
    Path("mine/summary.csv").write_text("mine")
    assert main([*RUN[:3], "mine"]) == 2 and "already exists" in capsys.readouterr().err
    assert [path.read_text() for path in Path("mine").iterdir()] == ["mine"]


def test_a_config_under_which_everything_failed_can_be_corrected():
    signals("a")
    Path("run.toml").write_text(SIGNALS.replace('"y"', '"yy"'))
    assert main(RUN) == 1 and list(table("summary"))[:3] == ["dataset", "coefficient", "mean"]
    signals()
    assert main(RUN) == 0


def test_bad_usage_is_found_before_sampling(monkeypatch, capsys):
    monkeypatch.setattr(runner, "_fit", lambda *_: pytest.fail("It sampled."))
    signals()
    assert main(RUN) == 2 and "matches no file" in capsys.readouterr().err and not Path("out").exists()
    signals("a")
    assert main([*RUN[:3], "in/a.csv/out"]) == 2 and "Cannot write" in capsys.readouterr().err
    assert main([*RUN, "--chunk", "2"]) == 2 and "needs a scheduler" in capsys.readouterr().err
    Path("out").mkdir()
    with Ledger.open(Path("out/ledger.sqlite")):
        assert main([*RUN, "--overwrite"]) == 2 and "Another run is using" in capsys.readouterr().err
    Path("out/ledger.sqlite").write_text("damaged" * 100)
    assert main(RUN) == 2 and "Delete it to start afresh" in capsys.readouterr().err


def test_a_pattern_skips_the_results_and_equal_stems_keep_their_folders():
    signals("a", "b[1]")
    shutil.copytree("in", "more")
    Path("more/b[1].csv").unlink()
    Path("run.toml").write_text(SIGNALS.replace("in/*", "**/*"))
    for _ in range(2):
        assert main([*RUN[:3], "."]) == 0
        assert list(table("datasets", ".")["dataset"]) == ["in/a.csv", "b[1]", "more/a.csv"]
    Path("run.toml").write_text(SIGNALS.replace("*", "b[1]"))
    assert bh.run_config("run.toml", "out").total == 1


def test_unconverged_fits_are_flagged_once():
    signals("a", "b")
    with pytest.warns(bh.ConvergenceWarning, match="2 of 2 fits") as caught:
        assert bh.run_config("run.toml", "out", draws=20).unconverged == ["a", "b"]
    assert len(caught) == 1 and not table("datasets")["converged"].any()


@pytest.mark.parametrize("step", ["begin", "keep", "_write_record", "finish"])
def test_a_run_stopped_at_any_step_resumes(step, monkeypatch):
    signals("a", "b", "c")
    assert main(RUN) == 0
    signals(extra="seed = 1")
    original = getattr(Folder, step)

    def stop(*arguments, **options):
        original(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Folder, step, stop)
        assert main([*RUN, "--overwrite"]) == 130
    expected = fresh()
    assert contents() in ({}, expected) and not list(Path("out").glob(".*"))
    assert bh.run_config("run.toml", "out", overwrite=True).fitted == (2 if step == "keep" else 3)
    assert contents() == expected


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_and_then_a_kill_lose_nothing(capsys):
    signals(*range(40), extra="save_fits = true")
    for stop, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        enough = len(list(Path("out").glob("fits/*.nc"))) + 5
        command = [sys.executable, "-m", "bhsplines", "run", Path("run.toml").absolute(), "--out"]
        with subprocess.Popen([*command, Path("out").absolute()], cwd=ROOT) as process:
            try:
                while len(list(Path("out").glob("fits/*.nc"))) < enough:
                    assert process.poll() is None
                    time.sleep(0.01)
                process.send_signal(signal.SIGSTOP)
                assert main(RUN) == 2 and "Another run is using" in capsys.readouterr().err
                process.send_signal(stop)
                process.send_signal(signal.SIGCONT)
                assert process.wait(10) == status
            finally:
                process.kill()
        assert not contents() and not json.loads(Path("out/run.json").read_text())["finished"]
    assert 0 < bh.run_config("run.toml", "out").fitted <= 32
    assert not list(Path("out").rglob(".*")) and len(list(Path("out/fits").iterdir())) == 40
    signals()
    assert contents()["summary.csv"] == fresh()["summary.csv"]


def test_ten_thousand_data_sets_are_never_in_memory_together(monkeypatch):
    alive, most = weakref.WeakValueDictionary(), []

    def task(job, models):
        alive[job.name] = job.content
        most.append(len(alive))
        tables = {"summary": [{"coefficient": "y", "mean": job.content["y"].iloc[0]}], "datasets": [{}]}
        return Task(lambda: job, lambda fit, cost: Outcome(tables))

    monkeypatch.setattr(Job, "task", task)
    pd.DataFrame({"id": range(10_000), "y": np.arange(10_000) / 2}).to_csv("all.csv", index=False)
    Path("run.toml").write_text(SIGNALS.replace("in/*", "all") + 'group_by = "id"')
    assert main(RUN) == 0
    assert max(most) < 1000
    assert table("summary")["mean"].tolist() == [i / 2 for i in range(10_000)]


@pytest.mark.parametrize("config", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.stem)
def test_every_example_runs(config):
    grid = tomllib.loads(config.read_text()).get("simulation")
    small = {"simulation": grid | {"sizes": [min(grid["sizes"])], "replicates": 1}} if grid else {}
    report = bh.run_config(config, "out", **small)
    assert not report.failures and not report.unconverged
    assert table("summary")["dataset"].nunique() == report.total > 1
    assert Path("out/study.png").exists() == bool(grid)


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("configs/studies/rates_*.toml")), ids=lambda path: path.stem
)
def test_every_rate_study_is_valid_and_spans_enough(path):
    grid = read_config(path).grid
    sizes = [scenario.n for scenario in grid.scenarios]
    assert max(sizes) >= 1000 * min(sizes)
    assert len({scenario.curve.smoothness for scenario in grid.scenarios} - {None}) >= 3
    laws = [getattr(arguments.get("prior"), "levels", None) for arguments in grid.priors.values()]
    assert {isinstance(law, bh.Fixed) for law in laws} == {True, False}


def test_a_drift_with_a_written_diffusion_equals_the_python_fit():
    nino = bh.datasets.nino12()
    nino.to_csv("in/nino.csv", index=False)
    Path("run.toml").write_text(
        'model = "drift"\ndata = "in/*.csv"\nx = "x"\nt = "t"\n'
        'diffusion = "sqrt(2 + x ** 2 / 9)"\nsubsteps = 1'
    )
    assert main(RUN) == 0
    paths = {"nino": (nino["x"], nino["t"])}
    fit = bh.drift_many(paths, diffusion=lambda x: np.sqrt(2 + x**2 / 9), substeps=1)["nino"]
    assert list(table("summary")["coefficient"]) == list(fit.summary().index)
    np.testing.assert_allclose(table("summary")["mean"], fit.summary()["mean"], rtol=1e-6)

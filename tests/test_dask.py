"""Runs on a real cluster of two worker processes on 127.0.0.1."""

import json
import os
import signal
import socket
import sys
from pathlib import Path

import pytest

import bhsplines as bh
from bhsplines.batch.cluster import local_cluster
from bhsplines.batch.folder import Folder
from bhsplines.cli import main

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

STUDY = """model = "white_noise"
[simulation]
truths = ["sine"]
sizes = [100]
replicates = 48
steps = 256
"""


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A config, beside its results from one process."""
    config = tmp_path_factory.mktemp("study") / "study.toml"
    config.write_text(STUDY)
    bh.run_config(config, config.parent)
    return config


def test_the_cluster_listens_on_the_loopback_alone(cluster):
    assert cluster.scheduler_address.startswith("tcp://127.0.0.1:")
    assert cluster.scheduler.http_server.address == "127.0.0.1"
    assert {worker.host for worker in cluster.scheduler.workers.values()} == {"127.0.0.1"}


# With no failures allowed, Dask gives up on the dead worker's task, and the run must split it and go on.
@pytest.mark.parametrize("allowed_failures", [3, 0])
def test_a_worker_killed_in_mid_run_changes_nothing(cluster, study, tmp_path, monkeypatch, allowed_failures):
    cluster.wait_for_workers(2)
    monkeypatch.setattr(cluster.scheduler, "allowed_failures", allowed_failures)
    keep, killed = Folder.keep, []

    def keep_and_kill(*arguments):
        busy = [worker for worker in list(cluster.scheduler.workers.values()) if worker.processing]
        if busy and not killed:
            killed.append(busy[0].address)
            os.kill(busy[0].pid, signal.SIGKILL)
        keep(*arguments)

    monkeypatch.setattr(Folder, "keep", keep_and_kill)
    assert main(["run", str(study), "--out", str(tmp_path), "--scheduler", cluster.scheduler_address]) == 0
    assert killed and killed[0] not in cluster.scheduler.workers
    for name in ("summary.csv", "datasets.csv", "scores.csv", "study.csv"):
        assert (tmp_path / name).read_bytes() == (study.parent / name).read_bytes()
    assert json.loads((tmp_path / "run.json").read_text())["commands"][0]["workers"] == 2


def test_local_workers_return_fits_and_failures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("good.csv").write_text("y\n2\n0\n")
    Path("bad.csv").write_text("y\n2\ntwo\n")
    Path("run.toml").write_text(
        'model = "white_noise"\ndata = "*.csv"\ncoefficients = "y"\nn = 1e4\nsave_fits = true'
    )
    assert main(["run", "run.toml", "--out", "out", "--workers", "1"]) == 1
    assert "'two' in line 3" in Path("out/failures.csv").read_text()
    assert bh.load("out/fits/good.nc").function([0.5]).mean() == pytest.approx(2, abs=0.01)


def test_no_scheduler_or_no_dask_is_bad_usage(study, tmp_path, monkeypatch, capsys):
    command = ["run", str(study), "--out", str(tmp_path)]
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        assert main([*command, "--scheduler", f"tcp://127.0.0.1:{deaf.getsockname()[1]}"]) == 2
    assert "Cannot reach a Dask scheduler" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert main([*command, "--workers", "2"]) == 2
    assert "bhsplines[dask]" in capsys.readouterr().err

"""Runs on a real cluster of two worker processes on 127.0.0.1."""

import json
import os
import signal
import socket
import subprocess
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
    cluster.wait_for_workers(2, timeout=120)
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


def test_a_scheduler_needs_no_bhsplines_and_a_worker_without_it_is_named(study, tmp_path, capsys):
    script = """
import sys, distributed
sys.modules["bhsplines"] = None
options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
with distributed.LocalCluster(n_workers=1, processes=False, protocol="tcp", **options) as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as bare:
        address = bare.stdout.readline().strip()
        assert main(["run", str(study), "--out", str(tmp_path), "--scheduler", address]) == 2
    assert "A worker cannot import bhsplines" in capsys.readouterr().err


def test_a_script_without_a_guard_is_told_so(study, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import sys, bhsplines as bh\nbh.run_config(*sys.argv[1:], workers=1)")
    options = {"env": os.environ | {"PYTHONPATH": str(Path(bh.__file__).parents[1])}, "timeout": 600}
    done = subprocess.run(
        [sys.executable, script, study, tmp_path], capture_output=True, text=True, **options
    )
    assert 'if __name__ == "__main__"' in done.stderr.splitlines()[-1] and "Another run" not in done.stderr


def test_no_scheduler_or_no_dask_is_bad_usage(study, tmp_path, monkeypatch, capsys):
    command = ["run", str(study), "--out", str(tmp_path)]
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        assert main([*command, "--scheduler", f"tcp://127.0.0.1:{deaf.getsockname()[1]}"]) == 2
    assert "Cannot reach a Dask scheduler" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert main([*command, "--workers", "2"]) == 2
    assert "bhsplines[dask]" in capsys.readouterr().err

"""Batches on one host, and how their work is shared out."""

import contextlib
import os
import subprocess
import sys
import textwrap
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import bhsplines as bh
from bhsplines.batch import processes, stacking
from bhsplines.batch.engine import READ_TOGETHER, Task, dataset_seed, fit_each
from bhsplines.batch.reading import Request
from bhsplines.regression.stacked.members import Model
from bhsplines.runtime import threads
from bhsplines.runtime.threads import one_blas_thread

ENGEL = bh.datasets.engel()
FRAMES = [ENGEL.sample(60 + 25 * i, random_state=i) for i in range(7)]
MODEL = {"formula": "foodexp ~ income", "sigma": "s(income)"}


def first_draws(fit):
    return fit.posterior.beta.values[:, :30]


@pytest.fixture(scope="module")
def fits():
    return bh.regress_many(datasets=FRAMES, **MODEL)


def test_fits_come_in_order_and_one_that_cannot_be_stacked_is_the_single_fit_with_its_seed(fits):
    assert [len(fit.data) for fit in fits] == [len(frame) for frame in FRAMES]
    alone = bh.regress(data=FRAMES[1], seed=dataset_seed(0, 1), errors="student", **MODEL)
    among = bh.regress_many(datasets=FRAMES[:2], errors="student", **MODEL)[1]
    np.testing.assert_array_equal(alone.posterior.beta, among.posterior.beta)


def test_named_data_sets_keep_their_seed_whatever_else_is_in_the_batch():
    both = bh.regress_many(datasets={"a": FRAMES[0], "b": FRAMES[0]}, keep=first_draws, **MODEL)
    alone = bh.regress_many(datasets={"b": FRAMES[0]}, keep=first_draws, **MODEL)
    np.testing.assert_array_equal(both["b"], alone["b"])
    assert not np.allclose(both["a"], both["b"])


def test_worker_processes_give_the_same_fits_and_a_killed_one_loses_none(fits, monkeypatch):
    workers, remote = processes.Workers(), []
    monkeypatch.setattr(processes, "cores", lambda: 2)
    monkeypatch.setattr(stacking, "Workers", lambda: workers)
    workers.start()
    workers._ready.result()
    executor, submit = workers._executor, workers._executor.submit
    monkeypatch.setattr(executor, "submit", lambda *given: remote.append(1) or submit(*given))
    for is_killed in (False, True):
        if is_killed:
            submit(os._exit, 1).exception()
        with pytest.warns(bh.DataWarning, match="1 of 8 data sets failed.*foodexp"):
            found = bh.regress_many(datasets=iter([*FRAMES, ENGEL.assign(foodexp=np.nan)]), **MODEL)
        assert remote and isinstance(found[-1], bh.FailedFit) and isinstance(found[-1].error, bh.InputError)
        for one, other in zip(fits, found, strict=False):
            np.testing.assert_allclose(first_draws(one), first_draws(other), rtol=1e-9)


@pytest.mark.skipif(os.name != "posix", reason="orphans are noticed by their new parent")
def test_workers_end_when_their_parent_is_killed():
    script = """
        import os, signal, time
        from bhsplines.batch import processes
        processes.cores = lambda: 2
        (workers := processes.Workers()).start()
        workers._ready.result()
        workers._executor.submit(time.sleep, 600)
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    # This returns once every process that holds the pipes has ended.
    ended = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)], capture_output=True, timeout=120, check=False
    )
    assert ended.returncode == -9


def test_a_slow_data_set_holds_up_no_other(monkeypatch):
    monkeypatch.setattr("bhsplines.batch.engine.cores", lambda: 2)
    others_are_done = threading.Event()
    tasks = [Task(fit, lambda *given: None) for fit in (lambda: others_are_done.wait(60), *[lambda: 1] * 6)]
    results = fit_each(tasks)
    assert sorted(next(results)[0] for _ in range(6)) == [1, 2, 3, 4, 5, 6]
    others_are_done.set()
    assert next(results)[0] == 0


def test_several_devices_share_a_batch():
    script = """
        import numpy as np, bhsplines as bh
        from bhsplines.runtime import backend
        used, program = set(), backend.program
        backend.program = lambda signature: used.add(signature.device) or program(signature)
        sets = list(np.random.default_rng(0).normal(size=(12, 5)))
        shared, host = (bh.white_noise_many(sets, n=9, batch_size=size).summary() for size in (2, None))
        print(len(used), (shared - host)["mean"].abs().max())
    """
    env = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=3", "JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], env=env, timeout=300)
    devices, gap = map(float, output.split())
    assert devices == 3 and gap < 1e-9


def test_unconverged_fits_give_one_warning():
    with pytest.warns(bh.ConvergenceWarning, match="3 of 3 fits did not converge") as caught:
        bh.regress_many(datasets=FRAMES[:3], draws=20, **MODEL)
    assert len(caught) == 1


@pytest.mark.parametrize("errors", ["robust", "student"])
def test_tasks_are_taken_lazily_and_stop_with_the_iterator(errors):
    taken, threads, model = [], threading.active_count(), Model.of(MODEL | {"errors": errors})

    def tasks():
        while True:
            taken.append(1)
            yield Task(
                lambda: bh.regress(data=ENGEL, errors=errors, **MODEL),
                lambda fit, cost: fit,
                model and Request(model, ENGEL, 0),
            )

    results = fit_each(tasks())
    assert next(results)[1].converged
    results.close()
    assert len(taken) <= (READ_TOGETHER if model else 1) * 2 * max(os.cpu_count(), 2)
    deadline = time.monotonic() + 60
    while threading.active_count() > threads + 1 and time.monotonic() < deadline:  # one is the progress bars'
        time.sleep(0.05)
    assert threading.active_count() <= threads + 1


def test_mistakes_in_the_call_are_refused_at_once():
    with pytest.raises(bh.InputError, match="list of data sets"):
        bh.regress_many(datasets=ENGEL, **MODEL)
    with pytest.raises(bh.InputError, match="chains"):
        bh.regress_many(datasets=FRAMES, chains=0, **MODEL)
    with pytest.raises(TypeError, match="drawz"):
        bh.regress_many(datasets=FRAMES, drawz=5, **MODEL)
    assert bh.regress_many(datasets=[], **MODEL) == []


def counts(_=None):
    return [found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"]


def test_blas_keeps_to_one_thread_whichever_thread_came_first():
    while threads._HOLDERS:  # the fits of a batch that an earlier test abandoned
        time.sleep(0.05)
    before = counts()
    for enters_first in (0, 1):
        with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
            users = [(one, one_blas_thread()), (other, one_blas_thread())]
            for thread, hold in users[:: 1 - 2 * enters_first]:
                thread.submit(hold.__enter__).result()
            for thread, hold in users:
                assert set(thread.submit(counts).result()) == {1}
                thread.submit(hold.__exit__, None, None, None).result()
        assert counts() == before


def test_blas_keeps_to_one_thread_inside_the_callers_own_limit():
    with threadpool_limits(2):
        before = counts()
        with one_blas_thread():
            seen = [counts()]
        seen += threads.in_threads(counts, range(2), 2)
        seen += bh.white_noise_many([[1.0, 0.0]], n=9, keep=counts)
        assert set(np.ravel(seen)) == {1} and counts() == before


def test_a_blas_that_is_limited_thread_by_thread_is_limited_in_each(monkeypatch):
    """As MKL is."""
    own = threading.local()

    @contextlib.contextmanager
    def limit(limits):
        before, own.count = count(), limits
        yield
        own.count = before

    def count(_=None):
        return getattr(own, "count", 8)

    monkeypatch.setattr(threads, "_controller", lambda: types.SimpleNamespace(limit=limit))
    with one_blas_thread():
        assert [count(), *threads.in_threads(count, range(2), 2)] == [1, 1, 1]
    assert bh.white_noise_many([[1.0, 0.0]], n=9, keep=count) == [1] and count() == 8


def test_an_error_in_the_joint_reading_is_reported_and_costs_no_fit(monkeypatch):
    monkeypatch.setattr("bhsplines.batch.reading.together", lambda requests: 1 / 0)
    with pytest.warns(RuntimeWarning, match="2 data sets together failed.*ZeroDivisionError"):
        assert not bh.regress_many("foodexp ~ income", FRAMES[:2], sigma="1").failures

"""Batches on one host, by threads and by the vmapped path that a GPU takes."""

import os
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import bhsplines as bh
from bhsplines.batch.engine import dataset_seed, fit_each
from bhsplines.runtime import threads
from bhsplines.runtime.programs import compilations
from bhsplines.runtime.threads import one_blas_thread

ENGEL = bh.datasets.engel()
FRAMES = [ENGEL.sample(60 + 25 * i, random_state=i) for i in range(7)]
MODEL = {"formula": "foodexp ~ income", "sigma": "s(income)"}


def first_draws(fit):
    return fit.posterior.beta.values[:, :30]


@pytest.fixture(scope="module")
def fits():
    return bh.regress_many(datasets=FRAMES, **MODEL)


def test_each_fit_is_the_single_fit_with_that_positions_seed(fits):
    assert [len(fit.data) for fit in fits] == [len(frame) for frame in FRAMES]
    alone = bh.regress(data=FRAMES[3], seed=dataset_seed(0, 3), **MODEL)
    np.testing.assert_array_equal(alone.posterior.beta, fits[3].posterior.beta)


def test_named_data_sets_keep_their_seed_whatever_else_is_in_the_batch():
    both = bh.regress_many(datasets={"a": FRAMES[0], "b": FRAMES[0]}, keep=first_draws, **MODEL)
    alone = bh.regress_many(datasets={"b": FRAMES[0]}, keep=first_draws, **MODEL)
    np.testing.assert_array_equal(both["b"], alone["b"])
    assert not np.allclose(both["a"], both["b"])


def test_vmapped_data_sets_match_and_survive_a_failure(fits):
    before = compilations()
    with pytest.warns(bh.DataWarning, match="1 of 8 data sets failed.*foodexp"):
        vmapped = bh.regress_many(
            datasets=iter([*FRAMES, ENGEL.assign(foodexp=np.nan)]), batch_size=3, **MODEL
        )
    assert compilations() - before <= 12  # the jumps' two programs, and diagnostics of a few shapes
    assert isinstance(vmapped[-1], bh.FailedFit) and isinstance(vmapped[-1].error, bh.InputError)
    for one, other in zip(fits, vmapped, strict=False):
        assert other.converged
        np.testing.assert_allclose(first_draws(one), first_draws(other), rtol=1e-6)


def test_a_slow_data_set_holds_up_no_other():
    draws = [20_000, *[600] * 6]
    jobs = [lambda d=d: bh.regress(data=ENGEL, draws=d, **MODEL).converged for d in draws]
    assert [position for position, _ in fit_each(jobs, batch_size=3)][-1] == 0


def test_several_devices_share_a_batch(fits):
    script = """
        import jax, numpy as np, bhsplines as bh
        from bhsplines.batch import lockstep
        used, program = set(), lockstep.program
        lockstep.program = lambda signature: used.update(signature.devices) or program(signature)
        frames = [bh.datasets.engel().sample(60 + 25 * i, random_state=i) for i in range(5)]
        fits = bh.regress_many("foodexp ~ income", frames, sigma="s(income)", batch_size=3)
        print(len(used), *(float(fit.posterior.beta[2, 20, 1]) for fit in fits))
    """
    env = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=3", "JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], env=env, timeout=300)
    devices, *slopes = map(float, output.split())
    assert devices == 3
    np.testing.assert_allclose(slopes, [first_draws(fit)[2, 20, 1] for fit in fits[:5]], rtol=1e-6)


def test_unconverged_fits_give_one_warning():
    with pytest.warns(bh.ConvergenceWarning, match="3 of 3 fits did not converge") as caught:
        bh.regress_many(datasets=FRAMES[:3], draws=20, **MODEL)
    assert len(caught) == 1


@pytest.mark.parametrize("batch_size", [None, 3])
def test_jobs_are_taken_lazily_and_stop_with_the_iterator(batch_size):
    taken, threads = [], threading.active_count()

    def jobs():
        while True:
            taken.append(1)
            yield lambda: bh.regress(data=ENGEL, **MODEL)

    results = fit_each(jobs(), batch_size=batch_size)
    assert next(results)[1].converged
    results.close()
    assert len(taken) <= 2 * max(os.cpu_count(), 6)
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


def test_blas_keeps_to_one_thread_whichever_thread_came_first():
    def counts():
        return [found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"]

    while threads._HOLDERS:  # the fits of a batch that an earlier test abandoned
        time.sleep(0.05)
    before = counts()
    for enters_first in (0, 1):
        with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
            users = [(one, one_blas_thread()), (other, one_blas_thread())]
            for thread, hold in users[:: 1 - 2 * enters_first]:
                thread.submit(hold.__enter__).result()
            for thread, hold in users:
                assert set(counts()) == {1}
                thread.submit(hold.__exit__, None, None, None).result()
        assert counts() == before

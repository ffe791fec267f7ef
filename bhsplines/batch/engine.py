"""Run many fits on one host: one per core on a CPU, vmapped together on GPUs."""

import contextlib
import hashlib
import itertools
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from bhsplines import checks
from bhsplines.batch.lockstep import MAX_LANES, Lockstep
from bhsplines.errors import QUIET
from bhsplines.runtime.backend import BATCH_BACKEND, Backend, find_devices, run_now
from bhsplines.runtime.threads import cores, one_blas_thread

T = TypeVar("T")
MAX_BATCH_SIZE = 4096


@dataclass(frozen=True)
class FailedFit:
    """Stands in a batch's results for a data set that could not be fitted."""

    error: Exception
    converged = False

    def __str__(self) -> str:
        return f"{type(self.error).__name__}: {self.error}"


def dataset_seed(seed: int, key: int | str) -> int:
    """A data set's own seed, from the run's seed and the data set's name or position."""
    return int.from_bytes(hashlib.sha256(f"{seed}:{key}".encode(errors="surrogatepass")).digest()[:6])


def fit_each(
    jobs: Iterable[Callable[[], T]],
    *,
    total: int | None = None,
    device: str | None = None,
    precision: str = "float64",
    batch_size: int | None = None,
) -> Iterator[tuple[int, T | FailedFit]]:
    """Run jobs that call the models, and yield (position, result) as they finish.

    Jobs are taken as there is room for them, so memory stays bounded. A job that raises gives a
    `FailedFit`. The models' warnings are silenced: each fit has its `converged` and `notes`.

    Parameters
    ----------
    total
        How many jobs the whole study has, if known; a small study gets small batches.
    device, precision
        As for `regress`. Every device of the kind on this host is used.
    batch_size
        The most data sets in one vmapped call; the device's memory may lower it. Giving it makes a
        CPU vmap too, which is slower there.
    """
    backend, devices = Backend.default(device, precision), find_devices(device)
    if batch_size is not None:
        checks.integer("batch_size", batch_size, most=MAX_BATCH_SIZE)
    changed, stopped, lockstep = threading.Condition(), threading.Event(), None
    finished: deque[tuple[int, T | FailedFit]] = deque()

    def run_unless_stopped(*call: Any) -> Any:
        if stopped.is_set():
            raise CancelledError
        return run_now(*call)

    if backend.vectorise or batch_size:
        most = min(
            batch_size or MAX_LANES * len(devices), 2 ** (total - 1).bit_length() if total else MAX_BATCH_SIZE
        )
        lockstep = Lockstep(backend, devices, most, changed)
        backend = lockstep.backend
    else:
        backend = replace(backend, threads=max(cores() // (total or cores()), 1), run=run_unless_stopped)

    def work(position: int, job: Callable[[], T]) -> None:
        BATCH_BACKEND.set(backend)
        QUIET.set(True)
        result: T | FailedFit
        try:
            with lockstep.turn() if lockstep else contextlib.nullcontext(), one_blas_thread():
                result = job()
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # or the error would keep the data alive
            result = FailedFit(error)
        with changed:
            finished.append((position, result))
            changed.notify()

    def room() -> int:
        # Two groups in flight let the host prepare one while the device runs the other.
        return max(cores(), 2 * lockstep.lanes if lockstep else 0) - in_flight

    waiting, in_flight, more = enumerate(jobs), 0, True
    pool = ThreadPoolExecutor(2 * (MAX_BATCH_SIZE + len(devices)))
    try:
        while more or in_flight:
            if more and (wanted := room()) > 0:
                started = len([pool.submit(work, *job) for job in itertools.islice(waiting, wanted)])
                in_flight, more = in_flight + started, started == wanted
                continue
            with changed:
                group = lockstep.ready(in_flight) if lockstep and not finished else None
                if not finished and group is None:
                    changed.wait(1.0)
                    continue
                done = [finished.popleft() for _ in range(len(finished))]
            in_flight -= len(done)
            yield from done
            if lockstep and group:
                lockstep.dispatch(group)
    finally:
        stopped.set()
        if lockstep:
            lockstep.cancel()
        pool.shutdown(wait=False, cancel_futures=True)

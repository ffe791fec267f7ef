"""Where the jobs of a run are fitted: in this process, or in chunks on the workers of a Dask cluster."""

import asyncio
import contextlib
import importlib.metadata
import itertools
import logging
import multiprocessing
import pickle
import platform
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol
from uuid import uuid4

from bhsplines import __version__
from bhsplines.batch.engine import MAX_BATCH_SIZE, Task, fit_each
from bhsplines.batch.jobs import Job, Outcome
from bhsplines.errors import InputError
from bhsplines.runtime.backend import find_devices

MOST = {"workers": 1024, "chunk": 4 * MAX_BATCH_SIZE}
CPU_CHUNK, GPU_CHUNK, SAVED_CHUNK = 16, 2048, 64  # the most data sets in a task, by default
TASKS_AHEAD = 16  # besides two for each thread, so that an adaptive cluster sees work waiting
STOP_SECONDS = 1.0  # for a local worker to close before it is killed; it holds nothing to lose
_PACKAGES = ("jax", "jaxlib", "blackjax", "numpy", "scipy", "pandas")
_GUARD = 'Each worker imports the main script, so call run_config under `if __name__ == "__main__":`.'

Outcomes = Generator[tuple[str, Outcome], None, None]


class Fitter(Protocol):
    def connect(self, say: Callable[[str], None]) -> AbstractContextManager[dict[str, Any]]:
        """Get ready for `fit`, and give the versions and devices for the run's record."""

    def fit(self, jobs: Iterable[Job]) -> Outcomes:
        """Each job's name and outcome, as they finish. Jobs are taken as there is room for them."""


def environment(device: str | None) -> dict[str, Any]:
    """This process's versions and devices."""
    versions = {"bhsplines": __version__, "python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in _PACKAGES}
    devices = [f"{found.platform}: {found.device_kind}" for found in find_devices(device)]
    return {"versions": versions, "platform": platform.platform(), "devices": devices}


class OneHost:
    """Fits on this host's cores or GPUs. `total` is the most jobs that it will be given."""

    def __init__(self, total: int, options: Mapping[str, Any]) -> None:
        self.total, self.options = total, options
        self.environment = environment(options.get("device"))

    def connect(self, say: Callable[[str], None]) -> AbstractContextManager[dict[str, Any]]:
        return contextlib.nullcontext(self.environment)

    def fit(self, jobs: Iterable[Job]) -> Outcomes:
        names: dict[int, str] = {}

        def noted() -> Iterator[Task]:
            models: list = []
            for position, job in enumerate(jobs):
                names[position] = job.name
                yield job.task(models)

        results: Any = fit_each(noted(), total=self.total, **self.options)
        with contextlib.closing(results):
            for position, result in results:
                yield names.pop(position), Outcome.of(result)


class OnDask:
    """Fits on the workers of a scheduler, or of a local cluster of `workers` processes."""

    def __init__(
        self,
        total: int,
        options: Mapping[str, Any],
        scheduler: str | None,
        workers: int | None,
        chunk: int | None,
        saving: bool,
    ) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError("A cluster needs Dask: pip install 'bhsplines[dask]'.") from None
        if scheduler is None and find_devices(options.get("device"))[0].platform != "cpu":
            raise InputError(
                "Local workers would share one GPU, and this process already uses every GPU by itself. "
                "Leave `workers` out, or set the device to cpu."
            )
        self.dask: Any = distributed
        self.total, self.options, self.scheduler, self.workers = total, options, scheduler, workers
        self.chunk, self.saving = chunk, saving

    @contextlib.contextmanager
    def connect(self, say: Callable[[str], None]) -> Iterator[dict[str, Any]]:
        with contextlib.ExitStack() as stack:
            address = self.scheduler
            if address is None:
                try:
                    address = stack.enter_context(local_cluster(self.workers)).scheduler_address
                except RuntimeError as error:
                    raise InputError(f"The local workers did not start ({error}). {_GUARD}") from None
            try:
                self.client = stack.enter_context(self.dask.Client(address, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from None
            if not self.client.nthreads():
                say(f"Waiting for a worker to join {address}.")
            # As a task, this waits for a worker, and asks an adaptive cluster for one.
            worker = _result(self._submit(environment, self.options.get("device")))
            if (theirs := worker["versions"]["bhsplines"]) != __version__:
                raise InputError(f"The workers have bhsplines {theirs}, and this is {__version__}.")
            count = len(self.client.nthreads())
            on_gpu = not worker["devices"][0].startswith("cpu")
            most = min(GPU_CHUNK if on_gpu else CPU_CHUNK, SAVED_CHUNK if self.saving else GPU_CHUNK)
            # A GPU wants full batches; CPU workers want several tasks each, to share the work evenly.
            self.chunk = self.chunk or min(-(-self.total // (max(count, 1) * (1 if on_gpu else 8))), most)
            yield worker | {"scheduler": address, "workers": count, "chunk": self.chunk}

    def fit(self, jobs: Iterable[Job]) -> Outcomes:
        try:
            yield from self._in_chunks(jobs)
        except (self.dask.CancelledError, self.dask.client.ClosedClientError, OSError) as error:
            raise InputError(f"The cluster was lost ({error}). Run the command again to resume.") from None

    def _submit(self, function: Callable, *arguments: Any) -> Any:
        """As bytes, which only the running task opens.

        So the scheduler needs no bhsplines, and a worker without it fails the task. Dask would lose the
        worker over a task that it cannot unpickle, and wait for another.
        """
        import cloudpickle

        call = cloudpickle.dumps(_Call(function, arguments))
        return self.client.submit(pickle.loads, call, key=f"fit-{uuid4()}")

    def _in_chunks(self, jobs: Iterable[Job]) -> Outcomes:
        remaining, alone = iter(jobs), deque[Job]()
        running: dict[Any, list[Job]] = {}
        finished = self.dask.as_completed(loop=self.client.loop)
        while True:
            room = TASKS_AHEAD + 2 * sum(self.client.nthreads().values()) - len(running)
            for _ in range(room):
                if not (chunk := [alone.pop()] if alone else list(itertools.islice(remaining, self.chunk))):
                    break
                future = self._submit(_fit_chunk, chunk, self.options)
                running[future] = chunk
                finished.add(future)
            if not running:
                return
            for future in finished.next_batch():
                chunk = running.pop(future)
                try:
                    yield from _result(future)
                except self.dask.KilledWorker:
                    # Dask has tried it on several workers. One by one, the culprit takes no others with it.
                    if len(chunk) > 1:
                        alone.extend(chunk)
                    else:
                        yield (
                            chunk[0].name,
                            Outcome({}, "Each worker that tried it died, perhaps out of memory."),
                        )


class _Call:
    """Unpickling it calls the function, and gives the result."""

    def __init__(self, function: Callable, arguments: tuple) -> None:
        self.function, self.arguments = function, arguments

    def __reduce__(self) -> tuple[Callable, tuple]:
        return self.function, self.arguments


def _fit_chunk(jobs: list[Job], options: Mapping[str, Any]) -> list[tuple[str, Outcome]]:
    return list(OneHost(len(jobs), options).fit(jobs))


def _result(future: Any) -> Any:
    try:
        return future.result()
    except ImportError as error:
        raise InputError(
            f"A worker cannot import bhsplines ({error}). Install version {__version__} for every worker, "
            "and run the command again."
        ) from None


def stop_unguarded_script() -> None:
    """End a new worker process that has met a run while importing the main script."""
    # multiprocessing sets this for the length of that import, and makes the same test before it spawns.
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise SystemExit(_GUARD)


@contextlib.contextmanager
def local_cluster(workers: int | None) -> Iterator[Any]:
    """Worker processes that take one task at a time, and can be reached from this machine alone."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        # Without an address, the scheduler's health page would take the fixed port 8787.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        env={"JAX_PLATFORMS": "cpu"},  # or each would open every GPU, whichever device it fits on
        memory_limit=None,  # a worker that Dask paused would wait for ever: it has nothing to spill
        silence_logs=logging.ERROR,
        # A terminal sends Ctrl-C to the workers too, and each would print a traceback.
        preload=["import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"],
    ) as cluster:

        async def stop_workers() -> None:
            await asyncio.gather(*(nanny.close(timeout=STOP_SECONDS) for nanny in cluster.workers.values()))

        try:
            yield cluster
        finally:
            cluster.sync(stop_workers)

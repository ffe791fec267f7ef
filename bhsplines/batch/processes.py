"""Worker processes for the stacks of a long batch on a CPU.

A stack makes many brief NumPy calls, between which threads wait for Python's lock: two reach 1.3 times the
speed of one, and more gain nothing. Loky's workers need no `if __name__ == "__main__"` guard.
"""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from bhsplines.runtime.memory import reuse_freed_memory
from bhsplines.runtime.threads import cores, one_blas_thread
from bhsplines.samplers.stacks import on_host

MOST_WORKERS = 32  # each takes about 0.5 GB, and one process can read no faster than these fit
IDLE_SECONDS = 20  # after which a worker ends
_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",  # or each would take its share of every GPU
    "LOKY_MAX_MEMORY_LEAK_SIZE": "2e9",  # by default, one stack's arrays pass for a leak
}


class Workers:
    """Runs stacks in this process until it is started, and while the workers import the package."""

    def __init__(self) -> None:
        self._executor: Any = None
        self._ready: Future | None = None

    def start(self) -> None:
        # A daemon, such as a worker of Dask's, may have no children.
        if self._ready is None and cores() > 1 and not multiprocessing.current_process().daemon:
            import loky

            count = min(cores(), MOST_WORKERS)
            self._executor = loky.get_reusable_executor(
                count, timeout=IDLE_SECONDS, initializer=_end_with, initargs=(os.getpid(),), env=_ENVIRONMENT
            )
            self._ready = self._executor.submit(os.getpid)

    def run(self, program: Callable, stack: Any, with_detail: bool) -> tuple[Any, Any]:
        if (executor := self._executor) is not None and self._ready is not None and self._ready.done():
            try:
                return executor.submit(_run, program, stack, with_detail).result()
            except BrokenExecutor:  # a worker was killed, which must not lose the batch
                self._executor = None
        return _run(program, stack, with_detail)


def _end_with(parent: int) -> None:
    """A killed parent cannot stop its workers, and one that is sending it a result would wait for ever."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1.0)
        os._exit(1)

    if os.name == "posix":  # where an orphan gets another parent
        threading.Thread(target=watch, daemon=True).start()


def _run(program: Callable, stack: Any, with_detail: bool) -> tuple[Any, Any]:
    reuse_freed_memory()
    with one_blas_thread():
        outline, detail = on_host(program, stack)
    return outline, detail if with_detail else None

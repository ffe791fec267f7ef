"""How the work shares the CPU."""

import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import scipy.linalg  # noqa: F401 - loaded first, so that the controller finds its BLAS too
from threadpoolctl import ThreadpoolController

_LOCK = threading.Lock()
_HOLDERS: list[Any] = []  # the first entry restores the user's setting


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(fn: Callable, items: Sequence, threads: int, is_slow: bool = False) -> list:
    """`map(fn, items)`. If it `is_slow`, the main thread only waits, and so hears Ctrl-C."""
    if min(threads, len(items)) <= 1 and not (
        is_slow and threading.current_thread() is threading.main_thread()
    ):
        return list(map(fn, items))
    pool = ThreadPoolExecutor(min(threads, len(items)))
    try:
        with one_blas_thread():
            return list(pool.map(one_blas_thread()(fn), items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@functools.cache
def library(name: str) -> Any:
    """Import a slow module on first use. A thread of its own keeps its constants out of a trace."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(importlib.import_module, name).result()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread until the last of any overlapping users leaves.

    Its idle threads spin on the cores that ours need, and its last digits depend on their number.

    Enter it in each thread that computes, and in the thread that starts those. From version 3.8 threadpoolctl
    limits MKL and OpenMP builds thread by thread. OpenBLAS has one limit for the process, which only the
    thread that holds it may change: the caller's, inside a limit of its own, and otherwise our keeper.
    """
    with _LOCK:
        _HOLDERS.append(None if _HOLDERS else _limit_blas())
    try:
        with _controller().limit(limits=1):
            yield
    finally:
        with _LOCK:
            if (restore := _HOLDERS.pop()) is not None:
                restore()


def _limit_blas() -> Callable[[], None]:
    """Returns the function that undoes it. A keeper thread holds it, since the first user may leave first."""
    keeper, stack = ThreadPoolExecutor(1), contextlib.ExitStack()
    keeper.submit(lambda: stack.enter_context(_controller().limit(limits=1))).result()

    def restore() -> None:
        with keeper:
            keeper.submit(stack.close).result()

    return restore


@functools.cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")

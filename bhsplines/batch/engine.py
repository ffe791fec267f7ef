"""Run many fits on one host: in stacks where they can be stacked, and otherwise one on each core."""

import hashlib
import threading
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from bhsplines import checks
from bhsplines.batch import reading
from bhsplines.batch.reading import Request
from bhsplines.batch.requests import Started, start_regression
from bhsplines.batch.stacking import Member, Plan, Stacker
from bhsplines.errors import quietly, warn
from bhsplines.runtime.backend import BATCH_BACKEND, Backend, find_devices, run_now
from bhsplines.runtime.memory import reuse_freed_memory
from bhsplines.runtime.threads import cores, one_blas_thread

MAX_BATCH_SIZE = 4096  # eight of a GPU's default stacks; its memory usually binds first
READ_TOGETHER = 256  # data sets
MOST_WAITING = 8192  # data sets whose stack is not yet full


@dataclass(frozen=True)
class FailedFit:
    """Stands in a batch's results for a data set that could not be fitted."""

    error: Exception
    converged = False

    def __str__(self) -> str:
        return f"{type(self.error).__name__}: {self.error}"


class Cost(NamedTuple):
    seconds: float  # in a stack, an equal share of its time
    device: str


class Task(NamedTuple):
    """One data set's work."""

    fit: Callable[[], Any]  # by itself
    finish: Callable[[Any, Cost], Any]  # from the fit to what is kept
    request: Request | Callable[[Backend], Started] | None = None  # the same fit, for a stack
    convert: Callable[[Any], Any] = Started._field_defaults["convert"]


class _Done(NamedTuple):
    result: Any


# A data set's position and task, and its state: done, a member of a coming stack, or None to be fitted alone.
_Step = tuple[int, Task, _Done | Member | None]


def dataset_seed(seed: int, key: int | str) -> int:
    """A data set's own seed, from the run's seed and the data set's name or position."""
    return int.from_bytes(hashlib.sha256(f"{seed}:{key}".encode(errors="surrogatepass")).digest()[:6])


def fit_each(
    tasks: Iterable[Task],
    *,
    total: int | None = None,
    device: str | None = None,
    precision: str = "float64",
    batch_size: int | None = None,
) -> Iterator[tuple[int, Any]]:
    """Run tasks, and yield (position, result) as they finish.

    Tasks are taken as there is room for them, so memory stays bounded. One that raises gives a
    `FailedFit`. The models' warnings are silenced: each fit has its `converged` and `notes`.

    Parameters
    ----------
    total
        How many data sets the whole study has, if known; a small study gets small stacks.
    device, precision
        As for `regress`. Every device of the kind on this host is used.
    batch_size
        The most data sets in one stack; the device's memory may lower it. Giving it has every stack
        compiled, also on a CPU, where that is slower.
    """
    backend = Backend.default(device, precision)
    if batch_size is not None:
        checks.integer("batch_size", batch_size, most=MAX_BATCH_SIZE)
    stacker = Stacker([replace(backend, device=one) for one in find_devices(device)], total, batch_size)
    return _Run(replace(backend, threads=max(cores() // (total or cores()), 1)), stacker).results(tasks)


class _Run:
    """Only the thread that reads the results changes its state."""

    def __init__(self, backend: Backend, stacker: Stacker) -> None:
        self._backend, self._stacker = replace(backend, run=self._run_unless_stopped), stacker
        self._pool, self._stopped = ThreadPoolExecutor(cores()), threading.Event()
        self._running: set[Future] = set()
        self._unread: list[tuple[int, Task]] = []
        self._waiting: dict[Plan, list[_Step]] = defaultdict(list)
        self._steps: deque[_Step] = deque()

    def results(self, tasks: Iterable[Task]) -> Iterator[tuple[int, Any]]:
        reuse_freed_memory()
        remaining, more = enumerate(tasks), True
        try:
            while more or self._running or self._waiting or self._steps:
                if self._steps:
                    yield from self._next_steps()
                elif more and len(self._running) < self._stacker.in_flight:
                    more = self._take(remaining)
                elif not more and self._waiting and len(self._running) < self._stacker.busy:
                    self._start_largest()
                else:
                    done, self._running = wait(self._running, 1.0, FIRST_COMPLETED)
                    self._steps.extend(step for future in done for step in future.result())
        finally:
            self._stopped.set()
            self._pool.shutdown(wait=False, cancel_futures=True)

    def _take(self, remaining: Iterator[tuple[int, Task]]) -> bool:
        """Take tasks until some work can start. Returns whether any may be left."""
        for position, task in remaining:
            if not isinstance(task.request, Request) or (request := reading.prepared(task.request)) is None:
                self._submit(self._read_or_fit, position, task)
                return True
            self._unread.append((position, task._replace(request=request)))
            if len(self._unread) == READ_TOGETHER:
                self._read()
                return True
        self._read()
        return False

    def _read(self) -> None:
        unread, self._unread = self._unread, []
        members: list = [None] * len(unread)
        try:
            with one_blas_thread(), quietly():
                members = reading.together([task.request for _, task in unread])  # type: ignore[misc]
        except Exception as error:
            # Faults of the data are not raised here, so reading each data set by itself may not repeat this.
            warn(
                f"Reading {len(unread):,} data sets together failed ({FailedFit(error)}). "
                "Each is read by itself, which is slower.",
                RuntimeWarning,
            )
        for (position, task), member in zip(unread, members, strict=True):
            if member is None:
                self._submit(self._read_or_fit, position, task)
            else:
                self._steps.append((position, task, member))

    def _next_steps(self) -> Iterator[tuple[int, Any]]:
        while self._steps:
            position, task, state = step = self._steps.popleft()
            if isinstance(state, _Done):
                yield position, state.result
            elif state is None:
                self._submit(self._alone, position, task, task.fit)
            else:
                (steps := self._waiting[state.plan]).append(step)
                if len(steps) >= self._stacker.lanes(state.plan):
                    self._start(state.plan)
        if sum(map(len, self._waiting.values())) > MOST_WAITING:
            self._start_largest()

    def _start_largest(self) -> None:
        self._start(max(self._waiting, key=lambda plan: len(self._waiting[plan])))

    def _start(self, plan: Plan) -> None:
        steps = self._waiting.pop(plan)
        is_compiled, size = self._stacker.route(plan, len(steps))
        for start in range(0, len(steps), size):
            self._submit(self._stack, steps[start : start + size], is_compiled)

    def _submit(self, work: Callable[..., list[_Step]], *arguments: Any) -> None:
        def in_worker() -> list[_Step]:
            BATCH_BACKEND.set(self._backend)
            with one_blas_thread(), quietly():
                return work(*arguments)

        self._running.add(self._pool.submit(in_worker))

    def _read_or_fit(self, position: int, task: Task) -> list[_Step]:
        if (request := task.request) is None:
            return self._alone(position, task, task.fit)
        began = time.perf_counter()
        try:
            member, alone, convert = (
                start_regression(request, self._backend)
                if isinstance(request, Request)
                else request(self._backend)
            )
        except Exception as error:
            return [(position, task, _failed(error))]
        if member is None:
            return self._alone(position, task, alone, began)
        return [(position, task._replace(fit=alone, request=None, convert=convert), member)]

    def _alone(self, position: int, task: Task, fit: Callable[[], Any], began: float = 0.0) -> list[_Step]:
        began = began or time.perf_counter()
        try:
            found = fit()
        except Exception as error:
            return [(position, task, _failed(error))]
        cost = Cost(time.perf_counter() - began, self._backend.device.device_kind)
        return [(position, task, _finished(task, found, cost))]

    def _stack(self, steps: list[_Step], is_compiled: bool) -> list[_Step]:
        began, found = time.perf_counter(), list[_Step]()
        verdicts, device = self._stacker.run([step[2] for step in steps], is_compiled)  # type: ignore[misc]
        cost = Cost((time.perf_counter() - began) / len(steps), device)
        for (position, task, _), verdict in zip(steps, verdicts, strict=True):
            if self._stopped.is_set():
                raise CancelledError
            goes_on = verdict is None or isinstance(verdict, Member)
            found.append(
                (position, task, verdict if goes_on else _finished(task, verdict, cost, task.convert))
            )
        self._stacker.note_use(verdicts)
        return found

    def _run_unless_stopped(self, *call: Any) -> Any:
        if self._stopped.is_set():
            raise CancelledError
        return run_now(*call)


def _finished(
    task: Task, found: Any, cost: Cost, convert: Callable[[Any], Any] | None = None
) -> _Done | None:
    try:
        if convert is not None and (found := convert(found)) is None:
            return None
        return _Done(task.finish(found, cost))
    except Exception as error:
        return _failed(error)


def _failed(error: Exception) -> _Done:
    traceback.clear_frames(error.__traceback__)  # or the error would keep the data alive
    return _Done(FailedFit(error))

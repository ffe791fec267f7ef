"""Gather the JAX calls of many fits and run them as one vmapped call.

Each fit is ordinary code in a thread of its own, and blocks when it calls the backend. Calls with
the same function and shapes are stacked. A fit that needs more draws or a larger cap simply makes
more calls, which join later groups, so it holds up no other fit.
"""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from typing import Any

import jax

from bhsplines.batch.lanes import stack, unstack
from bhsplines.runtime.backend import Backend
from bhsplines.runtime.programs import Signature, program

MAX_LANES = 512
WORKING_MEMORY = 24  # a call's peak memory, as a multiple of its arguments
HOST_MEMORY = 4_000_000_000  # stands in for a device that reports none


class Lockstep:
    """The meeting point of the fits' threads and the one thread that calls `dispatch`."""

    def __init__(
        self, backend: Backend, devices: Sequence[Any], most_lanes: int, changed: threading.Condition
    ) -> None:
        self.backend = replace(backend, vectorise=True, run=self._wait_for_group, in_lockstep=True)
        self.lanes = 0  # of the latest call: how many fits are worth keeping in flight
        self._devices, self._most_lanes, self._changed = tuple(devices), most_lanes, changed
        self._memory = (devices[0].memory_stats() or {}).get("bytes_limit", HOST_MEMORY)
        self._groups: dict[Signature, list[tuple[list[Any], Future]]] = defaultdict(list)
        self._turns = threading.Lock()
        self._cancelled = False

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Fits run their Python one at a time; together they would only fight over the interpreter."""
        with self._turns:
            if self._cancelled:
                raise CancelledError
            yield

    def ready(self, in_flight: int) -> Signature | None:
        """A full group; or, once every fit is waiting, the largest. Call with the condition held."""
        sizes = {signature: len(group) for signature, group in self._groups.items()}
        full = [signature for signature, size in sizes.items() if size >= signature.lanes]
        if full or not sizes or sum(sizes.values()) < in_flight:
            return full[0] if full else None
        return max(sizes, key=sizes.__getitem__)

    def dispatch(self, signature: Signature) -> None:
        """Run one group, padded to its signature's lanes, and wake its fits."""
        with self._changed:
            waiting = self._groups.pop(signature)
            group, rest = waiting[: signature.lanes], waiting[signature.lanes :]
            if rest:
                self._groups[signature] = rest
        try:
            rows = [leaves for leaves, _ in group]
            columns = zip(*rows, *rows[:1] * (signature.lanes - len(rows)), strict=True)
            with replace(self.backend, x64=signature.x64).scope():
                results = program(signature)(*(stack(column, signature.sharding()) for column in columns))
            leaves, structure = jax.tree.flatten(jax.block_until_ready(results))
            for (_, future), *own in zip(group, *(unstack(leaf, len(group)) for leaf in leaves), strict=True):
                future.set_result(jax.tree.unflatten(structure, own))
        except BaseException as error:
            for _, future in group:
                if not future.done():
                    future.set_exception(error)
            if not isinstance(error, Exception):
                raise

    def cancel(self) -> None:
        """Stop every fit at its present or next call."""
        with self._changed:
            self._cancelled = True
            for group in self._groups.values():
                for _, future in group:
                    future.cancel()

    def _wait_for_group(self, signature: Signature, leaves: list[Any]) -> Any:
        # One size per signature, a power of two on each device, keeps the compilations few.
        room = self._memory // (WORKING_MEMORY * sum(leaf.nbytes for leaf in leaves))
        each = min(-(-self._most_lanes // len(self._devices)), 2 ** max(room.bit_length() - 1, 0))
        signature = signature._replace(devices=self._devices, lanes=each * len(self._devices))
        future: Future = Future()
        with self._changed:
            if self._cancelled:
                raise CancelledError
            self._groups[signature].append((leaves, future))
            self.lanes = signature.lanes
            self._changed.notify()
        self._turns.release()
        try:
            return future.result()
        finally:
            self._turns.acquire()

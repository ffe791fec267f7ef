"""Where a stack runs, and how large it is: in NumPy on a core, or compiled on a device."""

import queue
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from bhsplines.batch.processes import Workers
from bhsplines.regression.fit import RegressionFit
from bhsplines.regression.stacked import members, stages, verdicts
from bhsplines.regression.stacked.pending import PendingFit
from bhsplines.runtime.backend import Backend
from bhsplines.runtime.threads import cores
from bhsplines.series import stacked as series

HOST_LANES = 8  # with more, Python's share no longer falls and the arrays leave the cache
HOST_VALUES = 100_000_000  # of one stack on the host, as `Plan.values` counts them
LONG = 2_000_000_000  # values of a batch, at which worker processes save the two seconds of their start
DEVICE_LANES = 512  # a GPU's stack; fewer data sets are fitted on the host before its program has compiled
WORTH_A_CALL = 16  # data sets, for a program that is compiled already
DEVICE_SHARE = 0.25  # of a device's memory, for one stack; two are in flight, and XLA adds its own
HOST_MEMORY = 4_000_000_000  # stands in for a device that reports none
KEPT_BYTES = 500_000_000  # of draws that nobody has asked for yet


Member = members.Member | series.Member
Plan = members.Plan | series.Plan


class _Kind(NamedTuple):
    stack_of: Callable
    fit_stack: Callable  # to an outline, which is always kept, and the detail
    verdicts: Callable  # for each member: its result, another member, or None to fit it alone


_KINDS = {
    members.Member: _Kind(members.stack_of, stages.fit_stack, verdicts.verdicts),
    series.Member: _Kind(series.stack_of, series.fit_stack, series.verdicts),
}


class Stacker:
    """The draws are the same on either route but for rounding, so the choice may depend on the batch."""

    def __init__(self, backends: Sequence[Backend], total: int | None, batch_size: int | None) -> None:
        device = backends[0].device
        self._is_forced, self._may_compile = bool(batch_size), bool(batch_size) or device.platform != "cpu"
        self._most = min(batch_size, total or batch_size) if batch_size else DEVICE_LANES
        self._host_lanes = min(HOST_LANES, -(-total // cores()) if total else HOST_LANES)
        self._memory = (device.memory_stats() or {}).get("bytes_limit", HOST_MEMORY)
        self._room, self._is_detail_used = KEPT_BYTES, False
        self._total, self._hosted, self._workers = total, 0, Workers()
        self._compiled: set[Plan] = set()
        # Two stacks for each device let the host pack and unpack one while the other runs.
        self._free: queue.SimpleQueue[Backend] = queue.SimpleQueue()
        for backend in [*backends] * 2:
            self._free.put(backend)
        self.in_flight = max(cores() + 1, 3 * len(backends))
        # With less work than this under way, a stack starts before it is full.
        self.busy = 1 if self._may_compile else cores()

    def lanes(self, plan: Plan) -> int:
        """Of a full stack."""
        return self._on_device(plan) if self._may_compile else self._on_host(plan)

    def route(self, plan: Plan, count: int) -> tuple[bool, int]:
        """Whether this many data sets, which start now, are run compiled; and the most in one stack."""
        least = WORTH_A_CALL if plan in self._compiled else self._on_device(plan)
        if self._is_forced or (self._may_compile and count >= least):
            self._compiled.add(plan)
            return True, self._on_device(plan)
        self._hosted += count
        if (self._hosted if self._may_compile else max(self._total or 0, self._hosted)) * plan.values > LONG:
            self._workers.start()
        return False, self._on_host(plan)

    def run(self, members: list[Any], is_compiled: bool) -> tuple[list[Any], str]:
        """Each member's verdict, and the kind of device."""
        plan, device, (stack_of, fit_stack, verdicts) = members[0].plan, "cpu", _KINDS[type(members[0])]
        self._room -= plan.detail_bytes * (self._on_device(plan) if is_compiled else len(members))
        with_detail = self._is_detail_used or self._room > 0
        if is_compiled:
            stack, backend = stack_of(members, self._on_device(plan)), self._free.get()
            try:
                outline, detail = backend.call(fit_stack, stack)
                found = jax.device_get((outline, detail if with_detail else None))
            finally:
                self._free.put(backend)
            return list(verdicts(members, *found)), backend.device.device_kind
        try:
            return list(
                verdicts(members, *self._workers.run(fit_stack, stack_of(members), with_detail))
            ), device
        except Exception:  # NumPy does not say which lane it refused. Alone, that one gets its own message
            return [self.run([one], False)[0][0] for one in members] if members[1:] else [None], device

    def note_use(self, results: list[Any]) -> None:
        """Fits that are made whole as they come need their draws, whatever room is left."""
        if fits := [fit for fit in results if isinstance(fit, RegressionFit)]:
            self._is_detail_used = not all(isinstance(fit, PendingFit) for fit in fits)

    def _on_host(self, plan: Plan) -> int:
        return max(min(self._host_lanes, HOST_VALUES // plan.values), 1)

    def _on_device(self, plan: Plan) -> int:
        room = int(DEVICE_SHARE * self._memory) // (8 * plan.values)
        return min(self._most, 2 ** max(room.bit_length() - 1, 0))

"""Timing a NUTS peer in the better of its parametrisations, without its compilation."""

from collections.abc import Callable
from typing import Any

import jax.monitoring
import numpy as np

from benchmarks.common import smallest_ess, timed
from benchmarks.peers.job import Run

FORMS = {"centred": True, "non-centred": False}
NO_SCALE = {"no scale": False}


def rate(run: Run) -> float:
    """Effective samples per second."""
    return smallest_ess(run.draws) / run.seconds


def in_better_form(
    fit: Callable[[bool, int], np.ndarray], forms: dict[str, bool], repeats: int, seconds: float
) -> tuple[list[Run], float]:
    """Try `fit(centred, seed)` in each form, and repeat the better one while `seconds` allow.

    Returns the repeats, or the trial where none fits in the time, and that form's compilation time.
    """

    def attempt(form: str, seed: int) -> tuple[Run, float]:
        draws, whole, compiling = _timed_with_compilation(fit, forms[form], seed)
        return Run(draws, whole - compiling, form), compiling

    trial, compiling = max((attempt(form, 0) for form in forms), key=lambda tried: rate(tried[0]))
    count = min(repeats, int(seconds / trial.seconds))
    return [attempt(trial.form, seed + 1)[0] for seed in range(count)] or [trial], compiling


def _timed_with_compilation(fn: Callable, *args: Any) -> tuple[Any, float, float]:
    """Also the wall time that JAX reports for tracing, lowering and compiling, overlaps counted once."""
    spans = []

    def listen(event: str, start: float, end: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start, end))

    jax.monitoring.register_event_time_span_listener(listen)
    try:
        result, seconds = timed(fn, *args)
    finally:
        jax.monitoring.unregister_event_time_span_listener(listen)
    total = reached = 0.0
    for start, end in sorted(spans):
        total, reached = total + max(end - max(start, reached), 0.0), max(reached, end)
    return result, seconds, total

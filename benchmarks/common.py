"""What the benchmarks share: NumPyro's NUTS at its best, timing, ESS and tables.

Run a benchmark from the repository's root as `python -m benchmarks.NAME`.
"""

import os
import platform
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

from bhsplines.runtime.threads import cores

CHAINS, DRAWS, WARM_UP = 4, 1000, 500


def nuts_chain(
    potential: Callable, draws: int = DRAWS, warm_up: int = WARM_UP, dense: bool = True
) -> Callable:
    """`chain(key, start, data)`: one chain of NumPyro's NUTS, as a pure function."""
    from numpyro.infer import NUTS

    def chain(key: Any, start: Any, data: Any) -> Any:
        kernel = NUTS(potential_fn=lambda x: potential(x, data), dense_mass=dense)

        def step(state: Any, _: None) -> Any:
            state = kernel.sample(state, (), {})
            return state, state.z

        state = kernel.init(key, warm_up, start, (), {})
        return jax.lax.scan(step, state, length=warm_up + draws)[1][warm_up:]

    return chain


def nuts(potential: Callable, draws: int = DRAWS, warm_up: int = WARM_UP, dense: bool = True) -> Callable:
    """`run(start, data, seed)`, giving (chain, draw, parameter) draws of exp(-potential(x, data)).

    It compiles once per shape, where `numpyro.infer.MCMC` traces again on every run. Chains share
    the cores on a CPU and are vmapped on a GPU. Everything is float64.
    """
    chain = nuts_chain(potential, draws, warm_up, dense)
    one, vectorised = jax.jit(chain), jax.jit(jax.vmap(chain, (0, 0, None)))

    def run(start: np.ndarray, data: Any, seed: int = 0) -> np.ndarray:
        starts = start + 0.1 * np.random.default_rng(seed).standard_normal((CHAINS, len(start)))
        with jax.enable_x64(True):
            keys, data = jax.random.split(jax.random.PRNGKey(seed), CHAINS), jax.device_put(data)
            if jax.default_backend() != "cpu":
                return np.asarray(vectorised(keys, starts, data))

        def work(i: int) -> np.ndarray:
            with jax.enable_x64(True):
                return np.asarray(one(keys[i], starts[i], data))

        with ThreadPoolExecutor(min(CHAINS, cores())) as pool:
            return np.stack(list(pool.map(work, range(CHAINS))))

    return run


def timed(fn: Callable, *args: Any, **kwargs: Any) -> tuple[Any, float]:
    """The result of a call, and its seconds."""
    start = time.perf_counter()
    return fn(*args, **kwargs), time.perf_counter() - start


def smallest_ess(draws: np.ndarray) -> float:
    """ArviZ's smallest bulk ESS over the columns of (chain, draw, quantity) draws."""
    from arviz_stats.base import array_stats

    return float(np.min(array_stats.ess(draws, chain_axis=0, draw_axis=1, method="bulk")))


def peak_gigabytes() -> float:
    """This process's peak resident memory."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1e-9 if sys.platform == "darwin" else 1.024e-6
    )


def machine() -> str:
    """One line on the hardware and the versions."""
    device = jax.devices()[0]
    hardware = f"{cores()} of {os.cpu_count()} cores" if device.platform == "cpu" else device.device_kind
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "blackjax", "numpyro"))
    return f"{hardware}; Python {platform.python_version()}, {versions}"


class Table:
    """A Markdown table, printed row by row."""

    def __init__(self, *headings: str) -> None:
        self.row(*headings)
        self.row(*["---"] * len(headings))

    @staticmethod
    def row(*cells: Any) -> None:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def spread(values: Sequence[float], style: str = ",.0f") -> str:
    """The median, with the range where there are several values."""
    middle = format(np.median(values), style)
    return middle if len(values) < 2 else f"{middle} ({min(values):{style}}-{max(values):{style}})"

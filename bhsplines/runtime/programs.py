"""Compiled programs, kept in memory and in the cache on disk."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import make_single_device_sharding

from bhsplines.runtime import cache

MAX_PROGRAMS = 64  # in memory
_COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    # These halve the wait for a first fit, and its small kernels run no slower.
    "cpu": {
        "xla_backend_optimization_level": 1,
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_prefer_vector_width": 512,
        # YNNPACK's fused sums over short axes are several times slower than XLA's own loops, and in
        # jaxlib 0.10.2 they can be wrong.
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
        **({"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}),
    },
    # Timing rival kernels is most of a GPU's compilation, and can change the rounding from run to run.
    "gpu": {"xla_gpu_autotune_level": 0},
}
_LOOKING_UP = threading.Lock()


class Signature(NamedTuple):
    """All that a compiled program depends on."""

    fn: Callable
    structure: Any  # of the arguments
    shapes: tuple[tuple[tuple[int, ...], np.dtype], ...]
    device: Any
    x64: bool
    over_chains: bool  # vmap the first argument


def program(signature: Signature) -> Callable:
    """The compiled function of the arguments' leaves. Call this inside the backend's scope."""
    with _LOOKING_UP:
        slot = _slot(signature)
    with slot.lock:
        if slot.program is None:
            fn, structure, shapes, device, *modes = signature
            path = cache.path_of(fn, structure, device, (shapes, modes))
            slot.program = path and cache.load(path, device)
            if slot.program is None:
                slot.program = _compile(signature)
                if path is not None:
                    cache.store(path, slot.program)
    return slot.program


def compilations() -> int:
    """How many programs this process has compiled or loaded."""
    return _slot.cache_info().misses


@dataclass
class _Slot:
    lock: Any = field(default_factory=threading.Lock)
    program: Any = None


@functools.lru_cache(maxsize=MAX_PROGRAMS)
def _slot(signature: Signature) -> _Slot:
    return _Slot()


def _compile(signature: Signature) -> Any:
    def flat(*leaves: Any) -> Any:
        first, *rest = jax.tree.unflatten(signature.structure, leaves)
        if signature.over_chains:
            return jax.vmap(lambda chain: signature.fn(chain, *rest))(first)
        return signature.fn(first, *rest)

    sharding = make_single_device_sharding(signature.device)
    arguments = [jax.ShapeDtypeStruct(shape, dtype, sharding=sharding) for shape, dtype in signature.shapes]
    return jax.jit(flat).lower(*arguments).compile(_COMPILER_OPTIONS.get(signature.device.platform))

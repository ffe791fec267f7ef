"""Compiled programs, kept in memory and in a bounded per-user cache on disk.

JAX's own persistent cache still traces and lowers a function before it looks it up, which is half
of a first fit's wait. This one finds the executable from the function's name and shapes, and needs
no change to JAX's settings.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import platformdirs
from jax.experimental import serialize_executable
from jax.sharding import Mesh, NamedSharding, PartitionSpec, make_single_device_sharding

MAX_PROGRAMS = 64  # in memory
MAX_BYTES = 500_000_000  # on disk
_TRUSTED = ("bhsplines", "blackjax", "builtins")  # modules whose code the cache's key covers
_COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    # These halve the wait for a first fit, and its small kernels run no slower.
    "cpu": {
        "xla_backend_optimization_level": 1,
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_prefer_vector_width": 512,
        # YNNPACK's fused sums over short axes are several times slower than XLA's own loops.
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
    devices: tuple[Any, ...]
    x64: bool
    over_chains: bool  # vmap the first argument
    lanes: int = 0  # vmap every argument over this many data sets, shared among the devices

    def sharding(self) -> Any:
        if len(self.devices) == 1:
            return make_single_device_sharding(self.devices[0])
        return NamedSharding(Mesh(np.array(self.devices), ("lanes",)), PartitionSpec("lanes"))


def program(signature: Signature) -> Callable:
    """The compiled function of the arguments' leaves. Call this inside the backend's scope."""
    with _LOOKING_UP:
        slot = _slot(signature)
    with slot.lock:
        if slot.program is None:
            path = _path(signature)
            slot.program = path and _load(path, signature)
            if slot.program is None:
                slot.program = _compile(signature)
                if path is not None:
                    _store(path, slot.program)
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

    fn, lanes, sharding = flat, (signature.lanes,) * (signature.lanes > 0), signature.sharding()
    if lanes:
        fn = jax.vmap(fn)
    if len(signature.devices) > 1:  # each device loops on its own, with no communication
        fn = jax.shard_map(
            fn, mesh=sharding.mesh, in_specs=sharding.spec, out_specs=sharding.spec, check_vma=False
        )
    arguments = [
        jax.ShapeDtypeStruct(lanes + shape, dtype, sharding=sharding) for shape, dtype in signature.shapes
    ]
    return jax.jit(fn).lower(*arguments).compile(_COMPILER_OPTIONS.get(signature.devices[0].platform))


def _path(signature: Signature) -> Path | None:
    """Where the program is cached; None if caching is off or its code is not all ours."""
    folder = os.environ.get("BHSPLINES_CACHE") or platformdirs.user_cache_dir("bhsplines")
    settings = jax.config.values
    left_to_jax = settings["jax_compilation_cache_dir"] or not settings["jax_enable_compilation_cache"]
    name = f"{getattr(signature.fn, '__module__', '')}.{getattr(signature.fn, '__qualname__', '<unnamed>')}"
    if folder == "off" or left_to_jax or "<" in name or not name.startswith(_TRUSTED):
        return None
    devices = [
        (device.device_kind, device.id, device.client.platform_version) for device in signature.devices
    ]
    text = repr((name, signature._replace(fn=repr, devices=tuple(devices)), os.environ.get("XLA_FLAGS")))
    if not _is_ours(signature.structure) or " at 0x" in text:
        return None
    return (
        Path(folder) / "programs" / f"{hashlib.sha256((_environment() + text).encode()).hexdigest()}.program"
    )


def _is_ours(structure: Any) -> bool:
    if (node := structure.node_data()) is None:
        return True
    kinds = [node[0], *map(type, jax.tree.leaves(node[1]))]
    return all(kind.__module__.startswith(_TRUSTED) for kind in kinds) and all(
        map(_is_ours, structure.children())
    )


@functools.cache
def _environment() -> str:
    """The code that programs are traced from, and the processor that they are built for."""
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    versions = [version(name) for name in ("jax", "jaxlib", "blackjax", "optax", "numpy")]
    processor = platform.node(), platform.machine(), np.show_config(mode="dicts")["SIMD Extensions"]
    return repr((digest.hexdigest(), versions, platform.python_version(), processor))


def _is_private(folder: Path) -> bool:
    """Loading a program runs its code, so nobody else may be able to write one."""
    status = folder.stat()
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _load(path: Path, signature: Signature) -> Any:
    with contextlib.suppress(Exception):  # whatever is wrong with an entry, compiling again is right
        stored = path.read_bytes()
        if _is_private(path.parent) and hashlib.sha256(stored[32:]).digest() == stored[:32]:
            _link_lapack()
            executable, in_tree, out_tree = pickle.loads(stored[32:])
            loaded = serialize_executable.deserialize_and_load(
                executable,
                in_tree,
                out_tree,
                backend=signature.devices[0].client,
                execution_devices=signature.devices,
            )
            with contextlib.suppress(OSError):
                path.touch()
            return loaded
    return None


@functools.cache
def _link_lapack() -> None:
    """JAX links LAPACK when it first lowers a call to it, which a loaded program skips."""
    jax.jit(jax.lax.linalg.cholesky).trace(np.eye(2)).lower(lowering_platforms=("cpu",))


def _store(path: Path, compiled: Any) -> None:
    with contextlib.suppress(Exception):  # a cache that cannot be written only costs time
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        payload = pickle.dumps(serialize_executable.serialize(compiled))
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".program", delete=False) as file:
            file.write(hashlib.sha256(payload).digest() + payload)
        Path(file.name).replace(path)
        total = 0
        for entry in sorted(path.parent.glob("*.program"), key=lambda entry: -entry.stat().st_mtime):
            if (total := total + entry.stat().st_size) > MAX_BYTES:
                entry.unlink()

"""A bounded per-user cache of compiled programs on disk.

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
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import uuid4

import jax
import numpy as np
import platformdirs
from jax.experimental import serialize_executable

from bhsplines.runtime import sources

MAX_BYTES = 500_000_000  # room for hundreds of programs
_COVERED = ("bhsplines", "blackjax", "builtins")  # packages whose code the key covers
_VERSIONS = [version(name) for name in ("jax", "jaxlib", "blackjax", "optax", "numpy")]


def path_of(fn: Callable, structure: Any, device: Any, settings: Any) -> Path | None:
    """Where the program is cached; None if caching is off, or the key could not tell its code from other."""
    folder, config = os.environ.get("BHSPLINES_CACHE") or _default_folder(), jax.config.values
    left_to_jax = config["jax_compilation_cache_dir"] or not config["jax_enable_compilation_cache"]
    if folder == "off" or left_to_jax or not _is_covered(fn) or not _holds_only_covered(structure):
        return None
    name = f"{fn.__module__}.{getattr(fn, '__qualname__', '<unnamed>')}"
    kind = device.device_kind, device.id, device.client.platform_version
    text = repr((name, structure, kind, settings, os.environ.get("XLA_FLAGS")))
    if "<" in name or " at 0x" in text or not (code := sources.digest()):
        return None
    key = hashlib.sha256((code + _environment() + text).encode()).hexdigest()
    return Path(folder) / "programs" / f"{key}.program"


def load(path: Path, device: Any) -> Any:
    with contextlib.suppress(Exception):  # whatever is wrong with an entry, compiling again is right
        with path.open("rb") as file:
            stored, status = file.read(), os.fstat(file.fileno())
        is_private = all(map(_is_private, (status, path.parent.stat(), path.parents[1].stat())))
        if is_private and hashlib.sha256(stored[32:]).digest() == stored[:32]:
            if b"lapack" in stored:
                _link_lapack()
            executable, in_tree, out_tree = pickle.loads(stored[32:])
            loaded = serialize_executable.deserialize_and_load(
                executable,
                in_tree,
                out_tree,
                backend=device.client,
                execution_devices=[device],
            )
            with contextlib.suppress(OSError):
                path.touch()
            return loaded
    return None


@functools.cache
def _link_lapack() -> None:
    """JAX links LAPACK when it first lowers a call to it, which a loaded program skips."""
    jax.jit(jax.lax.linalg.cholesky).trace(np.eye(2)).lower(lowering_platforms=("cpu",))


def store(path: Path, compiled: Any) -> None:
    with contextlib.suppress(Exception):  # a cache that cannot be written only costs time
        for folder in (path.parents[1], path.parent):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        if path.parents[1] == Path(_default_folder()):
            path.parents[1].chmod(0o700)
        payload = pickle.dumps(serialize_executable.serialize(compiled))
        # Not by `tempfile`, which on Windows tries name after name in a folder that it may not write.
        (temporary := path.with_stem(uuid4().hex)).touch(0o600, exist_ok=False)
        temporary.write_bytes(hashlib.sha256(payload).digest() + payload)
        temporary.replace(path)
        total = 0
        for entry in sorted(path.parent.glob("*.program"), key=lambda entry: -entry.stat().st_mtime):
            if (total := total + entry.stat().st_size) > MAX_BYTES:
                entry.unlink()


def _default_folder() -> str:
    return platformdirs.user_cache_dir("bhsplines")


def _is_covered(code: Any) -> bool:
    return (getattr(code, "__module__", None) or "").partition(".")[0] in _COVERED


def _holds_only_covered(structure: Any) -> bool:
    if (node := structure.node_data()) is None:
        return True
    kinds = [node[0], *map(type, jax.tree.leaves(node[1]))]
    return all(map(_is_covered, kinds)) and all(map(_holds_only_covered, structure.children()))


@functools.cache
def _environment() -> str:
    """The libraries that programs are traced with, and the processor that they are built for."""
    processor = platform.node(), platform.machine(), np.show_config(mode="dicts")["SIMD Extensions"]
    return repr((_VERSIONS, platform.python_version(), processor))


def _is_private(status: os.stat_result) -> bool:
    """Loading a program runs its code, so nobody else may be able to write one."""
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)

"""Quicker temporary arrays."""

import functools

import numpy as np


@functools.cache
def reuse_freed_memory() -> None:
    """Free one large block, as any program with large arrays soon does.

    From then on glibc keeps freed blocks up to that size for reuse (see M_MMAP_THRESHOLD in mallopt(3)).
    Until then it takes fresh pages for each temporary, which is a sixth of a small fit's time.
    """
    np.empty(30_000_000, np.uint8)

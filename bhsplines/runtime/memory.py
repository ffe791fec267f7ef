"""Less time spent on managing memory."""

import contextlib
import functools
import gc
from collections.abc import Iterator

import numpy as np


@functools.cache
def reuse_freed_memory() -> None:
    """Free one large block, as any program with large arrays soon does.

    From then on glibc keeps freed blocks up to that size for reuse (see M_MMAP_THRESHOLD in mallopt(3)).
    Until then it takes fresh pages for each temporary, which is a sixth of a small fit's time.
    """
    np.empty(30_000_000, np.uint8)


@contextlib.contextmanager
def old_objects_left_alone() -> Iterator[None]:
    """Keep the garbage collector to new objects, unless the program does so itself.

    Its passes over the caller's thousands of data frames were a quarter of the host's time in a batch.
    """
    with contextlib.ExitStack() as stack:
        if gc.get_freeze_count() < 10_000:  # Python 3.12 itself freezes a few hundred
            gc.freeze()
            stack.callback(gc.unfreeze)
        yield

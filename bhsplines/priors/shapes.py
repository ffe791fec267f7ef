"""What the default prior mixes with its evenly rough curves: flat, straight, or rough in one place.

Each is one more row of a term's tables, so the jump moves between shapes as it does between levels.
"""

from typing import NamedTuple

import numpy as np

# Round weights, chosen on simulated curves. The windows below share the other quarter.
FLAT_SHARE, LINE_SHARE, EVEN_SHARE = 0.15, 0.2, 0.4
LOCAL_LEVELS = {24: 1.0, 48: 0.5}  # each with the factor on its shares


class Window(NamedTuple):
    """A local scale: sqrt(1 + height^2 / (1 + (distance / width)^2)^power), with distances in intervals."""

    share: float  # of the prior, over all its centres
    spacing: int  # between centres
    height: float
    width: float
    power: float
    extra_decay: float


# The first suits kinks and curves that quicken; the second, jumps and narrow bumps.
WINDOWS = (Window(0.1, 4, 300.0, 1.0, 1.0, 0.5), Window(0.06, 3, 100.0, 2.0, 3.0, 0.0))


class Shape(NamedTuple):
    level: int
    share: float
    root: np.ndarray  # (frequency, parameter): the coefficients' cosine series is root @ Z, from frequency 1


def shapes(cap: int, order: int, decay: float) -> list[Shape]:
    """The shapes with at most `cap` intervals."""
    frequency = np.arange(1, order)
    ramp = np.cos(np.pi * np.outer(frequency, np.arange(order) + 0.5) / order) @ -np.arange(order)
    found = [
        Shape(level, factor * window.share / (level // window.spacing + 1), root)
        for level, factor in LOCAL_LEVELS.items()
        for window in WINDOWS * (level <= cap)
        for root in _local_roots(level, order, decay, window)
    ]
    return [*found, Shape(1, FLAT_SHARE, 0 * ramp[:, None]), Shape(1, LINE_SHARE, ramp[:, None])]


def count(cap: int) -> int:
    """The length of `shapes(cap, ...)`."""
    return 2 + sum(
        level // window.spacing + 1 for level in LOCAL_LEVELS if level <= cap for window in WINDOWS
    )


def _local_roots(level: int, order: int, decay: float, window: Window) -> list[np.ndarray]:
    """One for each centre. The sine transform of the Z_j is white noise along x, which the window scales."""
    count = level + order - 1
    j = np.arange(1, count)
    series = np.sin(np.pi * np.outer(j, j) / count) / j[:, None] ** (decay + window.extra_decay)
    roots = []
    for centre in range(0, level + 1, window.spacing):
        distance = j + 0.5 - order / 2 - centre
        scale = np.sqrt(1 + window.height**2 / (1 + (distance / window.width) ** 2) ** window.power)
        # The symmetric root keeps parameter j near frequency j, so that jumps carry z's meaning over.
        vectors, values, _ = np.linalg.svd(series * scale)
        roots.append((vectors * values) @ vectors.T)
    return roots

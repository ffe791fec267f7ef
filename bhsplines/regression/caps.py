"""Caps on a term's level: when one binds, how a default one grows, and what to say if it still binds."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from bhsplines.inputs.sides import has_distinct
from bhsplines.priors import Fixed
from bhsplines.regression.smooths import SmoothTerm
from bhsplines.results.curve import Curve
from bhsplines.runtime.arrays import Array, namespace
from bhsplines.runtime.stacks import totals

MAX_DEFAULT_TABLE = 3_100_000  # levels x parameters^2: a default cap of a spline grows to 128
TOP = 0.75  # a cap binds when the levels above this share of it
BINDING_SHARE = 0.2  # hold more than this share of the posterior
SHARP_SHARE = 0.6  # a default cap also grows when curves with one sharp feature hold more,
SHARP_ROWS = 1000  # if there are this many rows to show a sharper one
FASTEST_CYCLES = 64  # over a covariate's range: two intervals each at the largest default cap
CYCLE_POWER = 12.0  # noise passes it at one of the 128 frequencies less than once in 1,000 times


def grow(smooth: SmoothTerm, axis_levels: np.ndarray, law: np.ndarray, top: float = TOP) -> SmoothTerm:
    """The term with higher default caps where `law`, over `axis_levels`, presses on them; else itself."""
    binding, is_sharp = pressure(smooth, axis_levels, law, top)
    return raised(smooth, binding | (is_sharp & (smooth.x.shape[1] >= SHARP_ROWS)))


def pressure(
    smooth: SmoothTerm, axis_levels: np.ndarray, law: np.ndarray, top: float = TOP
) -> tuple[np.ndarray, np.ndarray]:
    """On which axes `law` (..., level) piles up at the cap, and whether it asks for a sharper feature."""
    local = smooth.prior.local_levels(len(smooth.caps))
    can_sharpen = np.isin(axis_levels, local) & (smooth.caps[0] < max(local, default=0))
    return _binding_axes(smooth, axis_levels, law, top), law @ can_sharpen > SHARP_SHARE


def raised(smooth: SmoothTerm, axes: np.ndarray) -> SmoothTerm:
    """The term with the default caps of these axes doubled, as far as there is room; else itself."""
    axes = axes & smooth.can_grow & (np.array(smooth.caps) < smooth.largest_cap)
    if axes.any():
        axes &= _can_show_more(smooth)
    for factor in (2.0, 1.5, 1.25) if axes.any() else ():
        higher = np.minimum(np.ceil(factor * np.array(smooth.caps)), smooth.largest_cap)
        caps = tuple(np.where(axes, higher, smooth.caps).astype(int).tolist())
        if not smooth.has_frames or smooth.prior.table_size(caps) <= MAX_DEFAULT_TABLE * len(caps) ** 2:
            return dataclasses.replace(smooth, caps=caps)
    return smooth


def raised_for_cycles(smooth: SmoothTerm, scores: np.ndarray) -> SmoothTerm:
    """The term with a higher cap if the rows' `scores` hold a cycle that is too fast for it; else itself.

    Such a cycle leaves the levels under the cap all equally poor, so their posterior does not press on it.
    """
    if len(smooth.caps) > 1 or not smooth.can_grow:
        return smooth
    return raised(smooth, has_cycle(smooth.x[0], smooth.by, scores, smooth.caps[0])[None])


def has_cycle(x: Array, by: Array | None, scores: Array, cap: int) -> Array:
    """Whether the scores hold a cycle along `x` with fewer than four of the cap's intervals to it."""
    xp, scores, cells = namespace(scores), scores if by is None else scores * by, 16 * FASTEST_CYCLES
    sums = totals((x * (cells - 1)).astype(int), scores, cells)
    # In steps of half a cycle. Each power is exponential if there is no cycle.
    power = xp.abs(xp.fft.rfft(sums, 2 * cells)[..., cap // 2 : 2 * FASTEST_CYCLES]) ** 2
    return power.max(-1, initial=0.0) > CYCLE_POWER * xp.vecdot(scores, scores)


def grow_all(
    smooths: tuple[SmoothTerm, ...], terms: Sequence, laws: Sequence[np.ndarray]
) -> tuple[SmoothTerm, ...] | None:
    """`grow` for each term, or None if no cap grew."""
    grown = tuple(grow(s, term.axis_levels, law) for s, term, law in zip(smooths, terms, laws, strict=True))
    return grown if any(new is not old for new, old in zip(grown, smooths, strict=True)) else None


def cap_notes(smooths: Sequence[SmoothTerm], curves: Sequence[Curve]) -> list[str]:
    """What to tell the user of terms whose draws pile up at the cap."""
    notes = []
    for smooth, curve in zip((s for s in smooths if not s.columns), curves, strict=True):
        levels = curve.axis_levels.reshape(-1, len(smooth.caps))
        binding = _binding_axes(smooth, levels, np.full(len(levels), 1 / len(levels)), TOP)
        if binding.any() and (binding & _can_show_more(smooth)).any():
            notes.append(
                f"The level of {smooth.label} presses against its cap of "
                f"{' x '.join(map(str, smooth.caps))}; a larger `max_level` allows finer detail."
            )
    return notes


def _can_show_more(smooth: SmoothTerm) -> np.ndarray:
    """On which axes the covariate has more values than the cap has intervals. Finer ones add nothing."""
    return np.array(
        [not x.size or has_distinct(x, cap + 2) for x, cap in zip(smooth.x, smooth.caps, strict=True)]
    )


def _binding_axes(smooth: SmoothTerm, axis_levels: np.ndarray, law: np.ndarray, top: float) -> np.ndarray:
    is_high = axis_levels > top * np.array(smooth.caps)
    is_high &= ~np.isin(axis_levels, smooth.prior.local_levels(len(smooth.caps)))
    return (law @ is_high > BINDING_SHARE) & (not isinstance(smooth.prior.levels, Fixed))

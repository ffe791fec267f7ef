"""Plots that every kind of fit has: level probabilities and traces."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bhsplines import checks
from bhsplines.errors import InputError
from bhsplines.results import style
from bhsplines.results.curve import Curve

if TYPE_CHECKING:
    import xarray

MOST_TRACES = 12  # a page of them
MOST_CHAINS = 8  # one for each colour
TRACE_POINTS = 1000  # per chain


def levels(curves: Sequence[Curve], table: pd.DataFrame, **where: Any) -> Figure:
    """The posterior probability of each level, one panel for each term."""
    if not curves:
        raise InputError("This fit has no smooth terms, so it has no levels to plot.")
    figure, axes = style.panels(len(curves), **where)
    for ax, curve in zip(axes, curves, strict=True):
        cap = max(curve.caps)
        shares = table[curve.label].loc[: min(cap, max(2 * curve.level.max(), 10))]
        ax.bar(shares.index, shares, color=style.BLUE, width=0.85)
        if len(shares) == cap:
            ax.axvline(cap + 0.5, color=style.GREY, linestyle=":", linewidth=1)
            ax.text(
                cap + 0.5,
                0.99,
                "cap ",
                ha="right",
                va="top",
                color=style.GREY,
                transform=ax.get_xaxis_transform(),
            )
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        name = "level" if len(curve.maps) == 1 else "level (largest over the axes)"
        style.label(ax, name, "posterior probability", curve.label)
    return figure


def trace(posterior: "xarray.Dataset", names: str | Sequence[str] | None = None, **where: Any) -> Figure:
    """Each chain's draws in order, beside each chain's histogram."""
    traces = _traces(posterior)
    if names is None:
        # The first of every variable, then the second of every variable, and so on.
        ranked = sorted(traces, key=lambda name: traces[name][0])[:MOST_TRACES]
        chosen = [name for name in traces if name in ranked]
    else:
        wanted = [names] if isinstance(names, str) else list(names)
        for name in wanted or [""]:
            checks.one_of("A name in `names`", name, dict.fromkeys([*posterior, *traces]))
        chosen = [name for name in traces if name in wanted or name.partition("[")[0] in wanted]
    figure, axes = style.panels(2 * len(chosen), columns=2, size=(4.2, 1.45), **where)
    for name, along, across in zip(chosen, axes[::2], axes[1::2], strict=True):
        draws = traces[name][1][:MOST_CHAINS]
        step = -(-draws.shape[1] // TRACE_POINTS)
        whole = draws.dtype.kind in "iu"
        bins = np.arange(draws.min() - 0.5, draws.max() + 1) if whole else np.histogram_bin_edges(draws, 30)
        for chain, colour in zip(draws, style.COLOURS, strict=False):
            along.plot(np.arange(0, len(chain), step), chain[::step], color=colour, linewidth=0.5, alpha=0.6)
            across.stairs(np.histogram(chain, bins)[0], bins, color=colour)
        along.margins(x=0)
        across.set_yticks([])
        across.spines["left"].set_visible(False)
        style.label(along, title=name)
    style.label(axes[-2], "draw")
    style.label(axes[-1], "value")
    return figure


def _traces(posterior: "xarray.Dataset") -> dict[str, tuple[int, np.ndarray]]:
    """Every scalar's position within its variable, and its (chain, draw) draws."""
    traces = {}
    for variable, values in posterior.items():
        draws = values.to_numpy()
        if draws.ndim == 2:
            traces[str(variable)] = 0, draws
        elif draws.ndim == 3:
            for i, name in enumerate(values[values.dims[2]].to_numpy()):
                traces[f"{variable}[{name}]"] = i, draws[:, :, i]
    return traces

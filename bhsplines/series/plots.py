"""The plot of a signal."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bhsplines.results import style
from bhsplines.results.curve import Curve


def signal(curve: Curve, prob: float, simultaneous: bool, **where: Any) -> Figure:
    figure, (ax,) = style.panels(1, **where)
    t = np.linspace(0, 1, max(style.GRID_POINTS, 4 * int(curve.level.max())))
    style.band(ax, t, curve(t[:, None]), prob, simultaneous=simultaneous)
    style.label(ax, "t", "signal")
    style.legend(ax)
    return figure

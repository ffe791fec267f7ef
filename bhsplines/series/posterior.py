"""One function with a series prior and a Gaussian likelihood: a signal, or a drift given sigma."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bhsplines import checks
from bhsplines.bases import UnitMap
from bhsplines.likelihoods.girsanov import Information
from bhsplines.priors import Prior, TruncatedSeries
from bhsplines.priors.levels import MAX_LEVEL
from bhsplines.regression.caps import grow
from bhsplines.regression.smooths import SmoothTerm
from bhsplines.results.curve import Curve
from bhsplines.samplers.convergence import Attempt, Convergence
from bhsplines.samplers.schedule import EXACT, Sampled
from bhsplines.samplers.settings import Sampling
from bhsplines.samplers.whitened import PROBES
from bhsplines.series.conjugate import ConjugateSeries, SeriesDraw


def series_prior(prior: TruncatedSeries | None) -> TruncatedSeries:
    """The user's `prior=`, checked, or the default."""
    prior = TruncatedSeries() if prior is None else prior
    checks.instance("prior", prior, TruncatedSeries)
    return prior


def smooth_term(
    label: str, prior: Prior, to_unit: UnitMap, default_cap: int, largest_cap: int, has_frames: bool = True
) -> SmoothTerm:
    """A function of one variable, with the cap of its level law or else a default one that can grow."""
    cap = prior.levels and prior.levels.max_level
    caps, no_rows = (cap or min(default_cap, largest_cap),), np.zeros((1, 0))
    return SmoothTerm(label, prior, (to_unit,), no_rows, None, caps, not cap, False, largest_cap, has_frames)


def conjugate_term(
    label: str, prior: TruncatedSeries, to_unit: UnitMap, first_cap: int, largest_cap: int = MAX_LEVEL
) -> SmoothTerm:
    return smooth_term(label, prior, to_unit, first_cap, largest_cap, has_frames=False)


def solve(
    smooth: SmoothTerm, information: Callable[[Any], Information]
) -> tuple[SmoothTerm, ConjugateSeries]:
    """The posterior, given `information(basis)`. A default cap doubles until it does not bind."""
    while True:
        posterior = ConjugateSeries(smooth.term, information(smooth.term.basis))
        if (higher := grown(smooth, posterior.level_probabilities)) is smooth:
            return smooth, posterior
        smooth = higher


def grown(smooth: SmoothTerm, law: np.ndarray) -> SmoothTerm:
    """The top half of the levels counts, since a jump shows in only one wavelet of each doubling."""
    return grow(smooth, smooth.term.axis_levels, law, top=0.5)


def sample(smooth: SmoothTerm, posterior: ConjugateSeries, settings: Sampling) -> tuple[Curve, Convergence]:
    """Independent draws, arranged in chains and diagnosed like any others."""
    rng = np.random.default_rng(settings.seed)

    def curve(draw: SeriesDraw) -> Curve:
        return smooth.curve(posterior.term, *draw)

    def run(draws: int) -> tuple[SeriesDraw, None]:
        return posterior.draw(rng, (settings.chains, draws)), None

    sampled = Sampled(run, lambda draw: monitor([curve(draw)]), settings, Attempt(EXACT, 1.0), [])
    sampled.until_converged(posterior.term.size)
    return curve(sampled.draws), sampled.convergence


def monitor(curves: Sequence[Curve], offsets: Sequence[Any] = (0.0,)) -> dict[str, np.ndarray]:
    """What must converge: each curve plus its offset along its range, and its level and scale."""
    quantities: dict[str, np.ndarray] = {}
    for curve, offset in zip(curves, offsets, strict=False):
        assert curve.scale is not None
        values = curve.on_unit_cube(np.linspace(0, 1, PROBES)[:, None]) + offset
        quantities |= dict(zip(monitored(curve.label), (values, curve.level, curve.scale), strict=True))
    return quantities


def monitored(label: str) -> dict[str, int]:
    """The names of a curve's monitored quantities, with their numbers of columns."""
    return {label: PROBES, f"level of {label}": 1, f"scale of {label}": 1}

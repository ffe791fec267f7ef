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


def solve(
    label: str,
    prior: TruncatedSeries,
    to_unit: UnitMap,
    information: Callable[[Any], Information],
    first_cap: int,
    largest_cap: int = MAX_LEVEL,
) -> tuple[SmoothTerm, ConjugateSeries]:
    """The posterior, given `information(basis)`. A default cap doubles until it does not bind."""
    smooth = smooth_term(label, prior, to_unit, first_cap, largest_cap, has_frames=False)
    while True:
        term = smooth.term
        posterior = ConjugateSeries(term, information(term.basis))
        # The top half, since a jump shows in only one wavelet of each doubling.
        if (grown := grow(smooth, term.axis_levels, posterior.level_probabilities, top=0.5)) is smooth:
            return smooth, posterior
        smooth = grown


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
    quantities = {}
    for curve, offset in zip(curves, offsets, strict=False):
        assert curve.scale is not None
        quantities[curve.label] = curve.on_unit_cube(np.linspace(0, 1, PROBES)[:, None]) + offset
        quantities[f"level of {curve.label}"] = curve.level
        quantities[f"scale of {curve.label}"] = curve.scale
    return quantities

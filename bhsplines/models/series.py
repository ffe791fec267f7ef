"""One function with a series prior and a Gaussian likelihood: a signal, or a drift given sigma."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bhsplines import checks
from bhsplines.bases import UnitMap
from bhsplines.likelihoods.girsanov import Information
from bhsplines.models.sampling import Sampling, sample_until_converged
from bhsplines.models.smooths import BINDING_SHARE, SmoothTerm
from bhsplines.priors import Prior, TruncatedSeries
from bhsplines.priors.levels import MAX_LEVEL
from bhsplines.results.convergence import Convergence
from bhsplines.results.curve import Curve
from bhsplines.samplers.conjugate import ConjugateSeries, SeriesDraw
from bhsplines.samplers.whitened import PROBES


@dataclass(frozen=True)
class _Conjugate(SmoothTerm):
    """A term that needs no table of frames, so the limit on that table does not apply."""

    def __post_init__(self) -> None:
        pass


def series_prior(prior: TruncatedSeries | None) -> TruncatedSeries:
    """The user's `prior=`, checked, or the default."""
    prior = TruncatedSeries() if prior is None else prior
    checks.instance("prior", prior, TruncatedSeries)
    return prior


def smooth_term(
    label: str, prior: Prior, to_unit: UnitMap, default_cap: int, kind: type[SmoothTerm] = SmoothTerm
) -> SmoothTerm:
    """A function of one variable, with the cap of its level law or else a default one that can grow."""
    cap = prior.levels and prior.levels.max_level
    return kind(label, prior, (to_unit,), np.zeros((1, 0)), None, (cap or default_cap,), not cap, False)


def solve(
    label: str,
    prior: TruncatedSeries,
    to_unit: UnitMap,
    information: Callable[[Any], Information],
    first_cap: int,
    largest_cap: int = MAX_LEVEL,
) -> tuple[SmoothTerm, ConjugateSeries]:
    """The posterior, given `information(basis)`. A default cap doubles until it does not bind."""
    cap = min(first_cap, largest_cap)
    while True:
        smooth = smooth_term(label, prior, to_unit, cap, _Conjugate)
        term = smooth.term()
        posterior = ConjugateSeries(term, information(term.basis))
        # The top half, since a jump shows in only one wavelet of each doubling.
        binds = posterior.level_probabilities @ (term.axis_levels[:, 0] > cap / 2) > BINDING_SHARE
        if not (binds and smooth.can_grow and cap < largest_cap):
            return smooth, posterior
        cap = min(2 * cap, largest_cap)


def sample(smooth: SmoothTerm, posterior: ConjugateSeries, settings: Sampling) -> tuple[Curve, Convergence]:
    """Independent draws, arranged in chains and diagnosed like any others."""
    rng = np.random.default_rng(settings.seed)

    def curve(draw: SeriesDraw) -> Curve:
        return smooth.curve(posterior.term, *draw)

    draw, convergence = sample_until_converged(
        lambda draws: posterior.draw(rng, (settings.chains, draws)),
        lambda draw: monitor([curve(draw)]),
        settings,
        posterior.term.size,
    )
    return curve(draw), convergence


def monitor(curves: Sequence[Curve], offsets: Sequence[Any] = (0.0,)) -> dict[str, np.ndarray]:
    """What must converge: each curve plus its offset along its range, and its level and scale."""
    quantities = {}
    for curve, offset in zip(curves, offsets, strict=False):
        assert curve.scale is not None
        quantities[curve.label] = curve.on_unit_cube(np.linspace(0, 1, PROBES)[:, None]) + offset
        quantities[f"level of {curve.label}"] = curve.level
        quantities[f"scale of {curve.label}"] = curve.scale
    return quantities


def cap_notes(smooths: Sequence[SmoothTerm], curves: Sequence[Curve]) -> list[str]:
    return [note for smooth, curve in zip(smooths, curves, strict=True) for note in smooth.cap_note(curve)]

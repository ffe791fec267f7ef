"""A signal in Gaussian white noise."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bhsplines import checks
from bhsplines.bases import UnitMap
from bhsplines.errors import InputError
from bhsplines.inputs.numbers import finite_numbers
from bhsplines.likelihoods.girsanov import Information, girsanov
from bhsplines.priors import TruncatedSeries
from bhsplines.priors.levels import MAX_LEVEL
from bhsplines.regression.caps import cap_notes
from bhsplines.regression.smooths import SmoothTerm
from bhsplines.results.curve import Curve
from bhsplines.runtime.threads import one_blas_thread
from bhsplines.samplers.convergence import Convergence
from bhsplines.samplers.schedule import warn_unless_converged
from bhsplines.samplers.settings import Sampling
from bhsplines.series import posterior as series
from bhsplines.series.fit import WhiteNoiseFit

FIRST_CAP = 128  # for a path
SIZE_CELLS = 32  # a path's signal is averaged over this many cells to judge its size


@one_blas_thread()
def white_noise(
    *,
    n: float,
    coefficients: Any = None,
    path: Any = None,
    prior: TruncatedSeries | None = None,
    chains: int = 4,
    draws: int | None = None,
    target_ess: float = 1000,
    seed: int = 0,
    progress: bool | str = "auto",
) -> WhiteNoiseFit:
    """Estimate the signal f in dX = f dt + dW / sqrt(n) on [0, 1], with independent posterior draws.

    Parameters
    ----------
    n
        The noise has variance 1 / n.
    coefficients
        y_j = integral of psi_j dX = f_j + N(0, 1 / n), in the prior's orthonormal basis.
    path
        Or the values of X at evenly spaced times from 0 to 1, both included.
    prior
        By default `TruncatedSeries()`.
    chains, draws, target_ess, seed, progress
        As in `regress`.

    Examples
    --------
    >>> fit = white_noise(n=10_000, coefficients=[2.0, 0.0, 0.001, 0.0])
    >>> fit.function([0.5]).shape, round(float(fit.function([0.5]).mean()), 1)
    ((4, 438, 1), 2.0)
    """
    settings = Sampling(chains, draws, target_ess, seed, progress)
    return Signal.of(n, coefficients, path, prior).sample(settings)


class Signal(NamedTuple):
    """The checked arguments of `white_noise`."""

    n: float
    smooth: SmoothTerm
    information: Callable[[Any], Information]  # from a basis

    @classmethod
    def of(cls, n: float, coefficients: Any, path: Any, prior: TruncatedSeries | None) -> "Signal":
        prior = series.series_prior(prior)
        checks.number("n", n, 0)
        if (coefficients is None) == (path is None):
            raise InputError("Give either `coefficients` or `path`, and not both.")
        if path is None:
            if prior.basis == "schauder":
                raise InputError(
                    "`coefficients` need an orthonormal basis, which 'schauder' is not. Give `path`."
                )
            y = finite_numbers(coefficients, "coefficients", least=1)
            first_cap = largest_cap = min(len(y), MAX_LEVEL)

            def information(basis: Any) -> Information:
                unseen = (0, max(basis.size - len(y), 0))
                return Information(*(n * np.pad(a[: basis.size], unseen) for a in (y, np.ones(len(y)))))
        else:
            increment = np.diff(finite_numbers(path, "path", least=2))
            steps = len(increment)
            middle = (np.arange(steps) + 0.5) / steps
            cell = (middle * min(steps, SIZE_CELLS)).astype(int)
            y = np.bincount(cell, increment) / np.sqrt(np.bincount(cell) / steps)
            first_cap, largest_cap = FIRST_CAP, min(steps, MAX_LEVEL)

            def information(basis: Any) -> Information:
                return girsanov(basis, middle, n * increment, np.full(steps, n / steps))

        size = math.sqrt(max(y @ y - len(y) / n, 1 / n))  # the norm of the signal, or else of one noise term
        smooth = series.conjugate_term(
            "signal", prior.for_size(size), UnitMap(0.0, 1.0), first_cap, largest_cap
        )
        return cls(float(n), smooth, information)

    def sample(self, settings: Sampling) -> WhiteNoiseFit:
        smooth, posterior = series.solve(self.smooth, self.information)
        curve, convergence = series.sample(smooth, posterior, settings)
        warn_unless_converged(convergence, settings)
        return self.fit(smooth, curve, convergence)

    def fit(self, smooth: SmoothTerm, curve: Curve, convergence: Convergence) -> WhiteNoiseFit:
        return WhiteNoiseFit(convergence, tuple(cap_notes([smooth], [curve])), curve, self.n)

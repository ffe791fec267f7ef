"""Log-densities of the errors. They work on NumPy and JAX."""

import math

from bhsplines.arrays import Array, namespace, special
from bhsplines.priors.laws import LOG_2PI


def error_logpdf(square: Array, variance: Array, df: Array | None = None, count: Array = 1.0) -> Array:
    """The log-density of residuals, from their squares.

    Parameters
    ----------
    square
        The squared residual; for normal errors, the sum of squares of `count` residuals.
    variance
        sigma^2. Under Student-t errors sigma is the scale.
    df
        The degrees of freedom, or None for normal errors.
    count
        How many residuals share this variance. Zero, with a zero square, contributes nothing.

    Examples
    --------
    >>> float(error_logpdf(0.0, 1 / (2 * math.pi)).round(12))
    -0.0
    """
    xp = namespace(square, variance, df)
    if df is None:
        return -0.5 * (count * (LOG_2PI + xp.log(variance)) + square / variance)
    gammaln = special(square, variance, df).gammaln
    normaliser = gammaln((df + 1) / 2) - gammaln(df / 2) - 0.5 * xp.log(df * math.pi)
    return count * (normaliser - 0.5 * xp.log(variance)) - (df + 1) / 2 * xp.log1p(square / (df * variance))

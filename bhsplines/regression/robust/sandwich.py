"""The mean's likelihood, with the spread that its residuals show (Mueller 2013, Econometrica 81)."""

import numpy as np

from bhsplines.regression.robust.pilot import MeanFit
from bhsplines.samplers.blocks import ridge
from bhsplines.samplers.blocks.columns import Columns, Quadratic


def sandwich(columns: Columns, fit: MeanFit) -> Quadratic:
    """The weighted least-squares likelihood, with HC3's covariance in every direction that the data decide.

    Those are the linear columns, and the directions of the terms in which the data outweigh the prior.
    """
    directions = _decided(columns, fit)
    if not directions.size:
        return fit.quadratic
    # A row that the mean nearly passes through shows little of its own variance, and sigma stands in.
    leverage, spare = fit.leverage, fit.spare
    shown = fit.precision * fit.residual**2 * (1 + leverage) / np.where(spare > 0, spare, np.inf)
    variance = fit.precision * (shown + leverage**2)
    meat = sum((part * variance[rows, None]).T @ part for rows, part in columns.products(directions))
    root, functionals = ridge.inverse_root(meat), fit.quadratic.gram @ directions
    change = functionals @ (root @ root.T - np.eye(len(root)))
    return Quadratic(
        fit.quadratic.gram + change @ functionals.T,
        fit.quadratic.score + change @ (fit.quadratic.score @ directions),
    )


def _decided(columns: Columns, fit: MeanFit) -> np.ndarray:
    """Directions in theta (size, direction) that are orthonormal under the likelihood's Gram matrix."""
    p, gram = columns.linear.shape[1], ridge.in_parameters(columns, fit.quadratic).gram
    root = ridge.inverse_root(gram[:p, :p])
    cross, sd = (
        root.T @ gram[:p, p:],
        np.repeat(np.exp(fit.log_scale), [s.top.shape[1] for s in columns.spaces]),
    )
    values, vectors = np.linalg.eigh((gram[p:, p:] - cross.T @ cross) * np.outer(sd, sd))
    is_decided = values > max(1.0, 1e-10 * values.max(initial=0.0))
    smooth = sd[:, None] * vectors[:, is_decided] / np.sqrt(values[is_decided])
    return ridge.to_theta(
        columns, np.block([[root, -root @ cross @ smooth], [np.zeros((len(sd), p)), smooth]])
    )

"""Proposals of linear coefficients that a uniform prior keeps in a box."""

import numpy as np

from bhsplines.priors import Box


def draw_in_box(
    rng: np.random.Generator, box: Box, mean: np.ndarray, root: np.ndarray, centre: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Draw N(mean, root root') one bounded coefficient at a time (the GHK simulator), with the log-density.

    The coefficients that press hardest on the box go first, so that the rest can follow them.
    """
    from scipy.optimize import lsq_linear
    from scipy.stats import truncnorm

    spread, free = box.matrix @ root, box.offset + box.matrix @ centre
    sd = np.linalg.norm(spread, axis=1)
    whitening = np.linalg.inv(spread / sd[:, None])
    limits = (box.lower - free) / sd, (box.upper - free) / sd
    mode = lsq_linear(whitening, np.zeros(len(sd)), limits, method="bvls").x
    order = np.argsort(-np.abs(whitening.T @ whitening @ mode), kind="stable")
    factor = np.linalg.qr(spread[order].T).R.T
    factor *= np.sign(factor.diagonal())
    beta, log_q = (box.offset + mean @ box.matrix.T)[:, order], np.zeros(len(mean))
    for i, column in enumerate(factor.T):
        ends = [(end - beta[:, i]) / column[i] for end in (box.lower, box.upper)]
        z = truncnorm.ppf(rng.random(len(mean)), *ends)
        beta, log_q = beta + np.outer(z, column), log_q + truncnorm.logpdf(z, *ends)
    return (beta[:, np.argsort(order)] - box.offset) @ box.inverse.T, log_q

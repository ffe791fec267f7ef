"""Classical estimators of a linear mean, to set beside the posterior in a study."""

from collections.abc import Callable

import numpy as np


def least_squares_hc3(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least-squares coefficients of `y` on the columns of `x`, and their HC3 standard errors."""
    solver = np.linalg.pinv(x)
    estimate = solver @ y
    left_out = (y - x @ estimate) / (1 - (x * solver.T).sum(1))
    return estimate, np.linalg.norm(solver * left_out, axis=1)


def _feasible(x: np.ndarray, y: np.ndarray, sigma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights from a regression of the log squared residuals on `x`; HC3 covers their being wrong."""
    solver = np.linalg.pinv(x)
    fitted = np.exp(x @ (solver @ np.log(np.abs(y - x @ (solver @ y)))))
    return least_squares_hc3(x / fitted[:, None], y / fitted)


def _oracle(x: np.ndarray, y: np.ndarray, sigma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    solver = np.linalg.pinv(x / sigma[:, None])
    return solver @ (y / sigma), np.linalg.norm(solver, axis=1)


# Each takes the columns, the response and the true sigma, and gives estimates and standard errors.
BASELINES: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
    "ols": lambda x, y, sigma: least_squares_hc3(x, y),
    "fgls": _feasible,
    "gls": _oracle,
}

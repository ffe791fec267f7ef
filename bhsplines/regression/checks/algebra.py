"""Least squares on columns that may be collinear."""

import numpy as np


def generalised_root(gram: np.ndarray) -> np.ndarray:
    """R (columns, rank) with R' gram R = I, so that R R' is a generalised inverse of `gram`."""
    diagonal = np.diag(gram)
    norms = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    values, vectors = np.linalg.eigh(gram / np.outer(norms, norms))
    kept = values > 1e-11 * values.max(initial=0.0)
    return vectors[:, kept] / np.sqrt(values[kept]) / norms[:, None]

"""Least squares on columns that may be collinear."""

import numpy as np
from scipy.linalg import lapack


def generalised_root(gram: np.ndarray) -> np.ndarray:
    """R (columns, rank) with R' gram R = I, so that R R' is a generalised inverse of `gram`."""
    diagonal = np.diag(gram)
    norms = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    if not gram.size:
        return gram
    factor, order, rank, _ = lapack.dpstrf(gram / np.outer(norms, norms), tol=1e-10)
    root = np.zeros((len(gram), rank))
    if rank:
        root[order[:rank] - 1] = lapack.dtrtri(np.triu(factor[:rank, :rank]))[0]
    return root / norms[:, None]

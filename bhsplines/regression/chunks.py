"""Passes over many rows, with the draws of only a few of them in memory at a time."""

from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bhsplines.errors import DataWarning, InputError, warn
from bhsplines.inputs import Arrays, Design, ReadOptions
from bhsplines.inputs.names import listing
from bhsplines.likelihoods.laws import ErrorLaw
from bhsplines.regression.draws import Estimate, RegressionDraws
from bhsplines.runtime.threads import cores, one_blas_thread

MAX_RESULT = 250_000_000  # values in one returned array: 2 GB
CHUNK_CELLS = 3_000_000  # rows x draws for which the curves are evaluated at once
CHUNK_ROWS = 4096  # with few draws, the bases take the memory
BLOCK_CELLS = 120_000  # rows x draws that stay in a core's cache
MAX_THREADS = 6  # each holds about 100 MB


class Block(NamedTuple):
    """A few rows. `mean` and `sigma` are (row, draw), with the chains end to end; unused parts are None."""

    start: int  # the position of the first row
    y: Any
    weights: Any
    mean: Any
    sigma: Any
    law: ErrorLaw
    law_scale: Any  # (draw,), or None for one

    @property
    def scale(self) -> np.ndarray:
        """The scale of each row's own error, sigma / sqrt(weight)."""
        scale = self.sigma if self.law_scale is None else self.sigma * self.law_scale
        return scale if self.weights is None else scale / np.sqrt(self.weights)[:, None]

    def log_likelihood(self, y: np.ndarray | None = None) -> np.ndarray:
        """The log-density of each row's response, or of `y`, under each draw: (row, draw)."""
        y, scale = self.y if y is None else y, self.scale
        return self.law.logpdf((y[:, None] - self.mean) / scale) - np.log(scale)


@dataclass
class Pass:
    """Checked rows, and the draws to evaluate at them."""

    design: Design
    draws: RegressionDraws
    frame: pd.DataFrame
    parts: Collection[str]
    outside: int = 0  # after `map`, how many rows lie beyond the fitted range

    @classmethod
    def over(cls, fit: Estimate, new: Any, parts: Collection[str], read: ReadOptions | None = None) -> "Pass":
        """The rows of `new`, or the fitted rows if it is None."""
        frame = fit.data if new is None else fit.design.table(new, parts=parts, read=read)
        return cls(fit.design, fit.draws, frame, parts)

    def map(self, fn: Callable[[Block], np.ndarray], width: int, advice: str = "") -> np.ndarray:
        """Stack `fn(block)`, which is (row, width), over all rows; report those beyond the fitted range."""
        rows = len(self.frame)
        if rows * width > MAX_RESULT:
            raise InputError(
                f"The result would hold {rows:,} rows of {width:,} values, and the limit is {MAX_RESULT:,} "
                f"values. Pass fewer rows at a time{advice}."
            )
        result = np.empty((rows, width))
        size = min(max(CHUNK_CELLS // self.draws.count, 1), CHUNK_ROWS)
        starts = range(0, rows, size)

        def chunk(start: int) -> Counter:
            arrays = self.design.apply(self.frame.iloc[start : start + size], parts=self.parts)
            self._fill(result[start : start + size], start, arrays, fn)
            return self._count_outside(arrays)

        if len(starts) <= 1:
            counts = [chunk(start) for start in starts]
        else:
            with one_blas_thread(), ThreadPoolExecutor(min(cores(), MAX_THREADS)) as pool:
                counts = list(pool.map(chunk, starts))
        self._report_outside(sum(counts, Counter()))
        return result

    def _fill(self, out: np.ndarray, start: int, arrays: Arrays, fn: Callable[[Block], np.ndarray]) -> None:
        draws, step = self.draws, max(BLOCK_CELLS // self.draws.count, 1)
        mean = None if arrays.mean is None else draws.mean.by_row(arrays.mean)
        eta = None if arrays.sigma is None else draws.eta.by_row(arrays.sigma)
        for first in range(0, len(out), step):
            rows = slice(first, first + step)
            block = Block(
                start + first,
                None if arrays.y is None else arrays.y[rows],
                None if arrays.weights is None else arrays.weights[rows],
                None if mean is None else mean(rows),
                None if eta is None else draws.to_sigma(eta(rows)),
                draws.flat_law,
                None if draws.law_scale is None else draws.law_scale.ravel(),
            )
            out[rows] = fn(block).reshape(out[rows].shape)

    def _count_outside(self, arrays: Arrays) -> Counter:
        """Counts of rows beyond the fitted range: by covariate, and in all under the key None."""
        masks: dict[str | None, Any] = {}
        design, draws = self.design, self.draws
        for side, fitted, data in (
            (design.mean, draws.mean, arrays.mean),
            (design.sigma, draws.eta, arrays.sigma),
        ):
            if data is None:
                continue
            for smooth, curve, (x, by) in zip(side.smooths, fitted.curves, data.smooths, strict=True):
                for name, to_unit, values in zip(smooth.covariates, curve.maps, x.T, strict=True):
                    beyond = to_unit.outside(values) & (by is None or by != 0)
                    for key in (name, None):
                        masks[key] = masks.get(key, False) | beyond
        return Counter({key: int(mask.sum()) for key, mask in masks.items()})

    def _report_outside(self, counts: Counter) -> None:
        self.outside = counts.pop(None, 0)
        if self.outside:
            warn(
                f"{self.outside:,} of {len(self.frame):,} rows lie beyond the fitted range of "
                f"{listing(counts)}. Smooth terms keep their edge value there.",
                DataWarning,
            )

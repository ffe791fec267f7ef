"""Passes over many rows, with the draws of only a few of them in memory at a time."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bhsplines.errors import DataWarning, InputError, warn
from bhsplines.inputs import Arrays, Design, ReadOptions
from bhsplines.inputs.names import listing
from bhsplines.likelihoods.laws import ErrorLaw
from bhsplines.regression.draws import Estimate, RegressionDraws
from bhsplines.regression.moments import Summary, sorted_quantiles
from bhsplines.runtime.threads import cores, in_threads, one_blas_thread

MAX_RESULT = 250_000_000  # values in one returned array: 2 GB
CHUNK_CELLS = 3_000_000  # rows x draws for which the curves are evaluated at once
CHUNK_ROWS = 4096  # with few draws, the bases take the memory
BLOCK_CELLS = 120_000  # rows x draws that stay in a core's cache
MAX_THREADS = 6  # each holds about 100 MB
# A fit of this many rows has a narrow posterior at most rows. There six pseudo-draws stand for all of them:
# they have the mean and sd of the mean and of log sigma, and a normal law's kurtosis.
ROWS_FOR_MOMENTS = 20_000
NODES = np.sqrt(3) * np.array([[1, -1, 0, 0, 0, 0], [0, 0, 1, -1, 0, 0]])
NARROW = 0.05  # an sd of log sigma, or of the mean over sigma; the pseudo-draws err by less than its cube
EVEN = 0.3  # the sd of a response's log-likelihood up to which they also give its average
MOMENT_ROWS = 65_536  # at a time


class Block(NamedTuple):
    """A few rows. `mean` and `sigma` are (row, draw), with the chains end to end; unused parts are None."""

    rows: np.ndarray  # their positions
    y: Any
    weights: Any
    mean: Any
    sigma: Any
    law: ErrorLaw
    law_scale: Any  # (draw,), or None for one
    limits: Any = None  # for pseudo-draws, what `credible_limits` gives

    @property
    def has_real_draws(self) -> bool:
        return self.limits is None

    @property
    def scale(self) -> np.ndarray:
        """The scale of each row's own error, sigma / sqrt(weight)."""
        scale = self.sigma if self.law_scale is None else self.sigma * self.law_scale
        return scale if self.weights is None else scale / np.sqrt(self.weights)[:, None]

    def credible_limits(self, probs: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
        """These quantiles (row, prob) of the mean and of sigma. The draws lose their order."""
        if self.limits is not None:
            return self.limits(probs)
        return sorted_quantiles(self.mean, probs), sorted_quantiles(self.sigma, probs)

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
        result = self._blank(width, advice)
        self._report_outside(self._by_draws(result, np.arange(len(result)), fn))
        return result

    def summarise(
        self, for_law: Callable[[ErrorLaw], Callable[[Block], np.ndarray]], width: int
    ) -> np.ndarray:
        """`map` of `for_law(draws.law)`, which must only average over the draws or ask for their limits."""
        if not self.draws.by_moments:
            return self.map(for_law(self.draws.flat_law), width)
        result, law = (
            self._blank(width, ""),
            self.draws.law.map(lambda a: np.full(NODES.shape[1], np.median(a))),
        )
        fn, is_narrow = for_law(law), np.empty(len(result), bool)
        summaries = Summary.of(self.draws.mean), Summary.of(self.draws.eta)

        def fill(rows: np.ndarray, arrays: Arrays) -> None:
            block, is_narrow[rows] = self._pseudo_draws(rows, arrays, law, *summaries)
            with np.errstate(all="ignore"):  # at rows that the draws themselves will take over
                result[rows] = fn(block).reshape(len(rows), width)

        self._report_outside(
            self._in_chunks(np.arange(len(result)), max(MOMENT_ROWS // -(-width // 16), 1), fill)
        )
        if not is_narrow.all():
            self._by_draws(result, np.flatnonzero(~is_narrow), for_law(self.draws.flat_law))
        return result

    def arrays(self) -> Arrays:
        """Those of all the rows at once; it reports the rows beyond the fitted range."""
        arrays = self.design.apply(self.frame, parts=self.parts)
        self._report_outside(self._count_outside(arrays))
        return arrays

    def _blank(self, width: int, advice: str) -> np.ndarray:
        if (rows := len(self.frame)) * width > MAX_RESULT:
            raise InputError(
                f"The result would hold {rows:,} rows of {width:,} values, and the limit is {MAX_RESULT:,} "
                f"values. Pass fewer rows at a time{advice}."
            )
        return np.empty((rows, width))

    def _in_chunks(self, rows: np.ndarray, size: int, fill: Callable[[np.ndarray, Arrays], None]) -> Counter:
        """Call `fill` on these rows, so many at a time. Returns the counts beyond the fitted range."""

        def chunk(start: int) -> Counter:
            arrays = self.design.apply(self.frame.iloc[rows[start : start + size]], parts=self.parts)
            fill(rows[start : start + size], arrays)
            return self._count_outside(arrays)

        with one_blas_thread():
            return sum(in_threads(chunk, range(0, len(rows), size), min(cores(), MAX_THREADS)), Counter())

    def _by_draws(self, result: np.ndarray, rows: np.ndarray, fn: Callable[[Block], np.ndarray]) -> Counter:
        draws, step = self.draws, max(BLOCK_CELLS // self.draws.count, 1)

        def fill(rows: np.ndarray, arrays: Arrays) -> None:
            mean = None if arrays.mean is None else draws.mean.by_row(arrays.mean)
            eta = None if arrays.sigma is None else draws.eta.by_row(arrays.sigma)
            shaped = draws.shape.at(arrays.shape) if draws.shape and arrays.shape else None
            for part in (slice(first, first + step) for first in range(0, len(rows), step)):
                block = Block(
                    rows[part],
                    None if arrays.y is None else arrays.y[part],
                    None if arrays.weights is None else arrays.weights[part],
                    None if mean is None else mean(part),
                    None if eta is None else draws.to_sigma(eta(part)),
                    draws.flat_law if shaped is None else shaped.take((part, None)),
                    None if draws.law_scale is None else draws.law_scale.ravel(),
                )
                result[block.rows] = fn(block).reshape(len(block.rows), -1)

        return self._in_chunks(rows, min(max(CHUNK_CELLS // draws.count, 1), CHUNK_ROWS), fill)

    def _pseudo_draws(
        self, rows: np.ndarray, arrays: Arrays, law: ErrorLaw, of_mean: Summary, of_eta: Summary
    ) -> tuple[Block, np.ndarray]:
        """Their block, and at which of its rows they may stand for the draws."""
        assert arrays.mean is not None and arrays.sigma is not None
        draws, mean, eta = self.draws, of_mean.at(arrays.mean), of_eta.at(arrays.sigma)
        # The law's scale is sigma less an independent shift of its level.
        shift = np.zeros(1) if draws.law_scale is None else np.log(draws.law_scale)
        sd = np.sqrt(np.maximum(eta.sd**2 - shift.var(), 0))
        if draws.shape and arrays.shape:
            law = draws.shape.at(arrays.shape).take((slice(None), None))
        block = Block(
            rows,
            arrays.y,
            arrays.weights,
            mean.mean[:, None] + np.outer(mean.sd, NODES[0]),
            draws.to_sigma((eta.mean + shift.mean())[:, None] + np.outer(sd, NODES[1])),
            law,
            None,
            lambda probs: (mean.quantiles(probs), draws.to_sigma(eta.quantiles(probs))),
        )
        scale = block.scale[:, 0]
        is_narrow = np.maximum(mean.sd / scale, sd) < NARROW
        if arrays.y is not None:
            z = (arrays.y - mean.mean) / scale
            slope = law.logpdf_slope(z[:, None])[:, 0]
            is_narrow &= np.hypot(slope * mean.sd / scale, (1 + z * slope) * sd) < EVEN
        return block, is_narrow

    def _count_outside(self, arrays: Arrays) -> Counter:
        """Counts of rows beyond the fitted range: by covariate, and in all under the key None."""
        masks: dict[str | None, Any] = {}
        design, draws = self.design, self.draws
        for side, fitted, data in (
            (design.mean, draws.mean, arrays.mean),
            (design.sigma, draws.eta, arrays.sigma),
            *([(design.sides["shape"], draws.shape.skew, arrays.shape)] if draws.shape else []),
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

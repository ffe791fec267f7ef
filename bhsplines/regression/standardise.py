"""Put a regression on a unit-free scale, and its draws back into the data's units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bhsplines.bases.design_matrix import DesignMatrix, spans
from bhsplines.errors import InputError
from bhsplines.inputs import Arrays, Design, Side
from bhsplines.inputs.names import listing
from bhsplines.inputs.rank import is_sparse, least_squares, whiten
from bhsplines.likelihoods import Points
from bhsplines.priors import Box, LinearPrior, Normal, Uniform
from bhsplines.regression.dependent.groups import Absorber, Groups, Within
from bhsplines.runtime.arrays import Array, namespace
from bhsplines.runtime.stacks import vecmat

HIGH_LEVERAGE = 10  # times the average
ABSORBED = 1e-7  # of a column's spread; if fixed effects leave less, that is their solver's error
WILDEST = 3e6  # residual sds between the fits with and without the rows of high leverage

# Prior standard deviations on the unit-free scale.
MEAN_SD = 1e10  # of the mean about least squares, in residual sds: flat in effect
INTERCEPT_SD = 10.0  # of sigma's intercept
SLOPE_SD = 2.0  # of the change in eta between categories, or over two sds of a covariate


@dataclass(frozen=True)
class Units:
    """y = X origin + residual_sd y*, and beta = origin + matrix b for whitened columns."""

    origin: np.ndarray
    matrix: np.ndarray
    residual_sd: float
    mean_weight: float
    to_gamma: np.ndarray  # from sigma's unit-free linear parameters to coefficients of its columns

    @property
    def sigma(self) -> float:
        """The unit of sigma: the weights are scaled to average one."""
        return self.residual_sd * math.sqrt(self.mean_weight)

    @classmethod
    def learn(cls, design: Design, arrays: Arrays, has_intercept: bool) -> tuple["Units", DesignMatrix]:
        """The units, and the mean's whitened columns."""
        assert arrays.y is not None and arrays.mean is not None and arrays.sigma is not None
        fit = least_squares(arrays.mean.linear, arrays.y, arrays.weights, design.mean.names, side="mean")
        whiten(arrays.sigma.linear, None, design.sigma.names, side="sigma")  # refuses collinear columns
        centres, slopes = sigma_slopes(arrays.sigma.linear[:, 1:], np.ones(len(arrays.y)))
        to_gamma = np.diag([1.0, *slopes])
        to_gamma[0, 1:] = -centres * slopes
        shrunk = [i for positions in design.sigma.shrunk.values() for i in positions]
        to_gamma = np.delete(to_gamma, shrunk + [0] * (not has_intercept), axis=1)
        mean_weight = 1.0 if arrays.weights is None else float(arrays.weights.mean())
        units = cls(
            fit.coefficients, fit.residual_sd * fit.whitening.matrix, fit.residual_sd, mean_weight, to_gamma
        )
        return units, fit.whitening.columns(arrays.mean.linear)

    def linear_prior(
        self, law: Normal | Uniform | None, rows: int, of_errors: Sequence[tuple[float, float]]
    ) -> LinearPrior:
        """The prior of (b, sigma's linear parameters, the errors' law), whose mean and sd are given."""
        p, q = len(self.origin), self.to_gamma.shape[1]
        intercepts = int(q > 0 and not self.to_gamma[1:, 0].any())
        (root, target), box = normal_prior(law, self.origin, self.matrix), None
        if isinstance(law, Uniform):
            inverse = np.linalg.inv(self.matrix)
            # Each beta's sd, with the residuals as large as the box forces them to be.
            forced = np.linalg.norm(inverse @ (self.origin.clip(law.lower, law.upper) - self.origin))
            given_the_rest = math.hypot(1, forced) / (np.linalg.norm(inverse, axis=0) * math.sqrt(rows))
            softness = np.minimum(given_the_rest, (law.upper - law.lower) / 4)
            root, box = (
                0 * root,
                Box(self.origin, self.matrix, inverse, float(law.lower), float(law.upper), softness),
            )
        sds = np.array(
            [INTERCEPT_SD] * intercepts + [SLOPE_SD] * (q - intercepts) + [sd for _, sd in of_errors]
        )
        centres = np.array([0.0] * q + [mean for mean, _ in of_errors])
        full = np.zeros((p + len(sds),) * 2)
        full[:p, :p], full[p:, p:] = root, np.diag(1 / sds)
        return LinearPrior(full, np.concatenate([target, centres / sds]), box)


def absorbed(side: Side, arrays: Arrays, fixed: Groups) -> Arrays:
    """The response and the mean's linear columns less their fixed effects, which must leave something."""
    assert arrays.y is not None and arrays.mean is not None
    weight = np.ones(len(arrays.y)) if arrays.weights is None else arrays.weights
    smooths = [
        (one.label, x) for one, (x, by) in zip(side.smooths, arrays.mean.smooths, strict=True) if by is None
    ]
    columns = np.column_stack([arrays.mean.linear, *(x for _, x in smooths)])
    columns, y = columns - columns.mean(0), arrays.y - arrays.y.mean()  # an offset would cost digits
    within, p = Within.of(Absorber(fixed, weight), columns, y), len(side.names)
    is_gone = weight @ within.columns**2 <= ABSORBED**2 * (weight @ columns**2)
    of_smooths = spans([x.shape[1] for _, x in smooths], p)
    names = [*np.compress(is_gone[:p], side.names).tolist()]
    names += [label for (label, _), own in zip(smooths, of_smooths, strict=True) if is_gone[own].all()]
    effects = " + ".join(one.label for one in side.parsed.groupings if not one.is_random)
    if weight @ within.y**2 <= ABSORBED**2 * (weight @ y**2):
        raise InputError(
            f"The effects of {effects} fit every response exactly, as when each group has one row."
        )
    if names:
        raise InputError(
            f"The effects of {effects} absorb {listing(names, 10)}: nothing of that varies within their "
            "groups. Leave it out, or make the effects random with (1 | group)."
        )
    return arrays._replace(y=within.y, mean=arrays.mean._replace(linear=within.columns[:, :p]))


def sigma_slopes(columns: Array, present: Array) -> tuple[Array, Array]:
    """The mean of each of sigma's columns over the `present` rows, and the slope of one unit-free step."""
    xp, share = namespace(columns), present / present.sum(-1, keepdims=True)
    centres, is_binary = vecmat(share, columns), xp.all((columns == 0) | (columns == 1), axis=-2)
    sds = xp.sqrt(vecmat(share, (columns - centres[..., None, :]) ** 2))
    return centres, 1 / xp.where(is_binary, 1.0, 2 * sds)


def normal_prior(law: Normal | Uniform | None, origin: Array, matrix: Array) -> tuple[Array, Array]:
    """A `LinearPrior`'s root and target for the mean's whitened coefficients; flat unless `Normal`."""
    if isinstance(law, Normal):
        return matrix / law.sd, (law.mean - origin) / law.sd
    return np.eye(origin.shape[-1]) / MEAN_SD, np.zeros(origin.shape[-1])


class Starts(NamedTuple):
    """Least squares, and also least squares without the rows of high leverage where that is far from it.

    A wild covariate value gives the posterior two modes: the mean fits that row, or sigma is huge there.
    """

    means: list[np.ndarray]
    is_misleading: np.ndarray  # the rows of high leverage if they decide least squares; otherwise none

    @classmethod
    def of(cls, rows: Points, matrix: DesignMatrix, side: Side, linear: np.ndarray) -> "Starts":
        """`matrix` is the whitened `linear`. The sparse columns of a large factor are left aside."""
        columns, weight, means = matrix.dense, rows.weight[0], [np.zeros(matrix.width)]
        if matrix.entries.width:
            dense = linear[:, ~is_sparse(linear)]
            columns = whiten(dense, weight, side.names[: dense.shape[1]], side="mean").columns(dense).dense
        is_high = np.einsum("ij,ij->i", columns, columns) * weight > HIGH_LEVERAGE * columns.shape[1]
        if is_high.any() and not matrix.entries.width:
            # A small category keeps its rows, or rounding would decide its effects.
            for codes in side.category_codes(linear).values():
                is_high &= (np.bincount(codes, is_high) <= np.bincount(codes) / 2)[codes]
        if is_high.any():
            root = np.sqrt(weight[~is_high])
            other = np.linalg.lstsq(columns[~is_high] * root[:, None], rows.y[0, ~is_high] * root)[0]
            if np.linalg.norm(other) > WILDEST:
                raise InputError(
                    f"Row {np.argmax(np.abs(columns @ other)) + 1} of the data, counted from 1, has a "
                    "covariate too far from the rest to be fitted with them. Correct it, drop it, or "
                    "transform the column."
                )
            # The columns are whitened, so this asks whether the fitted values move by over one residual sd.
            if other @ other > 1:
                means.append(np.linalg.solve(matrix.gram(weight), matrix.sums(weight * (columns @ other))))
        return cls(means, is_high & (len(means) > 1))


def peak_sigma(squares: np.ndarray, covariates: list[np.ndarray]) -> float:
    """The largest root mean of `squares` in any twentieth of a covariate's range, shrunk towards one."""
    bins = [np.minimum(20 * x, 19).astype(int) for x in covariates]
    return max(float(np.sqrt(np.max((np.bincount(b, squares) + 2) / (np.bincount(b) + 2)))) for b in bins)

"""What dependent rows add to the mean's draws: t tails, the effects, and the scores of held-out clusters."""

import numpy as np
import pandas as pd

from bhsplines.inputs import Arrays, Side
from bhsplines.regression.dependent.covariance import Dependence, Scores, owners
from bhsplines.regression.dependent.groups import Absorber, Within
from bhsplines.regression.dependent.scales import GroupScale
from bhsplines.results.curve import Predictor
from bhsplines.results.group_effects import GroupEffects

ENOUGH = 20  # clusters, from which a normal law serves for an effect over its clustered standard error


def with_tails(
    noise: np.ndarray,
    dependence: Dependence | None,
    shares: list[np.ndarray],
    ratios: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The coefficients' normal `noise` (chain, draw, coefficient), with doubt about its own size.

    An estimated covariance gives a t law. Otherwise each random factor's part of the noise, which is the
    noise times its entry of `shares`, follows that factor's sd. `ratios` are the sds over their typical ones.
    """
    if dependence is not None:
        return noise * np.sqrt(dependence.df / rng.chisquare(dependence.df, (*noise.shape[:2], 1)))
    return noise + sum((ratios[..., i, None] - 1) * (noise @ share) for i, share in enumerate(shares))


def draw_log_sds(scales: list[GroupScale], shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """(chain, draw, random factor), on the unit-free scale."""
    return np.moveaxis(
        np.reshape([scale.quantile(rng.random(shape)) for scale in scales], (-1, *shape)), 0, 2
    )


def with_effects(
    mean: Predictor,
    side: Side,
    arrays: Arrays,
    within: Within,
    unit: float,
    log_sds: np.ndarray,
    seed: int,
    clusters: np.ndarray | None,
    residual: np.ndarray,
) -> Predictor:
    """The effects that are left once the rest of the mean is taken from the data, in the data's `unit`."""
    assert arrays.y is not None and arrays.mean is not None
    absorber, groups = within.absorber, within.absorber.groups
    left = arrays.y - np.sum(mean.averages(arrays.mean._replace(groups=())), axis=0)
    both = absorber.effects(np.column_stack([left, arrays.mean.linear]))
    fixed = [own for own, is_random in zip(groups.places, groups.is_random, strict=True) if not is_random]
    for own in fixed[1:]:  # the first carries the level, and the others average zero
        both[fixed[0]] += (level := both[own].mean(0))
        both[own] -= level
    variances = absorber.variances.copy()
    for own, codes, is_random in zip(groups.places, groups.codes, groups.is_random, strict=True):
        if not is_random and clusters is not None:
            variances[own] *= _design_effects(absorber, codes, clusters, residual)
    in_rows = absorber.leverages.sum() / (absorber.weight @ (groups.matrix @ absorber.variances))
    sds = dict(zip(groups.random, unit * np.exp(np.moveaxis(log_sds, 2, 0)), strict=True))
    chains, draws, _ = mean.linear.shape
    effects = tuple(
        GroupEffects(
            grouping.label,
            both[own, 0].copy(),
            both[own, 1:].copy(),
            mean.linear.mean((0, 1)),
            unit * np.sqrt(variances[own]),
            float(np.sqrt(in_rows)),
            sds.get(i),
            seed + i,
            np.arange(chains * draws).reshape(chains, draws),
        )
        for i, (grouping, own) in enumerate(zip(side.parsed.groupings, groups.places, strict=True))
    )
    return Predictor(mean.linear, mean.curves, effects)


def _design_effects(
    absorber: Absorber, codes: np.ndarray, clusters: np.ndarray, residual: np.ndarray
) -> np.ndarray:
    """Each fixed effect's clustered variance over the model's; one where it spans too few clusters."""
    pairs, keys = pd.factorize(codes * (count := int(clusters.max()) + 1) + clusters)
    sums, owner = np.bincount(pairs, absorber.weight * residual), keys // count
    expected = np.bincount(codes, absorber.weight * (1 - absorber.leverages.sum(0)))
    return np.where(
        np.bincount(owner) >= ENOUGH, np.bincount(owner, sums**2) / np.maximum(expected, 1e-300), 1.0
    )


def without_the_cluster(
    clusters: np.ndarray,
    scores: Scores,
    rows: np.ndarray,
    within: Within | None,
    precision: np.ndarray,
    residual: np.ndarray,
    coefficients: np.ndarray,
    directions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """How far each row's mean falls when its cluster is left out, and the variance of what is then left.

    `rows` (row, direction) are the design along the `directions` of the scores. A random effect within the
    cluster goes with it. The other rows cannot stand in for a fixed one, so that is fitted without the
    row alone, as is a column that only the cluster has. The last result is whether most rows have either.
    """
    shift, variance = np.zeros((2, len(rows)))
    leverage = scores.inner[: len(rows)].copy()
    has_own = bool(np.mean(leverage > 0) > 0.5)
    if within is not None:
        absorber, groups, effects = within.absorber, within.absorber.groups, within.effects(coefficients)
        for i, (codes, own) in enumerate(zip(groups.codes, groups.places, strict=True)):
            if groups.is_random[i] and owners(codes, clusters) is not None:
                rows = rows + (within.slopes[own] @ directions)[codes]
                shift += effects[own][codes]
                variance += 1 / absorber.prior[own.start]
            else:
                leverage += absorber.leverages[i]
                has_own |= owners(codes, clusters) is not None
    shift += np.einsum("ij,ij->i", rows, scores.ways[0][clusters])
    odds = leverage / np.maximum(1 - leverage, 0.01)
    variance += np.einsum("ij,ij->i", rows @ scores.covariance(), rows) + odds / precision
    return shift + odds * (residual + shift), variance, has_own

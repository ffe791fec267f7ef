"""What `print(fit)` shows of a regression."""

import textwrap

import numpy as np
import pandas as pd

from bhsplines.inputs.groupings import groups_of
from bhsplines.priors.links import LogLink
from bhsplines.regression.checks.findings import WIDTH, Check, bullets, format_p, strength
from bhsplines.regression.draws import Estimate
from bhsplines.regression.hypotheses import coefficients
from bhsplines.results.curve import Curve
from bhsplines.results.fit import format_summary

MAX_COEFFICIENTS = 24  # this and the next keep a printed fit to about one screen
MAX_TERMS = 12


def paragraphs(fit: Estimate, summary: pd.DataFrame, check: Check) -> list[str]:
    """The model, its mean, its sigma and the checks."""
    table = format_summary(summary) if fit.design.mean.names else ""
    parts = (_model(fit), table, _mean(fit, check), _sigma(fit, check), bullets("Checks", check.findings))
    return [text for text in parts if text]


def _model(fit: Estimate) -> str:
    design, (chains, draws) = fit.design, fit.draws.mean.linear.shape[:2]
    law = fit.draws.law.describe()
    if fit.draws.shape and (shape := design.apply(fit.data, parts=("shape",)).shape):
        law = fit.draws.shape.at(shape).describe()
    errors, learnt = (
        (law, "")
        if fit.left_out is None
        else ("robust to the errors' law", f"\nLearnt for predictions: {law}")
    )
    of_shape = f", shape ~ {design.shape.text}" if design.shape else ""
    weights = "" if design.weights is None else f", weights {design.weights}"
    return (
        f"{design.formula}, sigma ~ {design.sigma.text}{of_shape}\n"
        f"{len(fit.data):,} rows, {errors}{weights}; {chains} chain{'s' * (chains > 1)} of {draws:,} draws"
        f"{_structure(fit)}{learnt}"
    )


def _structure(fit: Estimate) -> str:
    """The lines on group effects and dependent rows."""
    lines, structure = [], fit.design.structure
    for effects in fit.draws.mean.groups:
        title, count = "Absorbed" if effects.group_sd is None else "Random intercepts", len(effects.mean)
        sd = "" if effects.group_sd is None else f", sd {_interval(effects.group_sd)}"
        lines.append(f"{title}: {effects.label}, {count:,} groups{sd}")
    if structure.ways:
        ways = [f"{':'.join(way)} ({len(groups_of(fit.data, way)[1]):,})" for way in structure.ways]
        lines.append(f"Clustered by {' and '.join(ways)}")
    elif structure.time:
        lines.append(f"Allowing for serial correlation over {structure.time}")
    return "".join(f"\n{line}" for line in lines)


def _mean(fit: Estimate, check: Check) -> str:
    lines = _more(len(fit.design.mean.shared_names) - MAX_COEFFICIENTS, "summary()")
    if len(gain := check.coefficients["gain"].dropna()):
        span = " to ".join(dict.fromkeys(f"{value:.1f}" for value in (gain.min(), gain.max())))
        structure = fit.design.structure
        kind = "clustered" if structure.ways else "HAC" if structure.time else "HC3"
        lines.append(f"The standard errors of least squares ({kind}) are {span} times these sds.")
    levels = [f"{curve.label.removeprefix('mean: ')} {_level(curve)}" for curve in fit.draws.mean.curves]
    if levels:
        lines.append(textwrap.fill(f"Most likely levels in the mean: {', '.join(levels)}.", WIDTH))
    return "\n".join(lines)


def _sigma(fit: Estimate, check: Check) -> str:
    draws = fit.draws
    name = "Sigma" if draws.law.scale_is_sd else "Sigma (the scale)"
    if check.heteroskedasticity.empty:
        return f"{name} is constant: {_interval(draws.to_sigma(draws.eta.linear[:, :, 0]))}."
    low, middle, high = map(_number, check.sigma_range)
    verdict = f"{strength(check.constant_p_value)} (p {format_p(check.constant_p_value, '= ')})"
    lines = [f"{name} runs from {low} to {high}, median {middle}. Evidence that it varies: {verdict}."]

    terms, levels = check.heteroskedasticity, {curve.label: _level(curve) for curve in draws.eta.curves}
    table = {
        "largest/smallest": terms["ratio"].map(_number).tolist(),
        "evidence": terms["p_value"].map(strength).tolist(),
        "p": terms["p_value"].map(format_p).tolist(),
    }
    if levels:
        table["likeliest level"] = [levels.get(term, "") for term in terms.index]
    lines.append(pd.DataFrame(table, list(terms.index)).head(MAX_TERMS).to_string())
    lines += _more(len(terms) - MAX_TERMS, "check()")

    # Only under the log link is a coefficient's effect the same ratio everywhere.
    as_ratios, (names, of_names) = isinstance(draws.link, LogLink), coefficients(fit, "sigma")
    effects = [
        f"{name} {_ratio(gamma) if as_ratios else _interval(gamma)}"
        for name, gamma in zip(names[:MAX_TERMS], of_names.T, strict=False)
    ]
    if effects:
        title = (
            "Sigma by category, and ratios per unit"
            if fit.design.sigma.parsed.by_category
            else "Ratios of sigma, per unit"
        )
        title = title if as_ratios else "Effects on the scale of sigma's link"
        lines.append(textwrap.fill(f"{title}: {', '.join(effects)}.", WIDTH))
    return "\n".join(lines + _more(len(names) - MAX_TERMS, "sigma_summary()"))


def _level(curve: Curve) -> str:
    """The likeliest level and its probability. A curve that is zero everywhere counts apart."""
    is_curved = curve.coefficients.any(2, keepdims=True)
    levels, counts = np.unique(
        (curve.axis_levels * is_curved).reshape(-1, len(curve.maps)), axis=0, return_counts=True
    )
    likeliest = levels[counts.argmax()]
    return (
        f"{'x'.join(map(str, likeliest)) if likeliest.any() else 'flat'} ({counts.max() / counts.sum():.0%})"
    )


def _interval(draws: np.ndarray) -> str:
    """The median and the central 95% interval."""
    return "{} [{}, {}]".format(*map(_number, np.quantile(draws, [0.5, 0.025, 0.975])))


def _ratio(log_draws: np.ndarray) -> str:
    """`_interval` of exp(draws), with enough digits to tell its ends apart."""
    logs = np.quantile(log_draws, [0.5, 0.025, 0.975])
    if np.abs(logs).max() > 20:  # a covariate in tiny units
        return f"exp({_interval(log_draws)})"
    digits = int(np.clip(2 - np.log10(max(logs[2] - logs[1], 1e-12)) + 0.5, 3, 12))
    return "{} [{}, {}]".format(*(f"{ratio:#.{digits}g}".rstrip(".") for ratio in np.exp(logs)))


def _number(value: float) -> str:
    return f"{value:,.0f}" if 999 < abs(value) < 1e7 else f"{value:.3g}"


def _more(hidden: int, where: str) -> list[str]:
    return [f"... and {hidden:,} more in {where}"] if hidden > 0 else []

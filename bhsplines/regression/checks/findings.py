"""The checks of a regression, gathered and put into words."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bhsplines.inputs import Design
from bhsplines.inputs.formula import parse_terms
from bhsplines.inputs.names import listing
from bhsplines.regression.checks.evidence import Evidence, heteroskedasticity
from bhsplines.regression.checks.influence import influential_rows
from bhsplines.regression.checks.least_squares import Contrast, disagreement
from bhsplines.regression.checks.order import overlooked_factor, undeclared_dependence
from bhsplines.regression.checks.shape import HEAP, error_shape
from bhsplines.regression.draws import ALONE, Estimate
from bhsplines.regression.pilot.wild import WILD
from bhsplines.regression.residuals import Fitted
from bhsplines.results.output import printable

WIDTH = 100  # of printed text
_LEFT_OVER = 1e-3  # a p-value; low, since every printed fit runs these tests unasked
_SHOWN = 3  # rows that a finding names
_FEW_CLUSTERS = 6  # with fewer, their t law has no fourth moment


@dataclass(frozen=True, repr=False, eq=False)
class Check:
    """What `fit.check()` found. Print it, or read its tables.

    Attributes
    ----------
    heteroskedasticity
        For each term of sigma: `ratio`, the largest sigma over the smallest along it, and the
        `p_value` of its having no effect, given the other terms.
    constant_p_value
        Of a constant sigma, against all its terms together. NaN if it has none.
    left_over_p_value
        Of no dependence of sigma on the mean beyond what its terms describe.
    coefficients
        For each linear coefficient of the mean: the posterior `mean` and `sd`; `least_squares` and its
        `hc3` standard error; `gain`, which is hc3 / sd; `z`, least squares less the posterior mean in
        standard errors of that difference; and whether it `disagrees`.
    tails
        The `expected` and `observed` shares of the rows beyond four limits, with binomial p-values.
    skew, kurtosis
        Of the standardised residuals, before any learnt law; under Student-t errors, of the quantile
        residuals. A normal law has 0 and 3.
    influential
        The rows that a finding names, with their `residual` and `leverage`, and the largest `shift` of a
        `coefficient` that their removal would cause. Each is `influential`, an `outlier`, `wild` and set
        aside, a `lone` row of its category, `alone` in deciding a coefficient, or 20 times as `far` from the
        mean as nearly all others, whatever sigma is there.
    sigma_range
        The smallest, median and largest sigma over the fitted rows.
    findings
        A sentence for each problem, with what to try next. Empty if there is none.
    """

    heteroskedasticity: pd.DataFrame
    constant_p_value: float
    left_over_p_value: float
    coefficients: pd.DataFrame
    tails: pd.DataFrame
    skew: float
    kurtosis: float
    influential: pd.DataFrame
    sigma_range: tuple[float, float, float]
    findings: tuple[str, ...]

    @classmethod
    def of(cls, fit: Estimate, notes: Iterable[str]) -> "Check":
        fitted = Fitted.of(fit)
        contrast = Contrast(fit, fitted)
        coefficients, leverage = contrast.table, contrast.leverage
        shown = (leverage < ALONE) & ~fitted.is_wild  # the other rows show nothing of the errors
        evidence, shape = (
            heteroskedasticity(fit, fitted, leverage, shown),
            error_shape(fitted, leverage, shown),
        )
        influential = influential_rows(fit, fitted, contrast)
        findings = (
            *cautions(fit, fitted, contrast),
            *_about_sigma(evidence, fit.design, fitted),
            *shape.findings,
            *_about_shape(evidence, fit.design, fitted),
            *_about_rows(influential, fitted.groups is not None),
            *(note for note in notes if "`max_level`" in note),  # a cap that binds
        )
        low, middle, high = np.quantile(fitted.sigma, [0, 0.5, 1]).tolist()
        return cls(
            *evidence[:3],
            coefficients,
            shape.tails,
            shape.skew,
            shape.kurtosis,
            influential,
            (low, middle, high),
            findings,
        )

    def __repr__(self) -> str:
        evidence = self.heteroskedasticity
        worded = evidence.assign(
            p_value=evidence["p_value"].map(format_p), evidence=evidence["p_value"].map(strength)
        )
        shares = {name: self.tails[name].map("{:.2%}".format) for name in ("expected", "observed")}
        tails = self.tails.assign(**shares, p_value=self.tails["p_value"].map(format_p))
        constant = f"against a constant sigma, p {format_p(self.constant_p_value, '= ')}"
        sections = [
            (f"Heteroskedasticity, each term given the others (all together {constant})", worded),
            ("The posterior beside least squares (gain = hc3 / sd)", self.coefficients),
            (
                f"Residuals: skew {self.skew:.2f}, kurtosis {self.kurtosis:.2f} (normal: 0, 3)",
                tails,
            ),
            ("Influential rows (shift of a coefficient, in posterior sds)", self.influential.head(10)),
        ]
        tables = [
            f"{title}\n{table.to_string(float_format='{:.4g}'.format, index_names=False)}"
            for title, table in sections
            if len(table)
        ]
        return printable("\n\n".join([*tables, bullets("Findings", self.findings)]))


def bullets(title: str, findings: Iterable[str]) -> str:
    """A list of findings under a title."""
    lines = [textwrap.fill(text, WIDTH, initial_indent="- ", subsequent_indent="  ") for text in findings]
    return "\n".join([f"{title}:", *lines]) if lines else f"{title}: no problem found."


def format_p(p: float, equals: str = "") -> str:
    """A p-value, without digits in the far tail that the test cannot vouch for."""
    return "not testable" if np.isnan(p) else "< 1e-6" if p < 1e-6 else f"{equals}{p:.2g}"


def strength(p: float) -> str:
    """A word for the evidence that a p-value gives."""
    return "strong" if p < 1e-3 else "moderate" if p < 0.01 else "weak" if p < 0.05 else "none"


def cautions(fit: Estimate, fitted: Fitted, contrast: Contrast) -> list[str]:
    """The findings that must reach a user who never prints the fit."""
    found = (
        _set_aside(fit),
        undeclared_dependence(fit, fitted, contrast),
        overlooked_factor(fit, fitted, contrast),
        _few_clusters(fit, fitted, contrast),
        disagreement(contrast.table),
    )
    return [text for text in found if text]


def _few_clusters(fit: Estimate, fitted: Fitted, contrast: Contrast) -> str:
    if (dependence := fitted.dependence) is None:
        return ""
    if not dependence.ways:
        return (
            f"The series is short, so the intervals rest on {dependence.df} degrees of freedom. They are "
            "wide, and can still be too short where the correlation is strong."
        ) * (dependence.df + 1 < _FEW_CLUSTERS)
    for columns, codes in zip(fit.design.structure.ways, dependence.ways, strict=False):
        shares = np.bincount(codes, contrast.information)
        if shares.any() and (worth := float(shares.sum() ** 2 / (shares @ shares))) < _FEW_CLUSTERS:
            unequal = f", which are so unequal that they count as {worth:.1f}" * (worth < 0.8 * len(shares))
            return (
                f"Few clusters: {':'.join(columns)!r} has {len(shares):,}{unequal}. The intervals allow for "
                "that by their width, but are themselves rough."
            )
    return ""


def _set_aside(fit: Estimate) -> str:
    """What to say of a robust fit's wild rows; empty if there are none."""
    if fit.left_out is None or not fit.left_out.is_wild.any():
        return ""
    rows = fit.data.index[fit.left_out.is_wild]
    return (
        f"Wild rows were given no weight: row{'s' * (len(rows) > 1)} {listing(rows, _SHOWN)}. "
        f"The square of each residual is over {WILD:g} times all smaller ones together. Check their values. "
        'If they are right, transform y, or count them in with wild="keep".'
    )


def _about_sigma(evidence: Evidence, design: Design, fitted: Fitted) -> list[str]:
    if not evidence.left_over < _LEFT_OVER or (fitted.is_robust and fitted.is_binary):
        return []
    if lacking := [name for name in design.mean.parsed.columns if name not in design.sigma.columns]:
        advice = f"Add {listing(lacking)} to `sigma`"
    else:
        advice = "Try s(), te() or by= terms in `sigma`"
    transform = ", or fit log(y)" * bool(fitted.y.min() > 0 and "log" not in design.response)
    holds = " The coefficients' intervals allow for this, but prediction limits do not." * fitted.is_robust
    return [
        "The spread changes with the mean in a way that sigma misses "
        f"(p {format_p(evidence.left_over, '= ')}).{holds} {advice}{transform}."
    ]


def _about_shape(evidence: Evidence, design: Design, fitted: Fitted) -> list[str]:
    given = set(design.shape.columns) if design.shape else set()
    p_values = {text: p * len(evidence.shape) for text, p in evidence.shape.items()}
    terms = [
        text for text, p in p_values.items() if p < _LEFT_OVER and set(parse_terms(text).columns) - given
    ]
    # The residuals of a heap or of a few values change their shape too, but no continuous law follows that.
    if not terms or np.unique(fitted.y, return_counts=True)[1].max() > HEAP * len(fitted.y):
        return []
    p = format_p(min(p_values[text] for text in terms), "= ")
    formula = " + ".join([design.shape.text, *terms] if design.shape and given else terms)
    return [
        f"The skew or the tails of the errors change (p {p}). The coefficients allow for this. "
        f'For centiles and prediction limits, add shape="{formula}".'
    ]


def _about_rows(influential: pd.DataFrame, has_groups: bool) -> list[str]:
    findings, rows = [], influential[~influential["wild"].to_numpy()]

    def where(mask: pd.Series) -> pd.DataFrame:
        return rows[mask.to_numpy()]

    if len(moving := where(rows["influential"] & ~rows["alone"])):
        findings.append(
            f"Influential rows: {listing(moving.index, _SHOWN)}. Leaving out the first moves "
            f"{moving['coefficient'].iloc[0]} by {moving['shift'].iloc[0]:.1f} sd. Check their values."
        )
    if len(outliers := where(rows["outlier"]).sort_values("residual", key=np.abs, ascending=False)):
        findings.append(
            f"The most outlying rows: {listing(outliers.index[:_SHOWN])}, with residuals up to "
            f"{abs(outliers['residual'].iloc[0]):.1f}. Check their values."
        )
    if len(lone := where(rows["lone"])):
        findings.append(
            f"{'Groups' if has_groups else 'Categories'} of one row ({len(lone):,}): "
            f"rows {listing(lone.index, _SHOWN)}. They tell nothing "
            "of the other coefficients or of sigma. To learn their own effects, merge them with others."
        )
    if len(alone := where(rows["alone"] & ~rows["lone"])):
        findings.append(
            f"Rows that alone decide a part of the mean: {listing(alone.index, _SHOWN)}. Look for a wrong "
            "covariate there."
        )
    if len(hidden := where(rows["far"] & ~rows["outlier"])):
        findings.append(
            f"Rows far from the mean, which sigma grows to cover: {listing(hidden.index, _SHOWN)}. "
            "Check their values."
        )
    return findings

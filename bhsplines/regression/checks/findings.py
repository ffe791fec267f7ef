"""The checks of a regression, gathered and put into words."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bhsplines.inputs.names import listing
from bhsplines.regression.checks.evidence import Evidence, heteroskedasticity
from bhsplines.regression.checks.influence import ALONE, LARGE_SHIFT, influential_rows
from bhsplines.regression.checks.least_squares import contrast
from bhsplines.regression.checks.shape import error_shape
from bhsplines.regression.draws import Estimate
from bhsplines.regression.residuals import Fitted
from bhsplines.results.output import printable

WIDTH = 100
_LEFT_OVER = 1e-3
_SHOWN = 3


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
        Of the quantile residuals; 0 and 3 if the model is right.
    influential
        Rows whose removal would `shift` a `coefficient` by more than one posterior sd, or that are an
        `outlier`, with their quantile `residual` and `leverage`. Also rows of leverage above 0.99, and
        those 20 times as `far` from the mean as nearly all others, whatever sigma is there.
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
        coefficients, leverage = contrast(fit, fitted)
        evidence, shape = heteroskedasticity(fit, fitted, leverage), error_shape(fitted)
        influential = influential_rows(fit, fitted, leverage)
        findings = (
            *_about_the_mean(coefficients, student=not fitted.law.scale_is_sd),
            *_about_sigma(evidence),
            *shape.findings,
            *_about_rows(influential),
            *(note for note in notes if "`max_level`" in note),  # a cap that binds
        )
        low, middle, high = np.quantile(fitted.sigma, [0, 0.5, 1]).tolist()
        return cls(
            *evidence,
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
            (f"Quantile residuals: skew {self.skew:.2f}, kurtosis {self.kurtosis:.2f} (normal: 0, 3)", tails),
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


def _about_the_mean(coefficients: pd.DataFrame, student: bool) -> list[str]:
    flagged = coefficients[coefficients["disagrees"]]
    if flagged.empty:
        return []
    shown = flagged.loc[flagged["z"].abs().nlargest(2 * _SHOWN).index]
    pairs = [
        f"{name} ({row['least_squares']:.3g} against {row['mean']:.3g})" for name, row in shown.iterrows()
    ]
    more = f" and {len(flagged) - len(shown)} more" * (len(flagged) > len(shown))
    return [
        f"Least squares disagrees with the posterior on {', '.join(pairs)}{more}. This suggests a wrong "
        f"mean{', or skewed errors' * student}: try s() terms or interactions in it."
    ]


def _about_sigma(evidence: Evidence) -> list[str]:
    if not evidence.left_over < _LEFT_OVER:
        return []
    return [
        "The spread changes with the mean in a way that sigma misses "
        f"(p {format_p(evidence.left_over, '= ')}). "
        "Add the mean's covariates to `sigma`, or transform y."
    ]


def _about_rows(influential: pd.DataFrame) -> list[str]:
    findings = []
    if len(moving := influential[influential["shift"].to_numpy() > LARGE_SHIFT]):
        findings.append(
            f"Influential rows: {listing(moving.index, _SHOWN)}. Leaving out the first moves "
            f"{moving['coefficient'].iloc[0]} by {moving['shift'].iloc[0]:.1f} sd or more. Check them."
        )
    if len(outliers := influential[influential["outlier"].to_numpy()]):
        outliers = outliers.sort_values("residual", key=np.abs, ascending=False)
        findings.append(
            f"The most outlying rows: {listing(outliers.index[:_SHOWN])}, with residuals up to "
            f"{abs(outliers['residual'].iloc[0]):.1f}. Check their values."
        )
    if len(alone := influential.index[influential["leverage"] > ALONE]):
        findings.append(
            f"Rows that alone decide a part of the mean: {listing(alone, _SHOWN)}. Look for a wrong "
            "covariate there, or a category of one row."
        )
    if len(hidden := influential.index[influential["far"] & ~influential["outlier"]]):
        findings.append(
            f"Rows far from the mean, which sigma grows to cover: {listing(hidden, _SHOWN)}. "
            "Check their values."
        )
    return findings

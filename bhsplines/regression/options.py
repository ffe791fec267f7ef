"""The arguments that describe a regression. Python, the shell and configs all read this one record."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bhsplines import checks
from bhsplines.errors import InputError

ERRORS = ("robust", "normal", "student")


def _option(default: Any, metavar: str | tuple[str, ...], text: str) -> Any:
    """A field with its help for the shell. `metavar` is a tuple of choices, or "SPEC" for a prior."""
    return field(default=default, metadata={"metavar": metavar, "help": text})


@dataclass(frozen=True)
class Options:
    """See `regress` for their meaning. They are checked here as far as they can be without the data."""

    sigma: str | None = _option(
        None,
        "TERMS",
        'how the noise varies: "s(a) + te(b, c) + group + x", or "1" for not at all '
        "(default: built from the mean's covariates)",
    )
    prior: Any = _option(
        None,
        "SPEC",
        "the prior of sigma's smooth terms, written as in Python, or a dict from terms to priors "
        "(default: AdaptiveSpline)",
    )
    mean_prior: Any = _option(None, "SPEC", "the same, for the mean's smooth terms")
    beta_prior: Any = _option(
        None,
        "SPEC",
        '"Normal(mean, sd)" or "Uniform(lower, upper)" for the linear coefficients (default: flat)',
    )
    bounds: Mapping[str, Any] | None = _option(
        None,
        "NAME=LOWER,UPPER",
        "the interval of a smooth term's covariate to map onto [0, 1]; may be repeated",
    )
    errors: str | None = _option(
        None, ERRORS, "what to assume of them (default: robust, or normal under the papers' priors)"
    )
    weights: str | None = _option(None, "COLUMN", "the variance of a row is sigma^2 / weight")
    missing: str = _option("raise", ("raise", "drop"), "what to do about incomplete rows (default: raise)")
    wild: str = _option("drop", ("drop", "keep"), "what a robust fit does about wild rows (default: drop)")
    cluster: Any = _option(None, "COLUMN", "rows that share this column may be dependent; twice for two ways")
    time: str | None = _option(None, "COLUMN", "the rows' times, for serial correlation, lag() and diff()")
    shape: str | None = _option(
        None,
        "TERMS",
        "how the skew and tails of the errors vary, for predictions and centiles (default: not)",
    )

    def __post_init__(self) -> None:
        from bhsplines.inputs.formula import parse_sigma
        from bhsplines.inputs.roles import cluster_names  # late, so that the shell's help needs no JAX
        from bhsplines.priors import Normal, Prior, Uniform

        for name, about in HELP.items():
            value = getattr(self, name)
            if isinstance(about["metavar"], tuple) and value is not getattr(Options, name):
                checks.one_of(name, value, about["metavar"])
        if self.sigma is not None:
            parse_sigma(self.sigma)
        if self.shape is not None:
            parse_sigma(self.shape, "shape")
            if self.assumed_errors != "robust":
                raise InputError(
                    f'shape needs errors="robust"; "{self.assumed_errors}" errors have one shape.'
                )
        for name, choice in (("prior", self.prior), ("mean_prior", self.mean_prior)):
            for prior in choice.values() if isinstance(choice, Mapping) else [choice]:
                if not isinstance(prior, Prior | None):
                    raise InputError(f"{name} must be a prior such as AdaptiveSpline(); got {prior!r}.")
        if self.beta_prior is not None:
            checks.instance("beta_prior", self.beta_prior, Normal, Uniform)
        if not isinstance(self.bounds, Mapping | None):
            raise InputError(
                f"`bounds` must map covariates to intervals, such as x to (0, 1); got {self.bounds!r:.80}."
            )
        for name, interval in (self.bounds or {}).items():
            checks.interval(f"bounds[{name!r}]", interval)
        for name in ("weights", "time"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"{name} must be the name of a column, not {type(value).__name__}.")
        if (cluster_names(self.cluster) or self.time) and self.assumed_errors != "robust":
            raise InputError(
                f'cluster and time need errors="robust"; "{self.assumed_errors}" takes rows as independent.'
            )

    def learn(self, formula: str, data: Any, read: Any) -> Any:
        """`Design.learn` under these options."""
        from bhsplines.inputs import Design

        return Design.learn(
            formula,
            data,
            sigma=self.sigma,
            weights=self.weights,
            missing=self.missing,
            read=read,
            cluster=self.cluster,
            time=self.time,
            shape=self.shape,
        )

    @property
    def assumed_errors(self) -> str:
        """`errors`, or its default. The papers' priors are taken literally, with their normal errors."""
        from bhsplines.priors import AdaptiveSpline

        priors = self.prior.values() if isinstance(self.prior, Mapping) else [self.prior]
        return self.errors or (
            "robust" if all(isinstance(p, AdaptiveSpline | None) for p in priors) else "normal"
        )


HELP = {option.name: option.metadata for option in dataclasses.fields(Options)}
SPECS = tuple(name for name, about in HELP.items() if about["metavar"] == "SPEC")

"""The simulated regressions that the speed benchmarks fit."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import bhsplines as bh

PROBES = 20


class Case(NamedTuple):
    title: str
    n: int
    sigma: str = "s(x1)"
    coefficients: int = 5
    smooth_mean: bool = False
    errors: str = "robust"
    prior: Any = None

    @property
    def covariates(self) -> list[str]:
        return [f"x{j}" for j in range(1, self.coefficients)]

    @property
    def law(self) -> str:
        """Of the simulated errors, and in the peers' models."""
        return "student" if self.errors == "student" else "normal"

    @property
    def formula(self) -> str:
        first = "s(x1)" if self.smooth_mean else "x1"
        return "y ~ " + " + ".join([first, *self.covariates[1:], *["x5"] * self.smooth_mean])

    @property
    def options(self) -> dict[str, Any]:
        return {"sigma": self.sigma, "errors": self.errors, "prior": self.prior}

    def data(self, seed: int = 0) -> pd.DataFrame:
        """Uniform covariates, and a log sigma with one part for each covariate that `sigma` names."""
        rng, columns = np.random.default_rng(seed), self.coefficients - 1 + self.smooth_mean
        x = rng.random((columns, self.n))
        log_sigma = 0.6 * np.sin(2 * np.pi * x[0]) + 0.3 * x[0]
        if "te(" in self.sigma:
            log_sigma = log_sigma * (0.5 + x[1]) + 0.5 * x[1] ** 2
        elif "x4" in self.sigma:
            log_sigma += (
                0.8 * (x[1] - 0.5) + 0.5 * np.exp(-40 * (x[2] - 0.4) ** 2) + 0.3 * np.cos(3 * np.pi * x[3])
            )
        noise = rng.standard_t(4, self.n) if self.errors == "student" else rng.standard_normal(self.n)
        y = (
            1
            + np.linspace(2, -1, columns) @ x
            + self.smooth_mean * 2 * np.sin(9 * x[0])
            + np.exp(log_sigma) * noise
        )
        return pd.DataFrame({"y": y} | {f"x{j + 1}": column for j, column in enumerate(x)}, copy=False)


def probe_rows() -> pd.DataFrame:
    """20 points that run evenly along each covariate."""
    steps = np.outer(np.arange(PROBES), (1, 7, 9, 3)) % PROBES
    return pd.DataFrame(0.02 + 0.96 * steps / (PROBES - 1), columns=["x1", "x2", "x3", "x4"])


FOUR = "s(x1) + s(x2) + s(x3) + s(x4)"
CASES = {
    "s-1k": Case("One `s()`", 1_000),
    "s-10k": Case("One `s()`", 10_000),
    "s-100k": Case("One `s()`", 100_000),
    "four-2k": Case("Four `s()` terms", 2_000, FOUR),
    "four-20k": Case("Four `s()` terms", 20_000, FOUR),
    "te-5k": Case("`te()` of two covariates", 5_000, "te(x1, x2)"),
    "mean-5k": Case("Smooth mean and sigma", 5_000, smooth_mean=True),
    "student-10k": Case("Student-t errors", 10_000, errors="student"),
    "wide-20k": Case("50 mean coefficients", 20_000, coefficients=50),
}
_ZHAO = {
    "logistic": ("`GaussianSpline`, logistic", bh.GaussianSpline()),
    "probit": ("`GaussianSpline`, probit", bh.GaussianSpline(link="probit")),
    "normal": ("`LogSpline`, Normal", bh.LogSpline()),
    "gamma": ("`LogSpline`, Gamma", bh.LogSpline(coefficients=bh.Gamma(2, 1))),
    "exponential": ("`LogSpline`, Exponential", bh.LogSpline(coefficients=bh.Exponential(1))),
    "dirichlet": ("`LogSpline`, Dirichlet", bh.LogSpline(coefficients=bh.Dirichlet(1))),
}
ZHAO_CASES = {
    f"{name}-{label}": Case(title, n, errors="normal", prior=prior)
    for label, n in (("1k", 1_000), ("100k", 100_000))
    for name, (title, prior) in _ZHAO.items()
}

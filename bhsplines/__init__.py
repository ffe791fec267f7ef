"""Bayesian regression for data whose noise changes with the covariates.

Names are imported on first use, so that the command line starts without loading JAX.
"""

import importlib
from typing import Any

from bhsplines.runtime import sources as _sources  # noqa: F401  (notes the files before any other is loaded)

__version__ = "0.3.0"

_EXPORTS = {
    "bases": ["bspline", "bspline_basis", "series_basis", "tensor_basis", "tensor_spline"],
    "batch.engine": ["FailedFit"],
    "batch.many": ["drift_many", "regress_many", "white_noise_many"],
    "batch.runner": ["RunReport", "run_config"],
    "errors": ["ConvergenceWarning", "DataWarning", "InputError"],
    "inputs": ["ReadOptions"],
    "diffusion.api": ["drift"],
    "regression.mode": ["posterior_mode"],
    "regression.prior_draws": ["plot_prior", "sample_prior"],
    "regression.api": ["regress"],
    "series.api": ["white_noise"],
    "priors": [
        "AdaptiveSpline",
        "Dirichlet",
        "Exponential",
        "Fixed",
        "Gamma",
        "GaussianSpline",
        "Geometric",
        "HalfCauchy",
        "InverseGamma",
        "LogSpline",
        "NegativeBinomial",
        "Normal",
        "Poisson",
        "PowerLog",
        "TruncatedSeries",
        "Uniform",
    ],
    "regression.comparison": ["compare"],
    "diffusion.fit": ["DriftFit"],
    "diffusion.simulation": ["simulate_paths"],
    "regression.fit": ["RegressionFit"],
    "series.fit": ["WhiteNoiseFit"],
    "results.storage": ["load"],
    "samplers": ["reversible_jump"],
    "studies.distances": ["d2", "hellinger", "kl_second_moment", "kullback_leibler"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
_OPTIONAL = {"HeteroskedasticRegressor": "regression.estimator"}  # left out of `import *`
_PACKAGES = ["bases", "datasets", "likelihoods", "priors", "samplers"]
__all__ = sorted([*_HOMES, *_PACKAGES])


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if home := _HOMES.get(name) or _OPTIONAL.get(name):
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

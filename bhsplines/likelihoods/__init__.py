"""Log-densities, as pure functions of padded parameters."""

from bhsplines.likelihoods.compression import compress
from bhsplines.likelihoods.laws import error_logpdf
from bhsplines.likelihoods.points import Points
from bhsplines.likelihoods.regression import Coefficients, Parameters, Regression

__all__ = ["Coefficients", "Parameters", "Points", "Regression", "compress", "error_logpdf"]

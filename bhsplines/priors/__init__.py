"""Priors on functions, and the laws and links that they are made of."""

from bhsplines.priors.adaptive import AdaptiveSpline
from bhsplines.priors.laws import Dirichlet, Exponential, Gamma, HalfCauchy, InverseGamma, Normal, Uniform
from bhsplines.priors.levels import Fixed, Geometric, LevelLaw, NegativeBinomial, Poisson, PowerLog
from bhsplines.priors.linear import Box, LinearPrior
from bhsplines.priors.links import Bounded, Exp, FlooredExp, Link, ShiftedExp
from bhsplines.priors.protocol import NoiseSummary, Prior
from bhsplines.priors.series import TruncatedSeries
from bhsplines.priors.term import Term
from bhsplines.priors.zhao import GaussianSpline, LogSpline

__all__ = [
    "AdaptiveSpline",
    "Bounded",
    "Box",
    "Dirichlet",
    "Exp",
    "Exponential",
    "Fixed",
    "FlooredExp",
    "Gamma",
    "GaussianSpline",
    "Geometric",
    "HalfCauchy",
    "InverseGamma",
    "LevelLaw",
    "LinearPrior",
    "Link",
    "LogSpline",
    "NegativeBinomial",
    "NoiseSummary",
    "Normal",
    "Poisson",
    "PowerLog",
    "Prior",
    "ShiftedExp",
    "Term",
    "TruncatedSeries",
    "Uniform",
]

"""Families of functions on the unit cube."""

from bhsplines.bases.protocol import Basis
from bhsplines.bases.series import SeriesBasis, series_basis
from bhsplines.bases.splines import SplineBasis, bspline, bspline_basis, tensor_basis, tensor_spline
from bhsplines.bases.unit_map import UnitMap

__all__ = [
    "Basis",
    "SeriesBasis",
    "SplineBasis",
    "UnitMap",
    "bspline",
    "bspline_basis",
    "series_basis",
    "tensor_basis",
    "tensor_spline",
]

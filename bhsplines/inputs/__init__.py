"""Tables and formulas to checked arrays."""

from bhsplines.inputs.design import Arrays, Design
from bhsplines.inputs.options import ReadOptions
from bhsplines.inputs.rank import LeastSquares, least_squares, whiten
from bhsplines.inputs.sides import Side, SideData, Smooth, SmoothData
from bhsplines.inputs.table import read_table

__all__ = [
    "Arrays",
    "Design",
    "LeastSquares",
    "ReadOptions",
    "Side",
    "SideData",
    "Smooth",
    "SmoothData",
    "least_squares",
    "read_table",
    "whiten",
]

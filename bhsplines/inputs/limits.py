"""Limits on formulas and designs, each checked before the memory is allocated."""

from bhsplines.errors import InputError

FORMULA_LENGTH = 20_000
EXPRESSION_TOKENS = 150
NESTING = 20
INTERACTION_ORDER = 6
POLYNOMIAL_DEGREE = 20
TENSOR_DIMENSION = 3
SMOOTHS = 24
GROUPINGS = 8
LAG = 1_000
CATEGORIES = 1_000
COEFFICIENTS = 2_000
TEXT_MEGABYTES = 8_000  # of a text file, or of any file in a zip archive, once it is decompressed
MATRIX_CELLS = 2_500_000_000


def check_limit(count: int, limit: int, what: str, advice: str) -> None:
    """Refuse a `count` of `what` that is above `limit`."""
    if count > limit:
        raise InputError(f"Too many {what}: {count:,}, and the limit is {limit:,}. {advice}")

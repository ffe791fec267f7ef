"""Limits on formulas and designs, each checked before the memory is allocated."""

from bhsplines.errors import InputError

# These are far past any formula that people write, and bound the time and the recursion of parsing one.
FORMULA_LENGTH = 20_000
EXPRESSION_TOKENS = 150
NESTING = 20
INTERACTION_ORDER = 6
POLYNOMIAL_DEGREE = 20
LAG = 1_000  # under the 1,024 periods to which `Structure.keys` cuts a gap

# These bound the memory and the time of a fit.
TENSOR_DIMENSION = 3  # a fourth covariate would take 256 coefficients at the lowest level
SMOOTHS = 24  # one for each hour of a day
GROUPINGS = 8
CATEGORIES = 1_000  # more can be absorbed after |
COEFFICIENTS = 2_000  # whose Gram matrix is factorised in every round of the pilot
TEXT_MEGABYTES = 8_000  # of a text file, or of any file in a zip archive, once it is decompressed
MATRIX_CELLS = 2_500_000_000  # 20 GB


def check_limit(count: int, limit: int, what: str, advice: str) -> None:
    """Refuse a `count` of `what` that is above `limit`."""
    if count > limit:
        raise InputError(f"Too many {what}: {count:,}, and the limit is {limit:,}. {advice}")

"""The errors and warnings that bhsplines raises."""

import inspect
import warnings
from contextvars import ContextVar

_INSIDE = ("bhsplines", "contextlib")  # the second wraps our public functions
QUIET: ContextVar[bool] = ContextVar("quiet", default=False)  # set in a batch, which reports once for all


class InputError(ValueError):
    """The data, a formula or an argument cannot be used; the message names the cause."""


class ConvergenceWarning(UserWarning):
    """The chains did not reach the required effective sample size or R-hat."""


class DataWarning(UserWarning):
    """The result stands, but something about the data limits how far it can be trusted."""


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning that points at the user's own line of code."""
    if QUIET.get():
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _INSIDE:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)

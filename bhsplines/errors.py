"""The errors and warnings that bhsplines raises."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator
from contextvars import ContextVar

_INSIDE = ("bhsplines", "contextlib")  # the second wraps our public functions
_QUIET: ContextVar[bool] = ContextVar("quiet", default=False)


class InputError(ValueError):
    """The data, a formula or an argument cannot be used; the message names the cause."""


class ConvergenceWarning(UserWarning):
    """The chains did not reach the required effective sample size or R-hat."""


class DataWarning(UserWarning):
    """The result stands, but something about the data limits how far it can be trusted."""


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silence `warn` in this thread, as a batch does, which reports once for all its fits."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning that points at the user's own line of code."""
    if _QUIET.get():
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _INSIDE:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)

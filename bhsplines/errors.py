"""The errors and warnings that bhsplines raises."""


class InputError(ValueError):
    """The data, a formula or an argument cannot be used; the message names the cause."""


class ConvergenceWarning(UserWarning):
    """The chains did not reach the required effective sample size or R-hat."""


class DataWarning(UserWarning):
    """The result stands, but something about the data limits how far it can be trusted."""

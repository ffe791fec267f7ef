"""One data set's fit, as the engine may start it: as a member of a stack where it can be one."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from bhsplines.batch.reading import Request
from bhsplines.diffusion import stacked as drifts
from bhsplines.diffusion.api import DriftRun, drift
from bhsplines.regression.api import fit_arrays
from bhsplines.regression.stacked.members import Member, Source
from bhsplines.runtime.backend import Backend
from bhsplines.samplers.settings import Sampling
from bhsplines.series import stacked as series
from bhsplines.series.api import Signal, white_noise


class Started(NamedTuple):
    member: Any  # None if the data set is to be fitted alone
    alone: Callable[[], Any]  # from what has been read
    convert: Callable[[Any], Any] = lambda fit: fit  # a stack's result to the fit, or None to fit it alone


def start_regression(request: Request, backend: Backend) -> Started:
    model, (design, arrays) = request.model, request.learn()
    settings = dataclasses.replace(model.settings, seed=request.seed)
    return Started(
        Member.of(Source(model, request.seed, lambda: (design, arrays)), design, arrays),
        lambda: fit_arrays(design, arrays, model.options, settings, backend),
    )


def start_series(
    model: Callable[..., Any], arguments: Callable[[], Mapping[str, Any]], backend: Backend
) -> Started:
    """For the arguments of `white_noise` or of `drift`."""
    bound = inspect.signature(model).bind(**arguments())
    bound.apply_defaults()
    given = bound.arguments
    settings = Sampling(*(given.pop(field.name) for field in dataclasses.fields(Sampling)))
    if model is white_noise:
        signal = Signal.of(**given)
        member = series.Member.of(signal.smooth, signal.information, settings)
        return Started(member, lambda: signal.sample(settings), lambda found: signal.fit(*found))
    assert model is drift
    del given["device"]
    run = DriftRun.of(settings, backend, **given)
    member, convert = drifts.member_of(run)
    return Started(member, run.sample, convert)

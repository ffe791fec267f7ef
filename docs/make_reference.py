"""Write docs/reference.md from the docstrings and the commands' flags: python docs/make_reference.py."""

import argparse
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import bhsplines as bh
from bhsplines import cli
from bhsplines.batch.results import FitDict
from bhsplines.regression.checks import Check
from bhsplines.regression.loo import Loo
from bhsplines.regression.mode_fit import RegressionMode
from bhsplines.results.fit import Fit

PAGE = Path(__file__).with_name("reference.md")
SECTIONS = {
    "Regression": "regress RegressionFit Check Loo compare posterior_mode RegressionMode "
    "HeteroskedasticRegressor",
    "Diffusions and signals": "drift DriftFit simulate_paths white_noise WhiteNoiseFit",
    "Every fit": "Fit load ReadOptions InputError DataWarning ConvergenceWarning",
    "Batches": "regress_many drift_many white_noise_many FitDict FailedFit run_config RunReport",
    "Priors": "AdaptiveSpline GaussianSpline LogSpline TruncatedSeries sample_prior plot_prior Geometric "
    "Poisson NegativeBinomial PowerLog Fixed Normal Uniform Gamma Exponential Dirichlet HalfCauchy "
    "InverseGamma",
    "Bases and distances": "bspline_basis bspline tensor_basis tensor_spline series_basis hellinger "
    "kullback_leibler kl_second_moment d2",
}
RETURNED = {
    kind.__name__: kind for kind in (Check, Loo, RegressionMode, Fit, FitDict)
}  # users never import these
WITH_METHODS = {"RegressionFit", "DriftFit", "WhiteNoiseFit", "HeteroskedasticRegressor", *RETURNED}
INTERNAL = {"estimate", "summary_rows", "marginals", "curves", "error_of_sum", "plus", "warn", "of"}


def signature(name: str, function: object) -> str:
    """Without `self`, private arguments and annotations."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    return re.sub(r"<function (\w+) at \w+>", r"\1", f"{name}{inspect.Signature(parameters)}")


def markdown(thing: object) -> str:
    """A docstring in NumPy's layout, without its examples, which the manual has."""
    text, *sections = re.split(r"\n(\w+)\n-{3,}\n", inspect.getdoc(thing) or "")
    parts = [prose(text)]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        entries = re.findall(r"^(\S.*)((?:\n +.*)*)", body, re.M)
        if title == "Returns":
            parts.append("Returns: " + prose(" ".join(about or name for name, about in entries)))
        elif title == "Raises":
            parts += [f"Raises `{name}`: {prose(about)}" for name, about in entries]
        elif title != "Examples":
            parts.append("\n".join(f"- `{name}`: {prose(about)}" for name, about in entries))
    return "\n\n".join(parts)


def prose(text: str) -> str:
    """Paragraphs on one line each, with the signs of formulas kept from turning into emphasis or tags."""
    paragraphs = (" ".join(paragraph.split()) for paragraph in text.strip().split("\n\n"))
    return re.sub(r"(`[^`]*`)|([*<])", lambda found: found[1] or "\\" + found[2], "\n\n".join(paragraphs))


def entry(name: str) -> Iterator[str]:
    thing = RETURNED.get(name) or getattr(bh, name)
    yield f"### {name}"
    is_result = name in RETURNED or name.endswith(("Fit", "Report", "Error", "Warning"))
    if not is_result:
        yield f"```\n{textwrap.fill(signature('bh.' + name, thing), 100, subsequent_indent='    ')}\n```"
    yield markdown(thing)
    owners = [kind for kind in getattr(thing, "__mro__", ()) if kind.__module__.startswith("bhsplines")]
    members = {key: None for kind in owners if kind is thing or kind is not Fit for key in vars(kind)}
    for key in members if name in WITH_METHODS else ():
        member = inspect.getattr_static(thing, key)
        is_property = isinstance(member, property | cached_property)
        if (
            key[0] != "_"
            and key not in INTERNAL
            and (is_property or inspect.isfunction(member))
            and member.__doc__
        ):
            yield f"**`{key if is_property else signature(key, member)}`**: {markdown(member)}"


def commands() -> Iterator[str]:
    """Each command's flags. One that an earlier command has explained in the same words is only named."""
    (parsers,) = (a.choices for a in cli.build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    explained = set()
    for name, parser in parsers.items():
        lines, repeated = [], []
        for action in parser._actions[1:]:
            value = action.metavar or "|".join(action.choices or ())
            flag = f"`{' '.join(filter(None, [', '.join(action.option_strings), value]))}`"
            if (flag, action.help) in explained and action.option_strings:
                repeated.append(f"`{action.option_strings[0]}`")
            else:
                lines.append(f"- {flag}: {prose(action.help or '')}".replace("%%", "%"))
            explained.add((flag, action.help))
        yield from (f"### bhsplines {name}", parser.description)
        yield "\n".join(lines + [f"- As above: {', '.join(repeated)}"] * bool(repeated))


def page() -> str:
    parts = ["# Reference", "Generated from the docstrings by `python docs/make_reference.py`."]
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *(part for name in names.split() for part in entry(name))]
    return "\n\n".join([*parts, "## Commands", *commands()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

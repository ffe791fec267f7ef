"""Priors written as in Python, for the command line and configs. The text is parsed and never run."""

import ast
import dataclasses
import inspect
from typing import Any

from bhsplines import priors
from bhsplines.errors import InputError
from bhsplines.inputs.names import shorten, suggestion

LONGEST = 5_000  # characters; far more than a prior for each of the most terms needs


def parse_spec(text: str, name: str = "prior") -> Any:
    """Build the prior or law that `text` spells; `name` is the flag or key to blame in an error.

    The text may hold calls of the priors and laws that `bhsplines` exports, with or without `bh.`, and
    numbers, quoted text, True, False, None, tuples, lists and dicts. A bare name takes its defaults.

    Examples
    --------
    >>> parse_spec("LogSpline(levels=Geometric(0.3, max_level=10))").levels
    Geometric(p=0.3, max_level=10)
    >>> list(parse_spec("{'s(x)': AdaptiveSpline}"))
    ['s(x)']
    """
    if not isinstance(text, str) or len(text) > LONGEST:
        raise InputError(f"{name} must be text of at most {LONGEST:,} characters, such as 'Normal(0, 1)'.")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            f"{name}: cannot read {shorten(text)!r}. Write it as in Python, such as Normal(0, 1)."
        ) from None
    try:
        return _value(tree)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except (RecursionError, OverflowError):
        raise InputError(
            f"{name}: {shorten(text)!r} is nested too deeply or holds too large a number."
        ) from None


def _classes() -> dict[str, type]:
    """What `bhsplines.priors` offers to users: the rest of it is for models to build on."""
    import bhsplines

    public = {name: getattr(priors, name) for name in priors.__all__ if name in bhsplines.__all__}
    return {
        name: cls for name, cls in public.items() if isinstance(cls, type) and dataclasses.is_dataclass(cls)
    }


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(None | int() | float() | str() as value):
            return value
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Constant(int() | float() as value)):
            return -value if isinstance(sign, ast.USub) else value
        case ast.Tuple(items) | ast.List(items):
            return tuple(map(_value, items))
        case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
        case ast.Name() | ast.Attribute():
            return _value(ast.Call(node, [], []))
        case ast.Call(
            ast.Name(name) | ast.Attribute(ast.Name("bh" | "bhsplines"), name), arguments, keywords
        ):
            return _build(name, arguments, keywords)
    quoted = shorten(ast.unparse(node)).removesuffix("()") if node else ""
    raise InputError(f"{quoted!r} is not allowed. Use only priors, laws, numbers and quoted text.")


def _build(name: str, arguments: list[ast.expr], keywords: list[ast.keyword]) -> Any:
    classes = _classes()
    if name not in classes:
        raise InputError(
            f"{shorten(name)!r} is not a prior or a law.{suggestion(name, classes)} Text needs quotes, and "
            f"the priors and laws are {', '.join(classes)}."
        )
    positional = [_value(argument) for argument in arguments]
    named = {keyword.arg or "**": _value(keyword.value) for keyword in keywords}
    if len(named) < len(keywords):
        raise InputError(f"{name}() takes each argument once.")
    signature = inspect.signature(classes[name])
    try:
        signature.bind(*positional, **named)
    except TypeError as error:
        raise InputError(f"{name}({', '.join(signature.parameters)}): {error}.") from None
    return classes[name](*positional, **named)

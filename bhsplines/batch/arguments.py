"""The models' Python arguments as keys of a config: which there are, and how a table supplies the rest."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import bhsplines as bh
from bhsplines import checks
from bhsplines.diffusion.api import MAX_SUBSTEPS
from bhsplines.diffusion.inputs import SECONDS
from bhsplines.errors import InputError
from bhsplines.inputs import ReadOptions
from bhsplines.inputs.cells import Role
from bhsplines.inputs.dot import spelt_out
from bhsplines.inputs.expressions import Evaluator, Expression
from bhsplines.inputs.formula import Terms, parse_formula, parse_sides
from bhsplines.inputs.names import shorten, suggestion
from bhsplines.inputs.roles import cluster_names, column_roles, lags_of, source_roles
from bhsplines.inputs.specs import parse_spec
from bhsplines.inputs.table import load
from bhsplines.priors import TruncatedSeries
from bhsplines.regression import options
from bhsplines.samplers.settings import Sampling

MODELS = ("regress", "drift", "white_noise")
OF_THE_RUN = ("data", "seed", "progress", "device", "precision")  # never one fit's own


@dataclass(frozen=True)
class FunctionOfX:
    """A known diffusion, written with a formula's arithmetic and functions."""

    expression: Expression

    @classmethod
    def parse(cls, text: str) -> "FunctionOfX":
        expression = parse_formula(f"I({text}) ~ 1")[0]
        if set(expression.columns) != {"x"}:
            raise InputError(
                f'diffusion must be a number, "constant", or a function of x such as "0.3 * sqrt(x)"; '
                f"got {shorten(text)!r}."
            )
        return cls(expression)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        table = load({"x": np.ravel(x)}, {"x": "numeric"}, None)
        return Evaluator(table, {}, learning=False)(self.expression).reshape(np.shape(x))


def refuse_unknown(table: Any, known: Collection[str], where: str) -> None:
    """Require a TOML table whose keys are all among `known`."""
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table of keys and values; got {table!r:.80}.")
    for key in table:
        if key not in known:
            raise InputError(
                f"Unknown key {shorten(key)!r} in {where}.{suggestion(key, known)} "
                f"The keys there are {', '.join(known)}."
            )


def keys(model: str) -> list[str]:
    """The arguments of the model's function that a config may give to each fit."""
    names = [name for name in inspect.signature(getattr(bh, model)).parameters if name not in OF_THE_RUN]
    return list(dict.fromkeys([*names, "read"]))


def convert(model: str, table: Mapping[str, Any]) -> dict[str, Any]:
    """TOML values as Python arguments, checked as far as they can be without the data."""
    Sampling(**{key: table[key] for key in inspect.signature(Sampling).parameters if key in table})
    converted = {key: _convert(model, key, value) for key, value in table.items()}
    if model == "regress":
        options.Options(**{key: converted[key] for key in options.HELP if key in converted})
    return converted


def columns(model: str, arguments: Mapping[str, Any]) -> dict[str, Role]:
    """The columns that each data set must have, and what they hold."""
    for name, parameter in inspect.signature(getattr(bh, model)).parameters.items():
        if parameter.default is parameter.empty and name not in (*arguments, "data"):
            raise InputError(f'The key {name!r} is missing; model = "{model}" needs it.')
    if model == "regress":
        response, terms = parse_formula(arguments["formula"])[0], sides(arguments)
        roles, cluster = column_roles(response, arguments.get("weights"), terms), arguments.get("cluster")
        return source_roles(roles, lags_of(response, terms), cluster_names(cluster), arguments.get("time"))
    if model == "white_noise" and ("coefficients" in arguments) == ("path" in arguments):
        raise InputError("Give one of the keys 'coefficients' and 'path', naming the column that holds them.")
    named = [key for key in ("x", "t", "by", "coefficients", "path") if isinstance(arguments.get(key), str)]
    return {arguments[key]: "text" if key == "by" else "numeric" for key in named}


def sides(arguments: Mapping[str, Any]) -> list[Terms]:
    """The terms of a regression's mean, and of its sigma and shape if those are given."""
    return list(parse_sides(arguments["formula"], arguments.get("sigma"), arguments.get("shape"))[1].values())


def for_table(arguments: Mapping[str, Any], data: Any, by: Collection[Any] = ()) -> dict[str, Any]:
    """The arguments, with any `.` of a formula spelt out for this table, less the columns that split it."""
    if "formula" not in arguments:
        return dict(arguments)
    taken = [*by, arguments.get("weights"), arguments.get("time"), *cluster_names(arguments.get("cluster"))]
    return {**arguments, "formula": spelt_out(arguments["formula"], data, arguments.get("read"), taken)}


def with_data(model: str, arguments: Mapping[str, Any], data: Any) -> dict[str, Any]:
    """All the arguments of the model's function, for one file or data frame."""
    if model != "white_noise":
        return {**arguments, "data": data}
    table = load(data, columns(model, arguments), arguments.get("read")).complete()
    key = "path" if "path" in arguments else "coefficients"
    return {k: v for k, v in arguments.items() if k != "read"} | {key: table.columns[arguments[key]]}


def _convert(model: str, key: str, value: Any) -> Any:
    match key:
        case _ if key in options.SPECS:
            value = (
                {k: parse_spec(v, key) for k, v in value.items()}
                if type(value) is dict
                else parse_spec(value, key)
            )
            if model != "regress":
                checks.instance(key, value, TruncatedSeries)
        case "read":
            refuse_unknown(value, inspect.signature(ReadOptions).parameters, "[read]")
            value = ReadOptions(**value)
        case "bounds" if model != "regress":
            checks.interval(key, value)
        case "substeps" if value != "auto":
            checks.integer('substeps, if not "auto",', value, most=MAX_SUBSTEPS)
        case "time_unit":
            checks.one_of(key, value, SECONDS)
        case "backwards" | "positive":
            checks.one_of(key, value, (False, True))
        case "x" | "by" | "coefficients" | "path" if not isinstance(value, str):
            raise InputError(f"{key} must be the name of a column; got {value!r:.80}.")
        case "n" | "period":
            checks.number(key, value, 0)
        case "t" if not isinstance(value, str):
            checks.number("t, if not the name of a column,", value, 0)
        case "diffusion" if isinstance(value, str):
            return value if value == "constant" else FunctionOfX.parse(value)
        case "diffusion":
            checks.number(key, value, 0)
    return value

"""Reading and checking the TOML file of a run."""

import dataclasses
import itertools
import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bhsplines import checks
from bhsplines.batch import arguments
from bhsplines.batch.arguments import refuse_unknown
from bhsplines.batch.engine import MAX_BATCH_SIZE
from bhsplines.errors import InputError
from bhsplines.inputs.dot import with_stand_in
from bhsplines.inputs.names import shorten
from bhsplines.results.output import PathLike, as_path
from bhsplines.studies.baselines import BASELINES
from bhsplines.studies.grid import Grid
from bhsplines.studies.scenarios import SCENARIOS

MOST_FITS = 5_000_000  # of a grid
ENGINE_KEYS = ("device", "precision", "batch_size")
_RUN_KEYS = ("model", "data", "group_by", "simulation", "seed", "prob", "save_fits", "progress", *ENGINE_KEYS)
_GRID_KEYS = ("truths", "sizes", "replicates", "priors", "plot")
_DRIFT_NAMES = {"value": "x", "time": "t", "step": "t"}  # as the flags of `bhsplines drift` call them


@dataclass(frozen=True)
class Config:
    """A checked config. Its data are either `patterns`, perhaps with `group_by`, or a `grid`."""

    table: Mapping[str, Any]  # as written, with the command line's overrides
    folder: Path
    model: str
    arguments: Mapping[str, Any]
    patterns: tuple[str, ...]
    group_by: tuple[str, ...]
    grid: Grid | None
    seed: int
    prob: float
    save_fits: bool
    progress: bool | str

    @property
    def engine(self) -> dict[str, Any]:
        """The options of `fit_each`."""
        return {key: self.table[key] for key in ENGINE_KEYS if key in self.table}


def read_config(path: PathLike, **overrides: Any) -> Config:
    """Read a TOML file, with `overrides` in place of its own keys. No data are read."""
    path = as_path(path)
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    try:
        return _config(table | overrides, path.absolute().parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _config(table: dict[str, Any], folder: Path) -> Config:
    if "model" not in table:
        every = [key for model in arguments.MODELS for key in arguments.keys(model)]
        refuse_unknown(table, dict.fromkeys([*_RUN_KEYS, *every, *_DRIFT_NAMES]), "the config")
        raise InputError(
            f"The key 'model' is missing. It is one of {', '.join(map(repr, arguments.MODELS))}."
        )
    checks.one_of("model", model := table["model"], arguments.MODELS)
    for alias, key in _DRIFT_NAMES.items() if model == "drift" else ():
        if alias in table and key in table:
            raise InputError(f"{alias!r} is another name for {key!r}. Give one of them.")
        table = {key if name == alias else name: value for name, value in table.items()}
    refuse_unknown(table, [*_RUN_KEYS, *arguments.keys(model)], f'a config with model = "{model}"')
    own = arguments.convert(model, {key: value for key, value in table.items() if key not in _RUN_KEYS})

    if ("data" in table) == ("simulation" in table):
        raise InputError('Give either `data`, such as "stores/*.csv", or a table [simulation], and not both.')
    if "data" in table:
        arguments.columns(model, own | {key: with_stand_in(own[key]) for key in own.keys() & {"formula"}})
    elif "group_by" in table:
        raise InputError("`group_by` splits the table that `data` names; a simulation has none.")
    checks.integer("seed", seed := table.get("seed", 0), least=0)
    checks.number("prob", prob := table.get("prob", 0.95), 0, 1)
    checks.one_of("progress", progress := table.get("progress", "auto"), ("auto", True, False))
    checks.one_of("device", table.get("device", "cpu"), ("cpu", "gpu"))
    checks.one_of("precision", table.get("precision", "float64"), ("float64", "float32"))
    checks.integer("batch_size", table.get("batch_size", 1), most=MAX_BATCH_SIZE)
    if not isinstance(save_fits := table.get("save_fits", False), bool):
        raise InputError(f"save_fits must be true or false; got {save_fits!r:.80}.")
    return Config(
        table={key: value for key, value in table.items() if key != "progress"},
        folder=folder,
        model=model,
        arguments=own,
        patterns=_texts(table, "data"),
        group_by=_texts(table, "group_by"),
        grid=_grid(table["simulation"], model, own) if "simulation" in table else None,
        seed=seed,
        prob=prob,
        save_fits=save_fits,
        progress=progress,
    )


def _several(table: Mapping[str, Any], key: str) -> tuple[Any, ...]:
    """The entries of a list, where one value stands for a list of it and a missing key for none."""
    if key not in table:
        return ()
    values = table[key] if isinstance(table[key], list) else [table[key]]
    if not values or any(isinstance(value, list | dict) for value in values) or len({*values}) < len(values):
        raise InputError(f"{key} must be one value or a list of different ones; got {table[key]!r:.80}.")
    return tuple(values)


def _texts(table: Mapping[str, Any], key: str) -> tuple[str, ...]:
    values = _several(table, key)
    if not all(isinstance(value, str) and value and "\0" not in value for value in values):
        raise InputError(f"{key} must be text in quotes, or a list of such; got {table[key]!r:.80}.")
    return values


def _grid(table: Any, model: str, shared: Mapping[str, Any]) -> Grid:
    kind = SCENARIOS[model]
    further = [field.name for field in dataclasses.fields(kind)[2:]]
    refuse_unknown(table, [*_GRID_KEYS, *further, *["baselines"] * (model == "regress")], "[simulation]")
    for key in ("truths", "sizes", "replicates"):
        if key not in table:
            raise InputError(f"The key {key!r} is missing from [simulation].")
    checks.integer("replicates", table["replicates"])

    if not isinstance(entries := table.get("priors", {"default": {}}), dict) or not entries:
        raise InputError(
            'priors must be a table from names to priors, such as {default = "AdaptiveSpline()"}.'
        )
    priors: dict[str, Any] = {}
    for name, entry in entries.items():
        entry = {"prior": entry} if isinstance(entry, str) else entry
        refuse_unknown(entry, arguments.keys(model), f"[simulation.priors.{shorten(name)}]")
        priors[name] = own = {**shared, **arguments.convert(model, entry)}
        if taken := [key for key in kind.supplies if key in own]:
            raise InputError(f"A simulation sets `{taken[0]}` itself. Leave that key out.")
    for name in _several(table, "baselines"):
        checks.one_of("Each of baselines", name, BASELINES)
        if name in priors:
            raise InputError(f"{name!r} is the name of both a prior and a baseline. Rename the prior.")
        priors[name] = None

    axes: dict[str, tuple[Any, ...]] = {"truth": _texts(table, "truths")}
    axes |= {key: _several(table, key) for key in further if key in table}
    axes["n"] = tuple(
        int(n) if isinstance(n, float) and n.is_integer() else n for n in _several(table, "sizes")
    )
    if (fits := math.prod(map(len, axes.values())) * len(priors) * table["replicates"]) > MOST_FITS:
        raise InputError(f"The grid has {fits:,} fits, and the limit is {MOST_FITS:,}. Split it.")
    scenarios = [kind(**dict(zip(axes, cell, strict=True))) for cell in itertools.product(*axes.values())]
    scores = dict.fromkeys(name for scenario in scenarios for name in scenario.score_names)
    checks.one_of("plot", plot := table.get("plot", next(iter(scores))), scores)
    return Grid(tuple(scenarios), priors, table["replicates"], plot)

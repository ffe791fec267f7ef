"""Fits as one JSON document and named numeric arrays.

A fit is a tree of dataclasses or named tuples, whose fields hold numbers, text, None, NumPy arrays, data
frames, tuples, lists, dicts, or more of them. To make a new class storable, add one line to `KINDS`.

The stored names of kinds and of their fields are the file format, and must stay readable. A class may move
or be renamed, a field with a default may be added, and anything else needs a new format version.
"""

import dataclasses
import json
import pkgutil
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bhsplines.errors import InputError
from bhsplines.inputs import Design
from bhsplines.results.storage_frames import frame_from_parts, frame_to_parts

FORMAT_VERSION = 2
KINDS = {
    "regression_fit": "bhsplines.regression.fit:RegressionFit",
    "regression_draws": "bhsplines.regression.draws:RegressionDraws",
    "shape_draws": "bhsplines.regression.draws:ShapeDraws",
    "left_out": "bhsplines.regression.draws:LeftOut",
    "attempt": "bhsplines.samplers.convergence:Attempt",
    "learnt_law": "bhsplines.likelihoods.learnt_law:LearntLaw",
    "normal_law": "bhsplines.likelihoods.laws:NormalLaw",
    "student_law": "bhsplines.likelihoods.laws:StudentLaw",
    "white_noise_fit": "bhsplines.series.fit:WhiteNoiseFit",
    "drift_fit": "bhsplines.diffusion.fit:DriftFit",
    "known_diffusion": "bhsplines.diffusion.coefficient:KnownDiffusion",
    "learnt_diffusion": "bhsplines.diffusion.coefficient:LearntDiffusion",
    "steps": "bhsplines.diffusion.inputs:Steps",
    "grid": "bhsplines.diffusion.grid:StateGrid",
    "series_basis": "bhsplines.bases:SeriesBasis",
    "convergence": "bhsplines.samplers.convergence:Convergence",
    "curve": "bhsplines.results.curve:Curve",
    "group_effects": "bhsplines.results.group_effects:GroupEffects",
    "predictor": "bhsplines.results.curve:Predictor",
    "spline_basis": "bhsplines.bases:SplineBasis",
    "unit_map": "bhsplines.bases:UnitMap",
    "exp_link": "bhsplines.priors:Exp",
    "floored_exp_link": "bhsplines.priors:FlooredExp",
    "shifted_exp_link": "bhsplines.priors:ShiftedExp",
    "bounded_link": "bhsplines.priors:Bounded",
}
DOCUMENT = "document"


def pack(fit: Any) -> dict[str, np.ndarray]:
    """The arrays of `fit`, each named by its place in the tree, and the rest as UTF-8 JSON in `DOCUMENT`."""
    arrays: dict[str, np.ndarray] = {}
    kinds = {pkgutil.resolve_name(home): kind for kind, home in KINDS.items()}

    def encode(value: Any, place: str) -> Any:
        if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufmM":
            stored = {"b": "i1", "m": "i8", "M": "i8"}.get(value.dtype.kind)
            arrays[place] = value if stored is None else value.view(stored)
            return {"kind": "array", "variable": place, "dtype": str(value.dtype)}
        if type(value) in kinds:
            names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value) if f.init]
            fields = {name: encode(getattr(value, name), f"{place}.{name}") for name in names}
            return {"kind": kinds[type(value)], "fields": fields}
        if type(value) in (tuple, list):
            items = [encode(item, f"{place}.{i}") for i, item in enumerate(value)]
            return {"kind": "tuple", "items": items} if isinstance(value, tuple) else items
        if isinstance(value, dict):  # keys may come from the data, so they never name a variable
            return {"kind": "dict", "items": encode([list(item) for item in value.items()], place)}
        if isinstance(value, pd.DataFrame):
            return {"kind": "frame", "parts": encode(frame_to_parts(value), place)}
        if isinstance(value, Design):
            return {"kind": "design", "learnt": value.to_dict()}
        raise TypeError(f"Cannot store {place}: {type(value).__name__} is not in storage_codec.KINDS.")

    document = json.dumps(encode(fit, "fit"))
    return {DOCUMENT: np.frombuffer(document.encode(), np.uint8), **arrays}


def unpack(arrays: Mapping[str, Any], version: int = FORMAT_VERSION) -> Any:
    """Undo the `pack` of this format version, from its arrays or a file's.

    Only the classes in `KINDS` can be built.
    """

    def decode(node: Any) -> Any:
        match node:
            case list():
                return [decode(item) for item in node]
            case {"kind": "array"}:
                return arrays[node["variable"]][...].view(node["dtype"])
            case {"kind": "tuple"}:
                return tuple(decode(node["items"]))
            case {"kind": "dict"}:
                return dict(decode(node["items"]))
            case {"kind": "frame"}:
                return frame_from_parts(decode(node["parts"]))
            case {"kind": "design"}:
                return Design.from_dict(node["learnt"])
            case {"kind": kind} if kind in KINDS:
                fields = {name: decode(value) for name, value in _upgraded(node, version).items()}
                return pkgutil.resolve_name(KINDS[kind])(**fields)
            case dict():
                raise InputError(
                    f"The saved fit holds a {node['kind']!r}, which this release does not know. "
                    "Upgrade bhsplines."
                )
        return node

    return decode(json.loads(arrays[DOCUMENT][...].tobytes()))


def _upgraded(node: dict[str, Any], version: int) -> dict[str, Any]:
    """A stored object's fields in the present format. Version 1 had `df`, or None, in place of `law`."""
    fields = dict(node["fields"])
    if version == 1 and node["kind"] == "regression_draws":
        df = fields.pop("df")
        normal, student = {"kind": "normal_law", "fields": {}}, {"kind": "student_law", "fields": {"df": df}}
        fields["law"] = normal if df is None else student
    return fields

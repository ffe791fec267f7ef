"""Which columns a model reads from a table, and what each must hold."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from bhsplines.errors import InputError
from bhsplines.inputs.cells import Role
from bhsplines.inputs.expressions import Expression
from bhsplines.inputs.formula import Terms
from bhsplines.inputs.lags import Lags, lags_in, sources


def column_roles(response: Expression, weights: str | None, sides: Collection[Terms]) -> dict[str, Role]:
    """Say what each column must hold. Arithmetic on a column outranks a bare use, which outranks C()."""
    roles: dict[str, Role] = dict.fromkeys(response.columns, "numeric")
    for terms in sides:
        for factor in terms.factors:
            name = factor.expression.columns[0]
            if factor.is_column:
                roles[name] = "numeric" if roles.get(name) == "numeric" else "any"
            elif factor.categorical and factor.expression.is_column:
                roles.setdefault(name, "text")
            else:
                roles.update(dict.fromkeys(factor.expression.columns, "numeric"))
        roles.update({name: "numeric" for covariate in terms.covariates for name in covariate.columns})
    for name in (name for terms in sides for name in terms.group_columns):
        roles.setdefault(name, "text")
    return roles if weights is None else roles | {weights: "numeric"}


def lags_of(response: Expression, sides: Collection[Terms]) -> Lags:
    return lags_in([response, *(expression for terms in sides for expression in terms.expressions)])


def source_roles(
    roles: Mapping[str, Role], lags: Lags, cluster: Sequence[str], time: str | None
) -> dict[str, Role]:
    """The columns to read: those of `roles` with each lag's sources in its place, and the rows' structure."""
    own: dict[str, Role] = {name: role for name, role in roles.items() if name not in lags}
    numeric: dict[str, Role] = dict.fromkeys([*sources(lags), *([] if time is None else [time])], "numeric")
    labels: dict[str, Role] = {name: "text" for name in cluster if name not in own}
    return own | labels | numeric


def cluster_names(cluster: Any) -> tuple[str, ...]:
    """The one or two columns of `cluster=`."""
    names = () if cluster is None else (cluster,) if isinstance(cluster, str) else cluster
    if (
        not isinstance(names, list | tuple)
        or not all(isinstance(name, str) for name in names)
        or len(names) > 2
    ):
        raise InputError(f"cluster must be the name of a column, or a list of two; got {cluster!r:.80}.")
    return tuple(dict.fromkeys(names))

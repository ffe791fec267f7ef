"""Which columns a model reads from a table, and what each must hold."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from bhsplines.errors import InputError
from bhsplines.inputs.cells import Role
from bhsplines.inputs.expressions import Expression
from bhsplines.inputs.formula import Terms
from bhsplines.inputs.lags import Lags, lags_in, sources


def column_roles(response: Expression, weights: str | None, sides: Collection[Terms]) -> dict[str, Role]:
    """Say what each column must hold. Arithmetic on a column outranks a bare use, which outranks C()."""
    uses = _uses(response)
    for terms in sides:
        for factor in terms.factors:
            if factor.is_column or (factor.categorical and factor.expression.is_column):
                uses.append((factor.expression.columns[0], "any" if factor.is_column else "text"))
            else:
                uses += _uses(factor.expression)
        uses += [use for expression in (*terms.covariates, *terms.offsets) for use in _uses(expression)]
    uses += [(name, "text") for terms in sides for name in terms.group_columns]
    return _strongest(uses if weights is None else [*uses, (weights, "numeric")])


def _uses(expression: Expression) -> list[tuple[str, Role]]:
    texts = expression.text_columns
    return [(name, "text" if name in texts else "numeric") for name in expression.columns]


def _strongest(uses: Iterable[tuple[str, Role]]) -> dict[str, Role]:
    roles: dict[str, Role] = {}
    for name, role in uses:
        roles[name] = max(role, roles.get(name, role), key=("text", "any", "numeric").index)
    return roles


def lags_of(response: Expression, sides: Collection[Terms]) -> Lags:
    return lags_in([response, *(expression for terms in sides for expression in terms.expressions)])


def source_roles(
    roles: Mapping[str, Role], lags: Lags, cluster: Sequence[str], time: str | None
) -> dict[str, Role]:
    """The columns to read: those of `roles` with each lag's sources in its place, and the rows' structure."""
    uses: list = [*roles.items(), *((name, "text") for name in cluster)]
    uses += [use for inner in sources(lags) for use in _uses(inner)] + [(time, "numeric")] * (
        time is not None
    )
    return _strongest(use for use in uses if use[0] not in lags)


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

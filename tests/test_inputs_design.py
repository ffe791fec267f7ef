"""Formulas and tables give the right arrays, or an error that names the cause."""

import json
import random
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bhsplines.errors import InputError
from bhsplines.inputs import Design


def make(n=120):
    rng = np.random.default_rng(0)
    i = np.arange(n)
    columns = {name: rng.uniform(1, 2, n) for name in ("y", "x", "z", "w", "prix d'été", "class", "a.b")}
    columns |= {"g": np.array(["b", "a", "c"])[i % 3], "k": np.array([10, 2])[i % 2], "flag": i % 5 < 2}
    return pd.DataFrame(columns | {"day": pd.date_range("1970-01-02", periods=n)}).set_axis(i + 100)


@pytest.fixture
def data():
    return make()


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("1", "Intercept"),
        ("0", ""),
        ("x*z - 1", "x z x:z"),
        ("(x + z + w)**2 - z:x", "Intercept x z w x:w z:w"),
        ("g + flag", "Intercept g[T.b] g[T.c] flag[T.True]"),
        ("0 + g + C(k)", "g[a] g[b] g[c] C(k)[T.10]"),
        ("C(g, reference='c')", "Intercept C(g)[T.a] C(g)[T.b]"),
        ("C(k, Treatment(10))", "Intercept C(k)[T.2]"),
        ("x:g", "Intercept x:g[a] x:g[b] x:g[c]"),
        ("x*g", "Intercept x g[T.b] g[T.c] x:g[T.b] x:g[T.c]"),
        (
            "g:flag",
            "Intercept flag[T.True] g[T.b]:flag[False] g[T.c]:flag[False] "
            "g[T.b]:flag[True] g[T.c]:flag[True]",
        ),
        ("I(x ^ 2) + np.log(z) + class + a.b", "Intercept I(x**2) np.log(z) class a.b"),
    ],
)
def test_names_and_full_rank(data, terms, names):
    design, arrays = Design.learn(f"y ~ {terms}", data)
    assert design.mean.names == tuple(names.split())
    assert not names or np.linalg.matrix_rank(arrays.mean.linear) == len(design.mean.names)


def test_values(data):
    formula = "log(y) ~ `prix d'été` + I(-x**2 / 2 + (z > 1.5)) + scale(w) + day + g + x:g"
    design, arrays = Design.learn(formula, data, sigma="1", weights="w")
    x, z, w, g = data.x, data.z, data.w, data.g
    expected = [
        x**0,
        data["prix d'été"],
        -(x**2) / 2 + (z > 1.5),
        (w - w.mean()) / w.std(),
        np.arange(1, 121),
    ]
    expected += [g == "b", g == "c", *(x * (g == level) for level in "abc")]
    assert_allclose(arrays.mean.linear, np.column_stack(expected))
    assert_allclose(arrays.y, np.log(data.y))
    assert_array_equal(arrays.weights, w)
    assert design.mean.terms["g"] == (5, 6)
    assert arrays.frame.index.equals(data.index)


def test_polynomials_are_orthonormal(data):
    linear = Design.learn("y ~ poly(x, 3)", data)[1].mean.linear[:, 1:]
    reference = np.linalg.qr(np.vander(data.x, 4, increasing=True))[0][:, 1:]
    assert_allclose(np.abs(linear.T @ reference), np.eye(3), atol=1e-9)


def test_smooths(data):
    sigma = "~ te(x, log(z), max_level=5) + s(w, by=z, period=2*np.pi)"
    design, arrays = Design.learn("y ~ s(x, by=g)", data, sigma=sigma)
    assert [smooth.label for smooth in design.mean.smooths] == ["s(x):g[a]", "s(x):g[b]", "s(x):g[c]"]
    assert design.mean.smooths[1].term == "s(x, by=g)"
    assert design.mean.names == ("Intercept", "g[T.b]", "g[T.c]")
    assert_array_equal(arrays.mean.smooths[1].by, data.g == "b")
    surface, varying = design.sigma.smooths
    assert (surface.label, surface.columns, surface.options) == (
        "te(x, log(z))",
        ("x", "z"),
        {"max_level": 5},
    )
    assert (varying.label, varying.by_level, varying.options) == ("s(w):z", None, {"period": 2 * np.pi})
    assert_allclose(arrays.sigma.smooths[0].x, np.column_stack([data.x, np.log(data.z)]))
    assert_array_equal(arrays.sigma.smooths[1].by, data.z)


@pytest.mark.parametrize(
    ("terms", "rows", "sigma"),
    [
        ("1", 120, "1"),
        ("log(x) + z + I(z**2) + g + k", 120, "s(log(x)) + s(z) + k + g"),
        ("poly(x, 2) + rare + spike", 120, "s(x) + shrink(spike) + shrink(rare)"),
        ("x + sq + miles + z", 120, "s(x) + s(z)"),
        ("sq + x + C(six, reference=2)", 120, "s(x) + shrink(C(six, reference='2'))"),
        ("x + C(id)", 120, "s(x)"),
        ("s(x, period=1)", 120, "s(x, period=1.0)"),
        ("x + s(z / w) + s(class / 2)", 50, "s(z / w) + I(class / 2) + x"),
        ("x + z", 25, "x"),
        ("0 + k + I(12 - k2)", 120, "k"),
    ],
)
def test_default_sigma(terms, rows, sigma):
    data = make(rows).assign(rare=["a"] + ["b"] * (rows - 1), spike=np.arange(rows) // (rows - 2))
    data = data.assign(sq=(data.x - data.x.mean()) ** 2, miles=(data.x / 1.609).round(3))
    data = data.assign(six=np.arange(rows) % 6, id=np.arange(rows) // 2)
    assert Design.learn(f"y ~ {terms}", data.assign(k2=data.k))[0].sigma.text == sigma


def test_a_saved_design_gives_the_same_rows_from_any_source(data, tmp_path):
    formula = "scale(y) ~ poly(x, 2) + center(z) + C(k) + flag + g + day + C(w > 1.5)"
    design, arrays = Design.learn(formula, data, sigma="s(x, by=C(k))")
    restored = Design.from_dict(json.loads(json.dumps(design.to_dict())))
    assert restored == design
    new = data.iloc[5:7]
    new.to_csv(tmp_path / "new.csv")
    for source in (new, new.astype({"k": float}), new.to_dict("list"), tmp_path / "new.csv"):
        again = restored.apply(restored.table(source, parts=("y", "mean")), parts=("y", "mean"))
        assert_allclose(again.mean.linear, arrays.mean.linear[5:7])
        assert_allclose(again.y, arrays.y[5:7])
    assert restored.apply(new[["x", "k"]], parts=("sigma",)).mean is None
    assert restored.apply(new.iloc[:0]).mean.linear.shape == (0, len(design.mean.names))
    for change in ({"sigma": "open('f')"}, {"levels": {"mean": {}, "sigma": {}}}, {"kinds": 1}):
        with pytest.raises(InputError):
            Design.from_dict(design.to_dict() | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"g": "bb"}, r"'bb' in row 100.*Did you mean 'b'"),
        ({"x": np.nan}, "'x' is missing in row 100"),
        ({"x": "a"}, "not a number"),
        ({"day": 3.0}, "held dates"),
    ],
)
def test_bad_new_rows(data, change, message):
    with pytest.raises(InputError, match=message):
        Design.learn("y ~ x + g + day", data)[0].table(data.iloc[:1].assign(**change))


def test_a_column_is_a_number_on_one_side_and_categories_on_the_other(data, tmp_path):
    data.to_csv(tmp_path / "a.csv")
    design = Design.learn("y ~ k", tmp_path / "a.csv", sigma="C(k)")[0]
    assert (design.mean.names[1], design.sigma.names[1]) == ("k", "C(k)[T.10]")


def test_dropping_and_copying(data):
    data.loc[101, "x"], data.loc[102, "y"], data.loc[103, "g"], data["z"] = np.nan, np.inf, None, np.nan
    before = data.copy()
    arrays = Design.learn("y ~ x + g", data, missing="drop")[1]
    assert (arrays.dropped, arrays.frame.index[:2].tolist()) == (3, [100, 104])
    pd.testing.assert_frame_equal(data, before)
    y = np.array([1.0, 2, 4, 8])
    arrays = Design.learn("y ~ 1", {"y": y})[1]
    y[:] = 0
    assert arrays.y.tolist() == arrays.frame.y.tolist() == [1, 2, 4, 8]


@pytest.mark.parametrize(
    ("column", "names"),
    [
        (["1.5", "2", "3.25", "4"] * 2, ("x",)),
        ([Decimal(i) for i in range(8)], ("x",)),
        (pd.array(range(8), dtype="Int64"), ("x",)),
        (["a", "a", "\u00e9", "e\u0301"] * 2, ("x[T.\u00e9]",)),
        (["10", "9"] * 4, ("x[T.10]",)),
        (pd.Categorical(["low", "high"] * 4, ["unused", "low", "high"]), ("x[T.high]",)),
    ],
)
def test_column_types(column, names):
    assert Design.learn("y ~ x", {"y": np.arange(8), "x": column})[0].mean.names[1:] == names


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ flags", {}, "Did you mean 'flag'"),
        ("y ~ gap", {}, "'gap' is missing in row 101"),
        ("y ~ stray", {}, "'oops' in row 101"),
        ("y ~ log(k - 2)", {}, r"log\(k - 2\) is undefined or infinite in rows 101, 103.*k is 2"),
        ("y ~ I(x * 9**9**9)", {}, "undefined or infinite"),
        ("one ~ x", {}, "response 'one' is constant"),
        ("g ~ x", {}, "must hold numbers"),
        ("y ~ s(one)", {}, "'one' is constant"),
        ("y ~ s(g)", {}, "must hold numbers"),
        ("y ~ x + x", {}, "twice"),
        ("y ~ te(x, z) + te(z, x)", {}, "twice"),
        ("y ~ te(x, z, w, k)", {}, "limit"),
        ("y ~ s(x, by=C(z))", {}, "Too many smooth terms"),
        ("y ~ C(x):C(z):C(w)", {}, "Too many coefficients"),
        ("y ~ C(x)", {}, "Too few rows"),
        ("y ~ x**2", {}, r"I\(x\*\*2\)"),
        ("y ~ s(x, k=10)", {}, "no option 'k'"),
        ("y ~ s(x):g", {}, "by="),
        ("y ~ lg(x)", {}, "Did you mean 'log'"),
        ("y ~ __import__('os')", {}, "__import__"),
        ("y ~ I(x[0])", {}, r"I\(x\[0\]\)"),
        ("y ~ x.sum()", {}, "x.sum"),
        ("y ~ " + "(" * 500, {}, "nested"),
        ("y + z ~ x", {}, "response"),
        ("x", {}, "response ~ terms"),
        ("y ~ x", {"sigma": "s(y)"}, "cannot also be a covariate"),
        ("y ~ x", {"sigma": "0 + x"}, "intercept"),
        ("y ~ x", {"weights": "flag"}, "positive.*rows 102, 103"),
        ("y ~ x", {"missing": "omit"}, "'raise' or 'drop'"),
    ],
)
def test_refusals_name_the_cause(data, formula, options, message):
    kept = data.index != 101
    data = data.assign(one=1, gap=data.x.where(kept), stray=data.x.astype(object).where(kept, "oops"))
    with pytest.raises(InputError, match=message):
        Design.learn(formula, data, **options)


def assert_finite_or_refused(formula, data, **options):
    with suppress(InputError):
        design, arrays = Design.learn(formula, data, **options)
        again = Design.from_dict(json.loads(json.dumps(design.to_dict()))).apply(arrays.frame)
        assert_array_equal(again.mean.linear, arrays.mean.linear)
        for side in (arrays.mean, arrays.sigma):
            assert all(np.isfinite(values).all() for values in (side.linear, *(s.x for s in side.smooths)))


def test_arbitrary_formulas(data):
    rng = random.Random(1)
    leaves = [
        "x",
        "z",
        "g",
        "k",
        "flag",
        "day",
        "0",
        "1",
        "2",
        "1e308",
        "'a'",
        "`prix d'été`",
        "np.pi",
        "True",
    ]
    shapes = [
        "{} + {}",
        "{} - {}",
        "{}:{}",
        "{}*{}",
        "({})**{}",
        "{} / {}",
        "{} < {}",
        "-{}",
        "({})",
        "{}({})",
    ]
    shapes += [f"{name}({{}})" for name in ("s", "C", "I", "log", "scale", "center", "exp")]
    shapes += ["te({}, {})", "s({}, by={})", "poly({}, {})", "C({}, ref={})", "s({}, period={})", "C({}, {})"]

    def grow(depth):
        if not depth or rng.random() < 0.3:
            return rng.choice(leaves)
        return rng.choice(shapes).format(grow(depth - 1), grow(depth - 1))

    for _ in range(2500):
        text = grow(3)
        if rng.random() < 0.3:
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice("()~`'\",=*.[\\\n\0é#") + text[at + rng.randrange(2) :]
        assert_finite_or_refused(f"y ~ {text}", data)


def test_arbitrary_tables():
    rng = random.Random(2)
    cells = [
        1,
        2.5,
        -3,
        0,
        1e308,
        10**30,
        np.nan,
        np.inf,
        None,
        pd.NA,
        "a",
        "b",
        "",
        "1,5",
        "2",
        True,
        False,
        1j,
    ]
    cells += [
        pd.Timestamp("2024-01-01"),
        pd.Timestamp("2024-01-02", tz="UTC"),
        pd.Timedelta(1),
        b"\xff",
        [1],
        {},
    ]
    for _ in range(400):
        n = rng.choice([0, 1, 12, 12, 12, 12])
        data = {"y": np.arange(n), "x": rng.choices(rng.sample(cells, rng.randint(1, 3)), k=n)}
        formula = rng.choice(["y ~ x", "y ~ C(x)", "y ~ s(x)", "x ~ y", "y ~ scale(x)", "y ~ poly(x, 1)"])
        assert_finite_or_refused(formula, data, missing=rng.choice(["raise", "drop"]))


@pytest.mark.parametrize(("term", "ours"), [("factor(x)", "C"), ("pb(x)", "s")])
def test_functions_of_r_point_to_ours(term, ours):
    with pytest.raises(InputError, match=f"Did you mean '{ours}'"):
        Design.learn(f"y ~ {term}", {})


def test_polars_keeps_its_categories_and_their_order():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame(
        {
            "y": np.arange(8.0) ** 2,
            "size": pl.Series(["small", "large"] * 4, dtype=pl.Enum(["small", "large"])),
            "dose": pl.Series(["2.5"] * 4 + ["0.5"] * 4, dtype=pl.Categorical),
        }
    )
    design, arrays = Design.learn("y ~ size + dose", frame, sigma="1")
    assert design.mean.names == ("Intercept", "size[T.large]", "dose[T.2.5]")
    np.testing.assert_array_equal(design.apply(frame).mean.linear, arrays.mean.linear)

"""The dot, offsets, comparisons with text, sigma by category, empty cells, and more kinds of file."""

import warnings

import numpy as np
import pandas as pd
import pytest

import bhsplines as bh
from bhsplines.inputs import Design, read_table

pytestmark = pytest.mark.filterwarnings("ignore::bhsplines.DataWarning")


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 300
    table = pd.DataFrame(
        {"x": rng.normal(size=n), "g": rng.choice(list("abc"), n), "h k": rng.choice(["u", "v"], n)}
    )
    table["w"] = rng.uniform(1, 9, n)
    return table.assign(y=table.x + 3 * table.w + np.where(table.g == "b", 3, 1) * rng.normal(size=n))


def test_a_dot_is_the_columns_with_no_other_job(data, tmp_path):
    data.to_csv(file := tmp_path / "data.csv")  # with an unnamed first column
    for source in (data, file, data.to_dict("list")):
        assert Design.learn("log(y + 9) ~ .", source, weights="w")[0].formula == "log(y + 9) ~ x + g + `h k`"
    names = Design.learn("y ~ (. - x)**2 + s(x) + offset(w)", data)[0].mean.names
    assert names == Design.learn("y ~ g * `h k`", data)[0].mean.names
    assert Design.learn("y ~ . | g", data, cluster="h k")[0].mean.names == ("x", "w")
    for fits in (bh.regress_many("y ~ .", data, by="g"), bh.regress_many("y ~ .", data.groupby("g"))):
        assert fits["a"].design.formula == "y ~ x + `h k` + w"
    (tmp_path / "run.toml").write_text(
        'model = "regress"\ndata = "data.csv"\ngroup_by = "g"\nformula = "y ~ ."'
    )
    bh.run_config(tmp_path / "run.toml", tmp_path / "out")
    assert len(pd.read_csv(tmp_path / "out/summary.csv")) == 3 * 4


def test_a_dot_keeps_a_column_that_differs_from_the_response_in_case(data):
    assert Design.learn("y ~ .", data[["x", "y"]].assign(Y=data.w))[0].formula == "y ~ x + Y"
    assert Design.learn("Y ~ .", data[["x", "y"]])[0].formula == "Y ~ x"


def test_a_column_with_another_job_may_be_removed_and_a_saved_formula_is_not_judged(data):
    design = Design.learn("y ~ . - w - g - `h k`", data, weights="w")[0]
    assert design.mean.names == ("Intercept", "x")
    assert Design.from_dict(design.to_dict() | {"formula": "y ~ x - X"}).mean.names == design.mean.names
    assert bh.regress_many("y ~ . - g", data, by="g", sigma="1")["a"].design.mean.columns == ("x", "h k", "w")


def test_an_identifier_under_a_dot_is_named(data):
    with pytest.raises(bh.InputError, match="'id' has 300 categories"):
        Design.learn("y ~ .", data.assign(id=[f"p{i}" for i in data.index]))


@pytest.mark.parametrize(
    "fit",
    [
        lambda formula, data: bh.regress(formula, data, sigma="g"),
        lambda formula, data: bh.regress(formula, data, sigma="g", errors="normal"),
        lambda formula, data: bh.regress(f"{formula} | g", data, sigma="g"),
        lambda formula, data: bh.regress_many(formula, [data], sigma="g")[0],
    ],
)
def test_an_offset_is_taken_off_the_response_and_put_back_in_predictions(data, fit):
    one, other = fit("y ~ x + offset(3 * w)", data), fit("I(y - 3 * w) ~ x", data)
    pd.testing.assert_frame_equal(one.summary(), other.summary())
    np.testing.assert_allclose(one.predict()["upper"], other.predict()["upper"] + 3 * data.w, rtol=1e-5)
    np.testing.assert_allclose(one.residuals(), other.residuals(), atol=1e-9)
    assert one.loo().elpd == pytest.approx(other.loo().elpd)
    pd.testing.assert_frame_equal(one.check().coefficients, other.check().coefficients)


def test_columns_are_compared_with_text(data, tmp_path):
    odd = data.assign(
        g=data.g.replace("c", "it's \\ ** 2"), day=pd.date_range("2020-01-01", periods=len(data))
    )
    odd.to_csv(tmp_path / "odd.csv", index=False)
    formula = """y ~ I(g == 'a') + I("it's \\ ** 2" != g) + I(day >= '2020-03-01')"""
    fit = bh.regress(formula, tmp_path / "odd.csv")
    expected = np.c_[data.g == "a", data.g != "c", np.arange(len(data)) >= 60]
    np.testing.assert_array_equal(
        Design.from_dict(fit.design.to_dict()).apply(odd).mean.linear[:, 1:], expected
    )
    assert sorted(fit.effects("g").index) == ["g[T.a]", "g[T.it's \\ ** 2]"]
    assert Design.learn("I(g == 'a') ~ x", data)[1].y.tolist() == (data.g == "a").tolist()


@pytest.mark.parametrize(
    ("formula", "sigma", "message"),
    [
        ("y ~ I(g == 'A')", None, "Did you mean 'a'"),
        ("y ~ I(g < 'b')", None, "not a number"),
        ("y ~ x:offset(w)", None, "stands by itself"),
        ("y ~ x", "offset(w)", "weights="),
        ("y ~ x", "0 + x", "needs a category"),
        ("y ~ . - rowname", None, "removes 'rowname'"),
        ("y ~ . - W", None, "Did you mean 'w'"),
        ("y ~ . - C(g)", None, r"removes 'C\(g\)'"),
        ("y ~ x * w - W", None, "Did you mean 'w'"),
        ("y ~ x", "x * g - x:G", "Did you mean 'x:g'"),
        ("y ~ I(g == True)", None, "in quotes: 'True'"),
        ("y ~ I((x > 0) | (w > 2))", None, "for either"),
        ("y ~ I(x > 0 and w > 2)", None, "for both"),
        ("y ~ I(g in ['a', 'b'])", None, "for any of some categories"),
        (". ~ x", None, "not for the response"),
        ("y ~ x + I(2 * x) + C(g):`h k`", "1", "collinear"),
    ],
)
def test_refusals(data, formula, sigma, message):
    with pytest.raises(bh.InputError, match=message):
        bh.regress(formula, data.query("g != 'c' or `h k` == 'u'"), sigma=sigma)


def test_sigma_without_an_intercept_reports_each_category(data):
    fit = bh.regress("y ~ x + w", data, sigma="0 + g")
    table = fit.sigma_summary()
    assert table.index.tolist() == ["g[a]", "g[b]", "g[c]"]
    np.testing.assert_allclose(table["mean"], np.log(fit.sigma({"g": list("abc")})).mean((0, 1)))


@pytest.mark.parametrize("cell", [("c", "v"), ("a", "v"), ("a", "u")])
def test_an_empty_cell_is_left_out_and_named(data, cell, tmp_path):
    rows = data[(data.g != cell[0]) | (data["h k"] != cell[1])]
    bh.regress("y ~ g * `h k`", rows, sigma="g * `h k`").save(tmp_path / "fit.nc")
    fit = bh.load(tmp_path / "fit.nc")
    assert len(fit.summary().dropna()) == len(fit.summary()) == 5
    assert f"g = {cell[0]} and h k = {cell[1]}" in fit.notes[0] and "g[T.c]:h k[T.v]" in fit.notes[0]
    np.testing.assert_allclose(
        fit.predict()["mean"], rows.groupby(["g", "h k"]).y.transform("mean"), atol=0.3
    )
    with pytest.raises(bh.InputError, match=f"has g = {cell[0]} and h k = {cell[1]}. The fit cannot predict"):
        fit.predict(data)


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.bz2", "tsv.xz", "zip", "dta", "dta.gz"])
def test_other_files_read_as_a_plain_one(data, tmp_path, suffix):
    table, file = data[["x", "g"]], tmp_path / f"data.{suffix}"
    table.to_stata(file) if "dta" in suffix else table.to_csv(file, sep=";", decimal=",")
    pd.testing.assert_frame_equal(read_table(file, ["x", "g"]), read_table(table, ["x", "g"]))
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(bh.InputError, match="Cannot read"):
        read_table(file, ["x"])


def test_statas_labels_and_missing_codes(tmp_path):
    table = pd.DataFrame({"size": [3, 1, 2, 1], "age": [30, 99, 41, 77], "union": [0, 1, 1, 0]}, dtype="int8")
    labels = {
        "size": {1: "small", 2: "medium", 3: "large"},
        "age": {99: "refused"},
        "union": {0: "no", 1: "yes"},
    }
    table.to_stata(file := tmp_path / "data.dta", write_index=False, value_labels=labels)
    file.write_bytes(file.read_bytes().replace(bytes([1, 77, 0]), bytes([1, 103, 0])))  # 103 is the code .b
    with pytest.warns(bh.DataWarning, match="'refused'"):
        found = read_table(file, list(table), numeric=["union"])
    assert found["size"].cat.categories.tolist() == ["small", "medium", "large"]
    np.testing.assert_array_equal(found[["age", "union"]].T, [[30, 99, 41, np.nan], [0, 1, 1, 0]])
    told = read_table(file, ["age"], options=bh.ReadOptions(na_values=["refused"]))
    np.testing.assert_array_equal(told["age"], [30, np.nan, 41, np.nan])


def test_labelled_codes_read_as_numbers_are_named_and_repeated_labels_stay_apart(tmp_path):
    table = pd.DataFrame({"score": [*range(11), 99], "job": [1, 8, 9] * 4, "union": [0, 1] * 6})
    labels = {
        "score": {i: f"{i} points" for i in range(11)} | {99: "refused"},
        "job": {1: "clerk", 8: "other", 9: "other"},
        "union": {0: "no", 1: "yes"},
    }
    table.to_stata(file := tmp_path / "data.dta", write_index=False, value_labels=labels)
    with pytest.warns(bh.DataWarning, match="99 = 'refused'"):
        read_table(file, ["score"], numeric=["score"])
    with warnings.catch_warnings(action="error"):
        found = read_table(file, ["job", "union"], numeric=["union"])
    assert found["job"][:3].tolist() == ["clerk", "other (8)", "other (9)"]
    told = read_table(file, ["job"], options=bh.ReadOptions(na_values=["other"]))
    assert told["job"].dropna().tolist() == ["clerk"] * 4

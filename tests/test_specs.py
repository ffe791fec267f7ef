import pytest

import bhsplines as bh
from bhsplines.inputs.specs import parse_spec


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "GaussianSpline(lower=0.05, upper=3, levels=Geometric(0.3, max_level=10))",
            bh.GaussianSpline(lower=0.05, upper=3, levels=bh.Geometric(0.3, max_level=10)),
        ),
        (" bh.Uniform(-1e1, +2.5)\n", bh.Uniform(-10, 2.5)),
        ("AdaptiveSpline", bh.AdaptiveSpline()),
        ("GaussianSpline(link='probit', levels=None)", bh.GaussianSpline(link="probit")),
        (
            "{'s(a)': LogSpline(coefficients=Gamma(2, 1))}",
            {"s(a)": bh.LogSpline(coefficients=bh.Gamma(2, 1))},
        ),
        ("{'x': [0, 1]}", {"x": (0, 1)}),
    ],
)
def test_a_spec_means_what_it_means_in_python(text, expected):
    assert parse_spec(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("GausianSpline()", "Did you mean 'GaussianSpline'"),
        ("GaussianSpline(link=probit)", "Text needs quotes"),
        ("Normal(0)", r"Normal\(mean, sd\): missing .* 'sd'"),
        ("Normal(0, 1, sigma=2)", "unexpected keyword argument 'sigma'"),
        ("Normal(mean=0, mean=1, sd=1)", "once|cannot read"),
        ("Normal(0, -1)", "sd must be a number above 0"),
        ("Normal(0, 1", "cannot read"),
        ("", "cannot read"),
        ("Term()", "not a prior or a law"),
        ("Normal(0, 9**9**9)", "not allowed"),
        ("Normal(*[0, 1])", "not allowed"),
        ("Normal(**{'mean': 0, 'sd': 1})", "Normal"),
        ("Normal.__init__", "not allowed"),
        ("{**{}}", "not allowed"),
        pytest.param("Normal(0, 1" + "0" * 400 + ")", "too large", id="huge"),
        pytest.param("[" * 2000 + "]" * 2000, "cannot read", id="deep"),
        pytest.param("1" * 6000, "at most", id="long"),
        (3, "must be text"),
    ],
)
def test_a_bad_spec_is_refused_with_its_flag(text, message):
    with pytest.raises(bh.InputError, match=f"^--prior.*({message})"):
        parse_spec(text, "--prior")


def test_a_spec_is_never_run(tmp_path):
    target = tmp_path / "made"
    for text in (f"open({str(target)!r}, 'w')", f"Normal(0, __import__('os').mkdir({str(target)!r}))"):
        with pytest.raises(bh.InputError):
            parse_spec(text)
    assert not target.exists()

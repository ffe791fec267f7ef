"""A file as people save it reads like the clean one, or the message names the cell and the option."""

import random
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bhsplines.errors import InputError
from bhsplines.inputs import ReadOptions, read_table

CLEAN = "coût,x,town\n1234.5,1,Köln\n-0.25,2,São Paulo\n17,3,None\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
EXPECTED = {"coût": [1234.5, -0.25, 17], "x": [1, 2, 3], "town": ["Köln", "São Paulo", "None"]}

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning", "error::FutureWarning")


@pytest.fixture
def read(tmp_path):
    def read(content, columns=("y", "x"), **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, columns, options=ReadOptions(**options))

    return read


SAVINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": " " + CLEAN.replace(",", "   ").replace("São Paulo", '"São Paulo"'),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\u202f234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "bom": CLEAN.encode("utf-8-sig"),
    "cp1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "coût by x and town,,\n,,\nExported,today\n\n" + CLEAN,
    "comments": "# coût,x,town\n" + CLEAN.replace("\n17", '\n# a "note, or two\n17'),
    "numpy header": "# " + CLEAN,
    "empty rows": CLEAN.replace("\n17", "\n\n  \n17") + ",,\n,,\n",
    "header case": CLEAN.replace("coût,x,town", " COÛT , X,Town "),
    "padding": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "dashes": CLEAN.replace("town\n", "town\n-,-,---\n"),
    "wrapped header": CLEAN.replace("town\n", '"\ntown","a\nnote"\n'),
    "title with a lone quote": '"Costs\n' + CLEAN,
    "separator after each row": CLEAN.replace("\n", ",\n").replace("town,", "town"),
    "excel hint": "sep=;\n" + EUROPEAN,
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_savings_read_alike(read, saving):
    assert read(SAVINGS[saving], EXPECTED).to_dict("list") == EXPECTED


def test_parquet_and_workbooks(tmp_path):
    frame = pd.DataFrame(EXPECTED).assign(day=pd.date_range("2024-01-01", periods=3))
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_feather(tmp_path / "a.feather")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"notes": ["x"]}).to_excel(book, sheet_name="notes")
        frame.to_excel(book, sheet_name="data", startrow=2, startcol=1, index=False)
    for name in ("a.parquet", "a.feather", "a.xlsx"):
        assert read_table(tmp_path / name, frame.columns).to_dict("list") == frame.to_dict("list")


def test_pandas_types_survive_in_a_process_that_has_not_met_them(tmp_path):
    frame = pd.DataFrame(
        {
            "month": pd.PeriodIndex(["2020-01", None, "2020-03"], freq="M"),
            "band": pd.interval_range(0, 3),
            "count": pd.array([1, None, 3]),
            "flag": pd.array([True, None, False]),
            "size": pd.Categorical(["S", "L", "S"], ["S", "L"], ordered=True),
            "zoned": pd.date_range("2020-01-01", periods=3, tz="Asia/Tokyo"),
            "wait": pd.to_timedelta([1, 2, 3], "D"),
        }
    )
    files = [tmp_path / "a.parquet", tmp_path / "a.feather"]
    frame.set_index("month").to_parquet(files[0])
    frame.to_feather(files[1])
    code = f"""import sys; from bhsplines.inputs import read_table
for file in sys.argv[1:]: read_table(file, {list(frame)}).to_pickle(file + ".pickle")"""
    subprocess.run([sys.executable, "-c", code, *files], check=True, cwd=Path(__file__).parents[1])
    for file in files:
        found = pd.read_pickle(f"{file}.pickle")
        assert found["month"][0] == pd.Timestamp("2020-01-01")
        pd.testing.assert_frame_equal(found, read_table(frame, frame.columns))
    backed_by_arrow = pd.read_feather(files[1], dtype_backend="pyarrow")
    pd.testing.assert_frame_equal(read_table(backed_by_arrow, ["month", "band"]), found[["month", "band"]])


@pytest.mark.parametrize("kind", ["csv", "dta", "parquet", "xlsx"])
def test_a_zip_archive_is_read_as_the_file_it_holds(tmp_path, kind):
    frame, file, path = pd.DataFrame({"y": [1.5, 2.5]}), tmp_path / f"a.{kind}", tmp_path / "b.ZIP"
    getattr(frame, "to_" + {"dta": "stata", "xlsx": "excel"}.get(kind, kind))(file)
    with zipfile.ZipFile(path, "w") as archive:
        archive.mkdir("survey")
        archive.write(file, f"survey/{file.name}")
        archive.writestr(f"__MACOSX/survey/._{file.name}", "")
    pd.testing.assert_frame_equal(read_table(path, ["y"]), frame)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", "y\n1\n")
    with pytest.raises(InputError, match=r"'other\.csv'\. Extract"):
        read_table(path, ["y"])


@pytest.mark.parametrize("sep", ["\t", " ", ",", ";"])
@pytest.mark.parametrize("names", [("1", "2"), ("Mazda RX4", "Valiant")])
@pytest.mark.parametrize("notes", [("", ""), ('"a\nb"', ""), ("NA", "NA")])
def test_the_row_names_of_r_shift_no_column(read, sep, names, notes):
    rows = [['"x"', '"y"', '"note"'], [f'"{names[0]}"', "1.5", "7", notes[0]]]
    rows += [[f'"{names[1]}"', "", "8", notes[1]]]
    table = read("".join(sep.join(row) + "\n" for row in rows))
    np.testing.assert_array_equal(table[["x", "y"]], [[1.5, 7], [np.nan, 8]])


def test_wide_rows_and_long_cells(read):
    names = [f"measurement_{i:06}" for i in range(7_500)]
    rows = [names, *([str(i + np.pi / 10)] * len(names) for i in range(2))]
    assert read("\n".join(map(",".join, rows)), names[-1:]).iloc[1, 0] == 1 + np.pi / 10
    assert read("y;x;essay\n" + f"1;2;{'a' * 140_000}\n" * 3)["x"].tolist() == [2, 2, 2]


def test_two_matching_sheets_need_a_choice(tmp_path):
    path = tmp_path / "a.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"y": [1]}).to_excel(book, sheet_name="old")
        pd.DataFrame({"y": [1.125, "2,5"]}).to_excel(book, sheet_name="new")
    with pytest.raises(InputError, match=r"'old', 'new'.*option sheet"):
        read_table(path, ["y"])
    for sheet in ("new", 1, "1"):
        assert read_table(path, ["y"], options=ReadOptions(sheet=sheet))["y"].tolist() == [1.125, 2.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("y;x\n900;1\n1.200;2\n", r"'1\.200' in line 3.*option decimal"),
        ('y,x\n900,1\n"1,200",2\n', r"'1,200' in line 3.*option decimal"),
        ("y;x\n1,5;1\n2,5;2\n3.5;3\n", r"'3\.5' in line 4.*decimal mark"),
        ("y,x\n01/02/2024,1\n03/02/2024,2\n", r"'01/02/2024' in line 2.*dayfirst"),
        ("y,x\n24-01-15,1\n24-01-16,2\n", "dayfirst"),
        ("y,x\n2024-01-02,1\n2024-13-02,2\n", r"'2024-13-02' in line 3.*not a date"),
        ("Title\n\ny,x\n1,1\n\nabout 2,2\n3,3\n", r"'about 2' in line 6 of data\.csv"),
        ("y,x\n$5,1\n$6,2\n", r"'\$5' in line 2"),
        ("y,x\n(5),1\n(6.5),2\n7,3\n", r"'\(5\)' in line 2"),
        ("y,x\n5-,1\n6.5-,2\n7,3\n", "'5-' in line 2"),
        ("y,x\n1,1\n2\0,2\n", "NUL character in line 3"),
        ("y,x\n1,1\n#DIV/0!,2\n3,3\n", r"'#DIV/0!' in line 3"),
        ("y,x\n1,1\n####,2\n3,3\n", "'####' in line 3"),
        ("id,y,x\n" + "a,1,1\n" * 30 + "Mean:,1,1\nSD,0,0\n", r"'Mean:' \(line 32"),
        ("y,x\n01-Jan-70,1\n01-Jan-50,2\n", r"'01-Jan-50' in line 3.*century"),
        ("y,x\n13/01/68,1\n13/01/69,2\n", r"'13/01/68' in line 2.*century"),
        ("y\tx\n1\t1.5\t\n2\t2.5\t\n", "row names, such as '1'.*option row_names"),
        ('"y","x"\n"1","1.5",\n"2","2.5",\n', "option row_names"),
        ("y,x\n1,5,7\n2,5,8\n", "2 fields, unlike lines 2, 3"),
        ("y,x\n1,234.5,1\n2,2\n", "2 fields, unlike line 2"),
        ("y,x\n1,1\n1,5,2,5\n", "line 3"),
        ("y x\n1 1\n2\n", "2 fields, unlike line 3"),
        ("y,x,x\n1,2,3\n", "2 columns of data.csv are named 'x'"),
        ("y,xx\n1,2\n", "Did you mean 'xx'"),
        ("", "empty"),
        (b"\x00\x01\x02\xff", "option encoding"),
    ],
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("y;x\n900;1\n1.200;2\n", {"decimal": ","}, [900, 1200]),
        ("y;x\n900;1\n1.200;2\n", {"decimal": "."}, [900, 1.2]),
        ("y,x\n900,1\n1.200,2\n", {"thousands": "."}, [900, 1200]),
        ("y,x\n900,1\n1.200,2\n", {}, [900, 1.2]),
        ("y,x\n-999,1\n5,2\n", {"na_values": ["-999"]}, [np.nan, 5]),
        ("y,x\nNA,1\n#N/A,2\n.,3\n,4\nnull,5\n6,6\n", {}, [np.nan] * 5 + [6]),
        ("y\tx\n1\t1.5\t\n2\t2.5\t\n", {"row_names": True}, [1.5, 2.5]),
        ("y\tx\n1\t1.5\t\n2\t2.5\t\n", {"row_names": False}, [1, 2]),
        ("    y x\na 1.5 1\nb  20 2\n", {"row_names": True}, [1.5, 20]),
        ("y\tx\nTP53\t1.5\t1\nBRCA1\t2.5\t1\n", {}, [1.5, 2.5]),
        ("y x\n1 1.5 1\n2 2.5 1\n", {}, [1.5, 2.5]),
        ('"y"\n"1" 100\n"2" 200\n', {}, [100, 200]),
        ("y:x\n1:2\n", {"sep": ":"}, [1]),
        ("y\n1,5\n\n2,25\n\n", {}, [1.5, np.nan, 2.25]),
        ("y,x\n0.00000000000000000012345,1\n", {}, [1.2345e-19]),
    ],
)
def test_numbers(read, content, options, expected):
    np.testing.assert_allclose(read(content, ["y"], **options)["y"], expected, rtol=1e-15)


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ("2024-02-01", "2024-02-13 18:00", {}),
        ("2024/2/1", "2024-02-13T19:00:00+01:00", {}),
        ("1.2.2024", "13.02.2024 18:00", {}),
        ("2/1/2024", "2/13/2024 6:00 PM", {}),
        ("01/02/24", "13/02/24 18:00", {"dayfirst": True}),
        ("1 Feb 2024", "February 13, 2024 18:00", {}),
        ("2024M02", "2024-02-13 19:00 GMT+1", {}),
        ("2024/02", "13 Feb 2024 13:00 UTC-05:00", {}),
        ("2/2024", "13FEB2024 18:00", {}),
        ("01-Feb-24", "13-Feb-24 18:00", {}),
    ],
)
def test_dates(read, first, second, options):
    dates = read(f"y;x\n{first};1\nNA;2\n{second};3\n", **options)["y"]
    assert dates.tolist() == [pd.Timestamp("2024-02-01"), pd.NaT, pd.Timestamp("2024-02-13 18:00")]


def test_short_years_do_not_depend_on_today_or_on_the_spelling(read):
    for cells in ("01-Jan-69,1\n01-Jan-39,2", "1/1/69,1\n1/1/39,2"):
        assert read(f"y,x\n{cells}", dayfirst=True)["y"].dt.year.tolist() == [1969, 2039]


def test_quarters_are_their_first_days(read):
    found = read("y\n1900Q1\n1900q2\n1900-Q3\n1900Q4\n", ["y"])["y"]
    assert found.tolist() == pd.date_range("1900", periods=4, freq="QS").tolist()


def test_fiscal_years_are_not_months(read):
    for years in (["2004/05", "2005/06"], ["2004-05", "2005-06"]):
        assert read("y\n" + "\n".join(years), ["y"])["y"].tolist() == years


def test_another_column_settles_the_decimal_mark(read):
    assert read("y;x\n900;1,5\n1.200;2\n")["y"].tolist() == [900, 1200]


def test_a_total_row_is_refused(read):
    with pytest.raises(InputError, match="line 4"):
        read("id,y,x\na,1,2\nb,3,4\nTotal,4,6\n")
    assert len(read("id,y,x\ntotal,1,2\nb,3,4\ntotal,4,6\n")) == 3
    assert len(read("case,y,x\nLow,1,2\nAverage,3,4\nHigh,4,6\n")) == 3


def test_identifiers_keep_their_spelling(tmp_path):
    (tmp_path / "a.csv").write_text("id\n007\n7\n")
    assert read_table(tmp_path / "a.csv", ["id"], text=["id"])["id"].tolist() == ["007", "7"]


@pytest.mark.parametrize("name", ["absent.csv", "bad.xlsx", "bad.parquet", "old.xls", "."])
def test_unreadable_files(tmp_path, name):
    for bad in ("bad.xlsx", "bad.parquet"):
        (tmp_path / bad).write_text(CLEAN)
    with pytest.raises(InputError):
        read_table(tmp_path / name, ["x"])


def test_arbitrary_files_give_a_table_or_an_input_error(read):
    rng = random.Random(0)
    cells = [
        "1",
        "2.5",
        "3,5",
        "1.200",
        "",
        "NA",
        "a",
        "é",
        '"',
        "#",
        "1/2/2024",
        "2024-01-31",
        "true",
        "1e999",
    ]
    cells += ["9" * 30, " ", "31/31/2024", "0001-01-01", "\u0663", "1 Feb 2024 99:99"]
    for _ in range(250):
        sep, pool = rng.choice(",;\t "), rng.sample(cells, 3)
        rows = [rng.choices(pool, k=rng.choice([2] * 12 + [1, 3])) for _ in range(rng.randrange(5))]
        with suppress(InputError):
            assert list(read("\n".join(sep.join(row) for row in [["y", "x"], *rows]))) == ["y", "x"]

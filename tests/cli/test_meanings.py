"""Cells that could be taken for something else: counters, dates, marks, gaps and codes."""

import gzip
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from jaxsvm.cli._imputation import filled
from jaxsvm.cli._readers import read_file, read_like
from jaxsvm.cli._readers.columns import Dialect
from jaxsvm.cli._readers.encoding import from_json, to_json
from jaxsvm.cli._readers.tabular import Wanted

RANDOM = np.random.default_rng(0)
ROWS = np.arange(200)
NOISE, SORTED, MIXED = RANDOM.normal(size=200).round(2), ROWS // 120, RANDOM.integers(2, size=200)
GAPS = RANDOM.integers(1, 900, 200).cumsum()


def table_of(separator=",", **columns):
    rows = zip(*([name, *map(str, cells)] for name, cells in columns.items()), strict=True)
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("counter", "y"),
    [
        (ROWS + 1, SORTED),
        (ROWS + 892, MIXED),
        (-ROWS, SORTED),
        (ROWS * 10.0, SORTED),
        (GAPS, SORTED),
        (GAPS, ROWS // 50 % 2),
        (GAPS, np.sort(NOISE)),
        (ROWS % 120, SORTED),
        (ROWS // 2, SORTED),
        (RANDOM.permutation(300)[:200], MIXED),
        ([f"P{row:03}" for row in ROWS], SORTED),
        (["", *ROWS[1:]], SORTED),
    ],
)
def test_a_counter_is_known_by_its_values(read, counter, y):
    text = table_of(a=NOISE, **{"No.": counter}, y=y)
    table = read(text)
    assert (table.X[:, 0].tolist(), table.X.shape, table.left_out) == (
        NOISE.tolist(),
        (200, 1),
        ("No.",),
    )
    if not isinstance(counter, list):
        assert read(text, keep=["No."]).X[:, 1].tolist() == counter.tolist()


@pytest.mark.parametrize(
    ("feature", "y"),
    [
        (GAPS, MIXED),
        (3 * ROWS, MIXED),
        (ROWS % 24, SORTED),
        (RANDOM.permutation(GAPS), SORTED),
        (np.sort(RANDOM.integers(18, 90, 200)), MIXED),
        (ROWS / 7, SORTED),
        (20240101 + ROWS // 28 * 100 + ROWS % 28, SORTED),
    ],
)
def test_measurements_are_no_counters(read, feature, y):
    assert read(table_of(a=NOISE, b=feature, y=y)).X[:, 1].tolist() == feature.tolist()


def test_a_count_may_be_the_only_feature_or_the_label(read):
    assert read(table_of(x=ROWS, y=NOISE)).X[:, 0].tolist() == ROWS.tolist()
    assert read(table_of(a=NOISE, b=MIXED, y=ROWS)).y.tolist() == ROWS.tolist()


def test_a_counter_in_every_format(read, later, write, tmp_path):
    np.savez(tmp_path / "a.npz", X=np.c_[ROWS, NOISE], y=SORTED)
    text = table_of(n=ROWS, a=NOISE, y=SORTED)
    pd.read_csv(write(text)).to_parquet(tmp_path / "a.parquet")
    for table in (
        read_file(tmp_path / "a.npz"),
        read_file(tmp_path / "a.parquet"),
        read(text.partition("\n")[2]),
    ):
        assert table.X.tolist() == NOISE[:, None].tolist()
    lines = "".join(f"{y} 1:{n + 1} 2:{a}\n" for n, a, y in zip(ROWS, NOISE, SORTED, strict=True))
    assert (read(lines).left_out, read(lines, keep=["1"]).X.shape) == (("1",), (200, 2))
    table = later(lines, "0 1:201 2:0.5\n")
    assert (table.X.toarray().tolist(), table.unseen) == ([[0.5]], 0)


MOMENTS = [datetime(1998, 1, 3) + timedelta(hours=1013 * step) for step in range(40)]


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%Y"),
        *("%m/%d/%y", "%d-%m-%Y", "%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%a, %d %B %Y", "%Y-%m"),
        *("%b %Y", "%m/%Y", "%Y年%m月%d日", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%fZ", "%d%b%Y"),
        *("%m/%d/%Y %I:%M %p", "%a %b %d %H:%M:%S %Y", "%Y-%m-%d %H:%M:%S+02:00", "%b-%y"),
    ],
)
def test_a_date_is_one_number(read, spelling):
    cells = [moment.strftime(spelling) for moment in MOMENTS]
    parsed = [datetime.strptime(cell, spelling.replace("+02:00", "%z")) for cell in cells]
    days = [one.replace(tzinfo=one.tzinfo or UTC).timestamp() / 86400 for one in parsed]
    table = read(table_of("\t", day=cells, y=MIXED[:40]))
    np.testing.assert_allclose(table.X, np.c_[days], rtol=1e-12)


def test_dates_of_parquet_and_later_files(later, write, tmp_path):
    first = "day,y\n31/01/1970,a\n,b\n03/01/1970,a\n"
    table = later(first, "day\n01/02/1970\n1970-01-05\nNA\n", impute=True)
    assert filled(table, table.encoding)[:, 0].tolist() == [31, 4, 16]
    row = {"a": [date(1970, 1, 3)], "b": [datetime(1970, 1, 2, 12, tzinfo=UTC)], "y": [1]}
    pd.DataFrame(row).to_parquet(path := tmp_path / "table")
    assert read_file(path).X.tolist() == [[2, 1.5]]
    with pytest.raises(ValueError, match="column day holds '01/02/03', which reads two ways"):
        later("day,y\n1970-01-31,a\n", "day\n01/02/03\n")


def test_a_doubtful_date_is_refused(read):
    text = "day,y\n01/02/1970,a\n01/03/1970,b\n"
    with pytest.raises(ValueError, match=r"column day .* --dates dmy or --dates mdy"):
        read(text)
    assert read(text, dialect=Dialect(dates="mdy")).X.tolist() == [[1], [2]]
    assert read(text, text=["day"]).X.tolist() == [[1, 0], [0, 1]]
    for cell in ("2024-02-30", "5. März 2024", "2024-W05", "soon"):
        with pytest.raises(ValueError, match=f"column day holds '{cell}', which is no date"):
            read(table_of(day=["2024-01-01", "2024-01-02", cell], y="aba"))


@pytest.mark.parametrize("cells", [["10-14", "15-19"], ["may", "jun"], ["v1.2.10", "v3.1.11"]])
def test_categories_are_no_dates(read, cells):
    assert read(table_of(kind=cells * 2, y="abab")).X.shape == (4, 2)


@pytest.mark.parametrize("separator", ";\t|")
@pytest.mark.parametrize("before", [0, 9000])
def test_a_point_beside_whole_numbers_is_ambiguous(read, separator, before):
    text = ("rent;y\n" + "987;a\n" * (before + 1) + "4.000;b\n").replace(";", separator)
    with pytest.raises(ValueError, match=r"column rent holds '4\.000', where the point may mark"):
        read(text)
    assert [read(text, dialect=Dialect(decimal=mark)).X[-1, 0] for mark in ".,"] == [4, 4000]
    assert [read(f"{text}0{mark}5{separator}a\n").X[-2, 0] for mark in ".,"] == [4, 4000]


def test_a_point_that_is_not_in_doubt(read):
    assert read("a,y\n4.297,0\n987,1\n").X.tolist() == [[4.297], [987]]
    assert read("a\ty\n4.297\t0\n9.870\t1\n").X.tolist() == [[4.297], [9.87]]
    with pytest.raises(ValueError, match="may mark thousands"):
        read("v;a;y\n1.5;4.297;0\n1.6;987;1\n", text=["v"])


def test_a_model_remembers_the_decimal_mark(later):
    commas = "a;b;y\n1,5;2;u\n2.000;3;v\n"
    for text in ("4.800;5\n", "a;b;note\n4.800;5;1.5\n", "a;b\n4800.0;5\n", "a,b\n4800,5\n"):
        assert later(commas, text).X.tolist() == [[4800, 5]]
    assert later(commas, "4,800;5\n").X.tolist() == [[4.8, 5]]
    assert later(commas.replace("1,5", "1.5"), "4.800;5\n").X.tolist() == [[4.8, 5]]
    assert later("a;y\n1,5;u\n", "a\n4,5\n3,25\n").X.tolist() == [[4.5], [3.25]]
    for first, second in ((commas, "4.800\t5\n"), ("a;b;y\n987;2;u\n", "4.800;5\n")):
        with pytest.raises(ValueError, match="may mark thousands"):
            later(first, second)


def test_descriptions_of_the_first_release(read, write):
    feature = {"name": "a", "categories": None, "fill": None}
    saved = {"kind": "table", "columns": ["a", "y"], "header": True, "label": "y", "impute": False}
    encoding = from_json(saved | {"features": [feature]}, 1)
    assert read_like(write("a;y\n4.800;u\n"), encoding, Wanted()).X.tolist() == [[4.8]]
    # That release refuses a description without this key.
    assert "features" in to_json(read("a,y\n1.5,u\n").encoding)
    for text in ("a;y\n1,5;u\n", "a,y\n2024-01-01,u\n"):
        assert "features" not in to_json(read(text).encoding)


def test_a_later_file_has_a_row_of_x_for_each_of_its_rows(read, write, later):
    spectra = read("400,410,420,430\n1,2,3,0\n", dialect=Dialect(header=True)).encoding
    for text in ("400,410,420\n7,8,9\n", "420,400.0,410,430\n9,7,8,1\n", "7,8,9\n"):
        assert read_like(write(text), spectra, Wanted()).X.tolist() == [[7, 8, 9]]
    with pytest.raises(ValueError, match="pass --header"):
        read_like(write("500,510,520\n0.5,1.5,2.5\n"), spectra, Wanted())
    first = "a,b,c,y\n1,2,3,0\n"
    for text in (",,\n7,8,9\n\n,,\n", "a,b,c\n,,\n7,8,9\n,,", "Title\na;b;c\n;;\r\n7;8;9\n; ;\n"):
        table = later(first, text, impute=True)
        assert filled(table, table.encoding).tolist() == [[1, 2, 3], [7, 8, 9], [1, 2, 3]]
    assert later("a,y\n1,0\n", 'a\n5\n\n""\n6\n', impute=True).X.shape == (4, 1)
    assert later(first, "7,8,\n", impute=True).empty == 1
    assert later(first, "7,8,9\n,,\n").X.shape == (1, 3)
    with pytest.raises(ValueError, match="data row 1, column 1 is empty"):
        later(first, ",,\n7,8,9\n")


def test_a_header_is_never_taken_for_a_row(read, later):
    with pytest.raises(ValueError, match="pass --header"):
        read("400,410,420,kind\n" + "1,5,2,a\n3,4,1,b\n" * 2)
    with pytest.raises(ValueError, match="pass --header"):
        later("1.5,2,7,0\n", "0,1,2\n0.5,1.5,2.5\n")
    assert later("1.5,2,7,0\n", "0,1,2\n").X.tolist() == [[0, 1, 2]]
    with pytest.raises(ValueError, match="pass --header"):
        later("red,big,a\nred,small,b\n", "colour,size\nred,big\n")


@pytest.mark.parametrize("word", ["NA", "?", "NaN", "null", "n/a", "<NA>", "-", ".", "None"])
@pytest.mark.parametrize("classes", [["yes", "no"], ["0", "1"]])
def test_a_missing_label_is_refused(read, tmp_path, word, classes):
    y = [*classes * 5, word]
    np.savez(tmp_path / "a.npz", X=NOISE[:11], y=y)
    pd.DataFrame({"a": 0.5, "y": y}).to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.gz").write_bytes(gzip.compress(table_of(a=NOISE[:11], y=y).encode()))
    for name in ("a.npz", "a.parquet", "a.gz"):
        with pytest.raises(ValueError, match=r"data row 11, .*every row needs"):
            read_file(tmp_path / name)


def test_labels_that_only_look_missing(read):
    for classes in (["+", "-"], ["+", "-", "o"], ["None", "mild", "severe"]):
        assert read(table_of(a=NOISE[:6], y=(classes * 3)[:6])).y.tolist() == (classes * 3)[:6]
    assert read("a,y\n1,NA\n2,EU\n", keep=["y"]).y.tolist() == ["NA", "EU"]
    with pytest.raises(ValueError, match="stands for no label"):
        read("a,y\n1,NaN\n2,0\n", text=["y"])


@pytest.mark.parametrize("word", ["-", "--", ".", "None", "—", "#DIV/0!"])
def test_numbers_that_are_mostly_missing(read, word):
    cells = np.where(ROWS % 5 < 3, word, NOISE.astype(str))
    table = read(table_of(a=cells, y=MIXED), impute=True)
    np.testing.assert_array_equal(table.X[:, 0], np.where(ROWS % 5 < 3, np.nan, NOISE))
    with pytest.raises(ValueError, match="column a holds 'unknown', which is no number"):
        read(table_of(a=np.where(ROWS % 5 < 3, "unknown", cells), y=MIXED))


def test_a_code_is_one_category_however_its_number_is_spelt(read, later):
    assert read("a,y\n1,u\n1.0,v\n1.1,u\n1.10,v\n01,u\n", text=["a"]).X.shape == (5, 4)
    table = later("a,b,y\n1,0,u\n2.5,0,v\n", "a;b\n1.0;0\n2,50;0\n1.00e+00;0\n", text=["a"])
    assert (table.X[:, :2].tolist(), table.unseen) == ([[1, 0], [0, 1], [1, 0]], 0)
    wanted = Wanted(True, np.array(["1", "2"]))
    assert later("a,y\n1,1\n", "a,y\n1,2.0\n", wanted=wanted, text=["y"]).y.tolist() == ["2"]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["4.13%", "-2 %", "0", "#DIV/0!"], [4.13, -2, 0, np.nan]),
        (["$4297", "-$5", "($1,200.50)", "$-"], [4297, -5, -1200.5, np.nan]),
        (["$4,297", "$987", "$12", "-"], [4297, 987, 12, np.nan]),
        (["4.297,5 €", "987 €", "0", "None"], [4297.5, 987, 0, np.nan]),
    ],
)
def test_percentages_and_prices_are_numbers(read, later, cells, numbers):
    text = table_of(";", a=cells, y="abab")
    for table in (read(text, impute=True), later(text, text, impute=True)):
        np.testing.assert_array_equal(table.X[:, 0], numbers)
    assert read(table_of(";", a="uvu", y=cells[:3])).y.tolist() == numbers[:3]


@pytest.mark.parametrize(("first", "second"), [("5%", "0.05"), ("5", "5%"), ("$5", "€5")])
def test_a_later_file_has_the_units_of_the_first(later, first, second):
    with pytest.raises(ValueError, match=f"column a holds '{second}'"):
        later(f"a,y\n{first},u\n", f"a\n{second}\n")


def test_a_price_may_be_in_doubt_as_any_number_may(read):
    with pytest.raises(ValueError, match="may mark thousands"):
        read("a;y\n4.297 €;u\n987 €;v\n")


@pytest.mark.parametrize("first", [["1.5", "2.5", "3"], ["red", "blue", "red"]])
@pytest.mark.parametrize(
    "note",
    ["Source: census, 2020", "\n* estimated,,\nChecked by the office of weights,,\n,,", "End"],
)
def test_notes_below_a_table_are_skipped_and_counted(read, first, note):
    table = read(table_of(a=first, b="123", y="uvu") + note)
    assert (table.y.tolist(), table.skipped) == (list("uvu"), (0, 1 + ("*" in note)))


def test_a_last_row_is_no_note(read, later):
    first = "town,b,c,y\nParis,1,2,u\nRome,2,3,v\n"
    assert later(first, "town,b,c\nRome,1,2\nNew York,,\n", impute=True).X.shape[0] == 2
    assert read(first + 'Rome,3,4,"w\nand more"\n').y.size == 3
    with pytest.raises(ValueError, match="line 4 has 2"):
        read(first + "Oslo,3")

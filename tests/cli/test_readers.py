import io
import os
import threading
import tracemalloc
from decimal import Decimal

import numpy as np
import pytest
from pyarrow import parquet
from pyarrow import table as arrow_table

from jaxsvm.cli._imputation import filled, learn_fills
from jaxsvm.cli._readers import read_file, read_like
from jaxsvm.cli._readers.columns import Dialect
from jaxsvm.cli._readers.encoding import Indexed
from jaxsvm.cli._readers.tabular import Wanted

CSV = "width,height,kind\n1.5,2,cat\n3,-4e1,dog\n5,6,cat\n7,8.25,dog\n"
X, Y = [[1.5, 2], [3, -40], [5, 6], [7, 8.25]], ["cat", "dog", "cat", "dog"]
BODY = CSV.partition("\n")[2]
MIXED = "size,colour,y\n1,red,a\n2,blue,b\n3,red,a\n4,green,b\n"
# Enough rows that what follows them is no part of the first lines.
LONG = "a,b,y\n" + "1.5,2.5,0\n3.5,4.5,1\n" * 2000


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def assert_is_clean(table):
    np.testing.assert_array_equal(table.X, X)
    assert table.y.tolist() == Y


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.strip(),
        BODY,
        "\ufeff" + CSV,
        "\ufeff" + BODY,
        "\n\n" + CSV,
        "\r\n" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        CSV.replace("\n", "\r\n", 2),
        CSV.replace("\n", "\n\n"),
        CSV.replace("\n3", "\n  \n3"),
        CSV + ",,\n , , \n",
        CSV.replace("\n", ",\n"),
        BODY.replace("\n", ",\n"),
        "width,height,kind\n" + BODY.replace("\n", ",\n"),
        "".join(f"{row or ''},{line}\n" for row, line in enumerate(CSV.splitlines())),
        "".join(f'"{row}",' * (row > 0) + f"{line}\n" for row, line in enumerate(CSV.splitlines())),
        *(CSV.replace(",", separator) for separator in (";", "\t", "|", ", ", " ", "   ", " ; ")),
        CSV.replace("cat", '"cat"').replace("dog", "'dog'"),
        CSV.replace("height", '"height,\nin cm"'),
        CSV.replace(",", ";").replace(".", ","),
        BODY.replace(",", ";").replace(".", ","),
        CSV.replace("1.5", '"1,5"').replace("8.25", '"8,25"'),
        CSV.replace("-4e1", "−４０"),
        CSV.replace("height", 'height in "'),
        CSV.replace("height", 'height "h"'),
        "Animals\n\n" + CSV,
        "Animals\n" + BODY,
        "Animals,,\n,,\n" + CSV,
        'The 5" animals, by size\nExported,today\n' + CSV,
        "# made by a script\n# " + CSV,
        "sep=;\n" + CSV.replace(",", ";"),
        CSV.replace(",cat", ', "cat"'),
        CSV.replace(",", "   ", 1).replace(",", "\t\t", 3).replace(",", "\t"),
    ],
)
def test_a_table_as_people_save_it(read, text):
    assert_is_clean(read(text))


@pytest.mark.parametrize("name", ["data[1]*.csv", "it's.csv", "year=1/d.csv", "a\\b", "\udcff"])
def test_a_name_is_only_a_name(read, name):
    read("a,b\n1,2\n", "data1.csv")
    assert_is_clean(read(CSV, name))


def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[CSV]).start()
    assert_is_clean(read_file(pipe))


def test_the_types_of_parquet(tmp_path):
    columns = [Decimal("1.25"), Decimal("2.50")], [7, None], [True, False], ["é", None]
    cells = arrow_table([*columns, [[1], [2, 3]], [2**53 + 1, 1]], list("abcdey"))
    parquet.write_table(cells, path := tmp_path / "table")
    table = read_file(path, drop=["e"], impute=True)
    np.testing.assert_array_equal(table.X, [[1.25, 7, 0, 1, 0, 1], [2.5, np.nan, 1, 0, 1, 0]])
    assert table.y.tolist() == [2**53 + 1, 1]


def test_the_columns_of_npz_can_be_chosen(read):
    table = read(npz(X=np.arange(8).reshape(2, 2, 2), y=[0, 1]), label="X2", drop=["3"])
    assert (table.X.tolist(), table.y.tolist()) == ([[0, 3, 0], [4, 7, 1]], [1, 5])


def test_choosing_columns(read):
    text = "id,good,a,b\n1,1,0.5,7\n2,0,1.5,8\n"
    for options in ({"label": "Good", "drop": ["id"]}, {"label": "2", "drop": ["-4"]}):
        table = read(text, **options)
        assert (table.X.tolist(), table.y.tolist()) == ([[0.5, 7], [1.5, 8]], [1, 0])
    assert read("a,a,y\n1,2,0\n").X.tolist() == [[1, 2]]


def test_row_numbers_and_empty_columns_are_no_features(read):
    table = read("ID,a,none,y\n7,0.5,,0\n8,0.5,NA,1\n")
    assert (table.X.shape, table.left_out) == ((2, 1), ("ID", "none"))
    assert read("ID,a,y\n7,0.5,0\n7,0.5,1\n").X.shape == (2, 2)


def test_a_table_of_text_alone_has_a_header_unless_its_first_cells_recur(read):
    rows = "high,big,yes\nlow,big,no\nhigh,small,no\n"
    assert [len(read(text).y) for text in (rows, "price,size,buy\n" + rows)] == [3, 3]


def test_the_user_settles_what_is_ambiguous(read):
    sizes = [len(read("0,1,2\n3,4,1\n", dialect=Dialect(header)).y) for header in (True, False)]
    assert sizes == [1, 2]
    values = [read("a;y\n1,234;0\n", dialect=Dialect(decimal=mark)).X[0, 0] for mark in ".,"]
    assert values == [1234, 1.234]
    assert_is_clean(read(CSV.replace(",", ":"), dialect=Dialect(separator=":")))


def test_thousands_are_read_once_the_decimal_mark_is_known(read):
    for cells in ('"1,234.5";"2,000"', "1.234,5;2.000", "1\xa0234,5;2 000"):
        assert read(f"a;b;y\n{cells};0\n").X.tolist() == [[1234.5, 2000]]


def test_text_columns_are_one_hot(read):
    expected = [[1, 0, 0, 1], [2, 1, 0, 0], [3, 0, 0, 1], [4, 0, 1, 0]]
    assert read(MIXED).X.tolist() == expected
    assert read(MIXED.replace("1,red", "1,Red."), spellings="merge").X.shape == (4, 4)
    assert read(MIXED.replace("1,red", "1,Red."), spellings="keep").X.shape == (4, 5)
    assert read(MIXED.replace("1,red", "1,re\u0301d").replace("3,red", "3, réd")).X.shape == (4, 4)
    assert read(MIXED.replace("blue", "NA")).encoding.features[1].categories[0] == "NA"
    assert read(MIXED, text=["size"]).X[:, :4].tolist() == np.eye(4).tolist()


def test_many_categories_are_sparse_and_can_be_imputed(read):
    rows = (f"{row if row else ''},c{row // 3:04},{row % 2}\n" for row in range(6000))
    table = read("a,c,y\n" + "".join(rows), impute=True, keep=["a"])
    X = filled(table, learn_fills(table))
    assert (X.shape, X.nnz, X[0, 0], X[5999, 2000]) == ((6000, 2001), 12000, 3000, 1)


def test_empty_cells_get_the_median_of_the_chosen_rows(read):
    table = read("a,c,y\n1,u,0\n,,1\n2,u,0\n90,u,1\nn/a,u,0\n", impute=True)
    assert table.empty == 3
    assert filled(table, learn_fills(table))[:, 0].tolist() == [1, 2, 2, 90, 2]
    assert filled(table, learn_fills(table, [0, 1, 2]))[1].tolist() == [1.5, 1, 0]


@pytest.mark.parametrize("columns", [3, 300])
def test_gaps_after_the_first_lines(read, columns):
    rows = ["0.5," * columns + "1\n"] * (3000 // columns * 10) + ["?," * columns + "1\n"]
    table = read("".join(rows), impute=True)
    assert (len(table.y), table.empty, np.nanmin(table.X)) == (len(rows), columns, 0.5)


def test_a_later_table_is_matched_by_name_or_by_position(later):
    expected = [[9, 0, 0, 1], [8, 0, 0, 0]]
    for text in (
        "y,Colour,note,size\na,red,x,9\nb,pink,y,8\n",
        "size,colour\n9,RED\n8,pink\n",
        "9,red,a\n8,pink,b\n",
        "9,red\n8,pink\n",
    ):
        table = later(MIXED, text)
        assert (table.X.tolist(), table.unseen) == (expected, 1)
    table = later(MIXED, "9,red\n")
    assert (table.X.tolist(), "lack the label" in table.format) == (expected[:1], True)


def test_a_later_table_keeps_text_that_looks_like_numbers(later):
    first, classes = "code,y\n007,1\nx,no\ny,maybe\n", np.array(["1", "maybe", "no"])
    table = later(first, "code,y\n007,1\n7,No.\n", wanted=Wanted(True, classes, keep=["code"]))
    assert (table.X[:, 0].tolist(), table.y.tolist()) == ([1, 0], ["1", "no"])
    assert table.kept["code"].values == ["007", "7"]


def test_a_later_table_is_filled_from_the_first(later):
    table = later(MIXED, "size,colour\n,red\n100,red\nNA,\n", impute=True)
    assert filled(table, table.encoding)[:, 0].tolist() == [2.5, 100, 2.5]


def test_a_model_from_python_takes_columns_in_order(write):
    assert_is_clean(read_like(write(CSV), Indexed(None, 2), Wanted(True, np.unique(Y))))
    assert read_like(write("1,5\n"), Indexed(None, 2), Wanted()).X.tolist() == [[1, 5]]
    assert read_like(write("1 2:5\n"), Indexed(None, 2), Wanted()).X.toarray().tolist() == [[0, 5]]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (MIXED, "size,y\n1,a\n", "lacks the model's column colour"),
        (MIXED, "1,red,a,7\n", "has 4 columns, and the model's file had 3"),
        (MIXED, "size,colour\n,red\n", "row 1, column size is empty.*--impute"),
        (MIXED, "size,colour\n1,red\nbig,red\n", "row 2, column size holds 'big'"),
        (MIXED, "1 1:2\n", "the model learnt from a table"),
        ("1 1:1 2:3\n", "1 0:5\n", "pass --first-index 0"),
    ],
)
def test_a_later_file_that_does_not_match(later, first, second, message):
    with pytest.raises(ValueError, match=message):
        later(first, second)


def test_libsvm_indices_mean_what_they_did_in_training(later):
    assert later("1 0:1 2:3", "1 1:5 2:3").X.toarray().tolist() == [[0, 5, 3]]
    assert later("1 1:1 3:2", "-1 1:4").X.toarray().tolist() == [[4, 0, 0]]
    assert later("1 1:1 3:2", "-1\n1\n").X.toarray().tolist() == [[0, 0, 0]] * 2
    assert later("1 1:1 2:3", "1 0:5", Dialect(first_index=0)).X.toarray().tolist() == [[5, 0]]
    table = later("1 1:1 2:2", "-1 1:4 9:1\n1 2:7")
    assert (table.X.toarray().tolist(), table.unseen) == ([[4, 0], [0, 7]], 1)


def test_far_apart_indices_take_no_memory(later):
    later("1 1:1", "1 1:1")
    tracemalloc.start()
    table = later("1 5:1 2000000000:2", "1 4:9 2000000000:3\n1 5:7 2000000001:9")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (table.X.toarray().tolist(), table.unseen) == ([[0, 3], [7, 0]], 2)
    assert peak < 10**7


def test_libsvm_comments_bare_labels_and_query_ids(read):
    table = read("# head\n1 1:2 # 7:9\n-1\n\n")
    assert (table.X.toarray().tolist(), table.y.tolist()) == ([[2], [0]], [1, -1])
    assert read("1 qid:9007199254740993 1:2").X.toarray().tolist() == [[2]]
    assert read("\ufeff+1 0:1 2:3\r-1 1:5\r\n").X.toarray().tolist() == [[1, 0, 3], [0, 5, 0]]


def test_a_time_of_day_does_not_make_a_table_libsvm(read):
    assert read("2024-01-05 10:30,1.5,0\n2024-01-05 11:30,2.5,1\n", drop=["1"]).X.shape == (2, 1)


def test_doubles_are_read_bit_for_bit(read):
    assert read("1 1:0.1234567890123456").X[0, 0] == 0.1234567890123456
    assert read("0.1234567890123456,1\n2,0\n").X[0, 0] == 0.1234567890123456


BAD_FILES = [
    ("", "it is empty"),
    ("a,b\n", "no data rows"),
    ("words\nmore\n", "neither in LIBSVM format, nor a table"),
    (CSV.replace("5,6", "5,"), "data row 3, column height is empty: --impute"),
    (CSV.replace("5,6", "5,?"), "data row 3, column height is empty"),
    (CSV.replace("5,6", "5,NaN"), "data row 3, column height is empty"),
    (CSV.replace("5,6", "5,inf"), "data row 3, column height is inf"),
    (CSV.replace("6,cat", "6,"), "data row 3, column kind is empty: every row needs a label"),
    (CSV.replace("5,6", "5,#DIV/0!"), "data row 3, column height is empty"),
    ("a,y\n$5,0\n€6,1\n", r"holds '€6', which is no number in the column's unit, which is \$"),
    ("a,y\n5%,0\n0.06,1\n", "holds '0.06', with no % sign"),
    (LONG + "1,about 2,0\n", "data row 4,001, column b holds 'about 2'"),
    (LONG + "1,0\n", "3 cells, but line 4,002 has 2: '1,0'"),
    (LONG + "1,2,0,7\n", "line 4,002 has 4"),
    (LONG + '1,2,"0\n3,4,1', "line 4,002 has a stray quotation mark"),
    (LONG + '1,2,"0\n3,4,"1\n', "line 4,002 has a stray quotation mark"),
    ("3,1\n" + BODY, "line 1 has 2"),
    (CSV.replace("kind\n", "kind\ncm,cm,\n"), "holds 'cm'.*no line of units"),
    ("0,1,2\n3,4,1\n", "data or a header: pass --header"),
    ("a;y\n1,234;0\n5;1\n", "'1,234', which is no number, unless --decimal"),
    (MIXED.replace("1,red", "1,Red"), "holds 'red', and other rows 'Red': pass --spellings"),
    ("name,y\n" + "".join(f"n{row},{row % 2}\n" for row in range(30)), "30 different.*--drop name"),
    ("a,y\n1,no\n2," + "yes" * 100, "too long for a label"),
    ("1," * 100_001, "100,001 columns pass the limit"),
    (b"a,y\n1,\x81\x8d\n", "pass --encoding"),
    (b"\0\0\x08\x01", "it is binary"),
    (npz(X=X, y=[1, 2]), r"X \(4, 2\), y \(2,\)"),
    (npz(X=X, y=np.array(Y, object)), "of numbers or of str"),
    (npz(X=X, y=Y)[:-30], "cannot be read as a zip, .npz"),
    (npz(X=[[1, np.nan], [1, 2]], y=[0, 1]), "data row 1, column X2 is empty"),
    ("1 1:2\n-1 1:x\n", "line 2 is not valid LIBSVM format"),
    ("1 2:2 1:3\n", "line 1 is not valid LIBSVM format"),
    ("cat 1:2 2:3\n", "line 1 is not valid LIBSVM format"),
    ("1\n1 4:nan\n", "data row 2, feature 4 is nan"),
    ("1 1000000000000:1\n", "feature index above the limit"),
]


@pytest.mark.parametrize(("content", "message"), BAD_FILES, ids=[case[1] for case in BAD_FILES])
def test_a_bad_file_names_its_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("name", "options", "shape", "counts"),
    [
        ("w8a.gz", {}, (49_749, 300), [48_270, 1_479]),
        ("svmguide1.gz", {}, (3_089, 4), [1_089, 2_000]),
        ("heart_scale.gz", {}, (270, 13), [150, 120]),
        ("magic.dat.gz", {}, (19_020, 10), [12_332, 6_688]),
        ("spambase.dat.gz", {}, (4_597, 57), [2_785, 1_812]),
        ("mammography.csv.gz", {}, (11_183, 6), [10_923, 260]),
        ("shuttle.csv.gz", {}, (49_097, 9), [45_586, 3_511]),
        ("covertype_15k.csv.gz", {}, (15_120, 54), [2_160] * 7),
        ("mnist_5k.csv.gz", {}, (5_000, 784), [500] * 10),
        ("higgs_7k.train.tsv.gz", {"label": "1"}, (7_000, 28), [3_284, 3_716]),
    ],
)
def test_public_files(public, name, options, shape, counts):
    X, y = public(name, **options)
    assert X.shape == shape
    assert np.unique(y, return_counts=True)[1].tolist() == counts


def test_public_files_with_text_and_gaps(data_folder):
    assert read_file(data_folder / "abalone.csv.gz").X.shape == (4_177, 10)
    table = read_file(data_folder / "california_housing.csv.gz", "-2", impute=True)
    assert (table.X.shape, table.label, table.empty) == ((20_640, 13), "median_house_value", 207)


@pytest.mark.parametrize(
    ("train", "test", "shape"),
    [("a9a", "a9a.t", (16_281, 123)), ("reuters_acq.train", "reuters_acq.test", (600, 9_947))],
)
def test_public_test_files_with_fewer_features(data_folder, train, test, shape):
    encoding = read_file(data_folder / f"{train}.gz").encoding
    assert read_like(data_folder / f"{test}.gz", encoding, Wanted()).X.shape == shape

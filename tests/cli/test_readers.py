import gzip

import numpy as np
import pytest

from jaxsvm.cli.readers import read_file

CSV = "width,height,kind\n1.5,2,cat\n3,-4e1,dog\n5,6,cat\n7,8.25,dog\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.txt", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_file(path, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.strip(),
        CSV.partition("\n")[2],
        "\ufeff" + CSV,
        CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        CSV.replace("\n", "\n\n"),
        CSV + ",,\n",
        CSV.replace(",", ";"),
        CSV.replace("\n", ",\n"),
        "".join(f"{row or ''},{line}\n" for row, line in enumerate(CSV.splitlines())),
        CSV.replace(",", "\t"),
        CSV.replace(",", ", "),
        CSV.replace("cat", '"cat"'),
    ],
)
def test_a_table_as_people_save_it(read, text):
    table = read(text)
    np.testing.assert_array_equal(table.X, [[1.5, 2], [3, -40], [5, 6], [7, 8.25]])
    assert table.y.tolist() == ["cat", "dog", "cat", "dog"]


def test_gzip_and_names_that_look_like_patterns(read):
    read(gzip.compress(b"a,b\n1,2\n"), "data1.csv.gz")
    assert read(gzip.compress(CSV.encode()), "data[1]*.csv.gz").X.shape == (4, 2)


def test_choosing_columns(read):
    text = "id,good,a,b\n1,1,0.5,7\n2,0,1.5,8\n"
    for options in ({"label": "good", "drop": ["id"]}, {"label": "2", "drop": ["-4"]}):
        table = read(text, **options)
        assert (table.X.tolist(), table.y.tolist()) == ([[0.5, 7], [1.5, 8]], [1, 0])


def test_row_numbers_are_no_feature(read):
    table = read("ID,a,y\n7,0.5,0\n8,0.5,1\n")
    assert (table.X.shape, table.left_out) == ((2, 1), ("ID",))
    assert read("ID,a,y\n7,0.5,0\n7,0.5,1\n").X.shape == (2, 2)


def test_the_user_settles_an_ambiguous_header(read):
    assert [len(read("0,1,2\n3,4,1\n", header=header).y) for header in (True, False)] == [1, 2]


def test_libsvm_comments_bare_labels_and_query_ids(read):
    table = read("# head\n1 1:2 # 7:9\n-1\n\n")
    assert (table.X.toarray().tolist(), table.y.tolist()) == ([[2], [0]], [1, -1])
    assert read("1 qid:9007199254740993 1:2").X.toarray().tolist() == [[2]]
    assert read("\ufeff+1 0:1 2:3\r\n-1 1:5\r\n").X.toarray().tolist() == [[1, 0, 3], [0, 5, 0]]


def test_doubles_are_read_bit_for_bit(read):
    assert read("1 1:0.1234567890123456").X[0, 0] == 0.1234567890123456
    assert read("0.1234567890123456,1\n2,0\n").X[0, 0] == 0.1234567890123456


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "it is empty"),
        ("a,b\n", "a.csv", "no data rows"),
        ("just some words\n", "a.csv", "neither in LIBSVM format, nor a table"),
        (CSV.replace("5,6", "5,"), "a.csv", "data row 3, column height is empty"),
        (CSV.replace("5,6", "5,?"), "a.csv", r"column height holds '\?'"),
        (CSV.replace("5,6", "5,NaN"), "a.csv", "data row 3, column height is nan"),
        (CSV.replace("5,6", "5"), "a.csv", "3 cells, but this one has 2: '5,cat'"),
        ("Animals\n" + CSV, "a.csv", "this one has 1: 'Animals'"),
        ("Animals,,\n" + CSV, "a.csv", "looks like a title"),
        ("1,?,2,0\n3,4,5,1\n", "a.csv", r"column 2 holds '\?'"),
        ("0,1,2\n3,4,1\n", "a.csv", "data or column numbers: pass --header"),
        (CSV.replace(",", ";").replace(".", ","), "a.csv", "holds '1,5'"),
        (CSV.encode("utf-16"), "a.csv", "not UTF-8"),
        (gzip.compress(CSV.encode())[:-12], "a.csv.gz", "not a whole gzip file"),
        (CSV, "a.csv.gz", "not a whole gzip file"),
        ("1 1:2\n-1 1:x\n", "a", "not valid LIBSVM format"),
        ("1 2:2 1:3\n", "a", "not valid LIBSVM format"),
        ("1 1:nan\n", "a", "a feature is nan"),
        ("1 1000000000000:1\n", "a", "too large|limit"),
        ("1 2000000000:1\n", "a", "limit"),
    ],
)
def test_a_bad_file_names_its_cause(read, content, name, message):
    with pytest.raises(ValueError, match=message):
        read(content, name)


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
        ("higgs_7k.train.tsv.gz", {"label": "1"}, (7_000, 28), [3_284, 3_716]),
    ],
)
def test_public_files(public, name, options, shape, counts):
    X, y = public(name, **options)
    assert X.shape == shape
    assert np.unique(y, return_counts=True)[1].tolist() == counts
